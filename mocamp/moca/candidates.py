"""Order each source's candidates by a metric."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from mocamp.families.candidates import Candidates
from mocamp.metrics.base import Comparison
from mocamp.symbols import PAD


class Ranked(NamedTuple):
    """Distinct candidates, best first. Unused places come last, hold only padding and have quality 0."""

    candidates: Candidates
    quality: Tensor  # (B, K)
    present: Tensor  # (B, K)


def no_candidates(target: Tensor) -> Ranked:
    """Rank K = 0 candidates for each of B references (B, N)."""
    tokens, empty = target[:, None][:, :0], target[:, :0]
    candidates = Candidates(tokens=tokens, log_probs=tokens.float(), scores=empty.float(), capped=empty.bool())
    return Ranked(candidates, empty.double(), empty.bool())


def distinct_texts(candidates: Candidates, detokenize: Callable[[list[int]], str]) -> list[dict[str, int]]:
    """Give each source's different texts, each with the index of the first candidate that has it."""
    texts_by_source = []
    for rows, scores in zip(candidates.tokens.tolist(), candidates.scores.tolist(), strict=True):
        texts: dict[str, int] = {}
        for index, (row, score) in enumerate(zip(rows, scores, strict=True)):
            if isfinite(score):
                texts.setdefault(detokenize(row), index)
        texts_by_source.append(texts)
    return texts_by_source


def rank_candidates(
    candidates: Candidates,
    references: Sequence[str],
    detokenize: Callable[[list[int]], str],
    judge: Callable[[Sequence[Comparison]], list[list[float]]],
    sources: Sequence[str] | None = None,
) -> Ranked:
    """Sort each source's candidates by the judge's score of their text. The judge is called once, on the whole batch.

    Candidates with the same text count once, as the first of them. Equal quality keeps the search's order.
    """
    count = candidates.scores.size(1)
    texts_by_source = distinct_texts(candidates, detokenize)
    batch = [
        Comparison(list(texts), [reference], source)
        for texts, reference, source in zip(texts_by_source, references, sources or [""] * len(references), strict=True)
    ]
    orders, qualities, sizes = [], [], []
    for texts, values in zip(texts_by_source, judge(batch), strict=True):
        pairs = sorted(zip(values, texts.values(), strict=True), key=lambda pair: -pair[0])
        sizes.append(len(pairs))
        pairs += [(0.0, 0)] * (count - len(pairs))
        qualities.append([value for value, _ in pairs])
        orders.append([index for _, index in pairs])

    device = candidates.tokens.device
    present = (torch.arange(count) < torch.tensor(sizes)[:, None]).to(device)
    chosen = candidates.picked(torch.tensor(orders, device=device))
    quality = torch.tensor(qualities, dtype=torch.float64, device=device)
    predicted = None if chosen.predicted is None else chosen.predicted & present[:, :, None, None]
    tokens = chosen.tokens.masked_fill(~present[:, :, None], PAD)
    return Ranked(replace(chosen, tokens=tokens, predicted=predicted), quality, present)
