"""Decode with Transformers, and count how often it agrees with one of our models."""

from typing import NamedTuple

from mocamp.pretrained.comparison import logit_gap
from mocamp.symbols import EOS

LOGIT_PAIRS = 5


class Agreement(NamedTuple):
    same_sources: int
    same_ids: int
    same_texts: int
    logit_gap: float


def transformers_outputs(original, prompts, settings, batch_size):
    """Yield each prompt's source ids, its output's ids without the start and the end, and its output's text."""
    tokenizer, end = original.tokenizer, original.model.config.eos_token_id
    for first in range(0, len(prompts), batch_size):
        batch = tokenizer(prompts[first : first + batch_size], padding=True, return_tensors="pt")
        rows = original.model.generate(batch.input_ids, attention_mask=batch.attention_mask, **settings)
        for source, mask, row in zip(batch.input_ids, batch.attention_mask, rows[:, 1:].tolist(), strict=True):
            ids = row[: row.index(end)] if end in row else row
            yield source[mask.bool()].tolist(), ids, tokenizer.decode(ids, skip_special_tokens=True).strip()


def compare(ours, texts, results, original, *, opening="", settings=None, batch_size=100):
    """Compare our `results` for the texts with those of Transformers, which reads `opening` before each text."""
    ids = ours.folder.target.original_ids
    sources, outputs = ours.folder.source.encode(texts), [result.candidates[0].ids for result in results]
    prompts = [opening + text for text in texts]
    their_sources, their_outputs, their_texts = zip(
        *transformers_outputs(original, prompts, settings or {}, batch_size), strict=True
    )

    def count_same(rows, theirs):
        return sum([ids[index] for index in row] == other for row, other in zip(rows, theirs, strict=True))

    pairs = list(zip(sources, outputs, strict=True))[:LOGIT_PAIRS]
    return Agreement(
        same_sources=count_same(sources, their_sources),
        same_ids=count_same(outputs, their_outputs),
        same_texts=sum(result.text == text for result, text in zip(results, their_texts, strict=True)),
        logit_gap=max(logit_gap(ours.network, original.model, ids, source, [*row, EOS]) for source, row in pairs),
    )
