"""CTranslate2 as it is deployed: with SentencePiece, its own sorting and workers, and no PyTorch beside it."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.decoding.contender import FULL_PRECISION, Contender, Setting
from benchmarks.decoding.engines import Translate, batches_by_length
from benchmarks.decoding.workload import dictated_length
from sentencepiece import SentencePieceProcessor

Pieces = list[list[str]]


def prepare(contender: Contender, setting: Setting, device: str) -> Translate:
    """Load a converted model, and give the function that translates with it."""
    translator = load(contender.model, device, setting.precision, setting.threads, setting.workers)
    tokenizer = load_tokenizer(contender.model)
    tokenizer_threads = setting.threads * setting.workers

    def search(sources: Pieces) -> Pieces:
        results = translator.translate_batch(sources, max_batch_size=setting.batch_size, **contender.options)
        return [result.hypotheses[0] for result in results]

    def translate_as_imported(texts: list[str]) -> list[str]:
        own = load_imported_tokenizer(contender.model)
        sources = [own.encode(f"{contender.prefix}{text}").tokens for text in texts]
        return [own.decode(list(map(own.token_to_id, pieces))) for pieces in search(sources)]

    def translate(texts: list[str]) -> list[str]:
        if tokenizer is None:
            return [" ".join(words) for words in search([text.split() for text in texts])]
        if len(texts) == 1:  # for a list, SentencePiece would start threads
            return [tokenizer.decode(search([tokenizer.encode(texts[0], out_type=str)])[0])]
        sources = tokenizer.encode(texts, out_type=str, num_threads=tokenizer_threads)
        return tokenizer.decode(search(sources), num_threads=tokenizer_threads)

    def translate_at_dictated_lengths(texts: list[str]) -> list[str]:
        """Queue the batches one by one for the workers, because a call takes only one length."""
        pending = {}
        for batch in batches_by_length(texts, setting.batch_size):
            length = dictated_length(texts[index] for index in batch)
            results = translator.translate_batch(
                [texts[index].split() for index in batch],
                min_decoding_length=length,
                max_decoding_length=length,
                asynchronous=True,
                **contender.options,
            )
            pending.update(zip(batch, results, strict=True))
        return [" ".join(pending[index].result().hypotheses[0]) for index in range(len(texts))]

    if contender.prefix is not None:
        return translate_as_imported
    return translate_at_dictated_lengths if contender.random_weights else translate


@cache
def load(path: Path, device: str, precision: str, threads: int, workers: int) -> Any:
    """Open a converted model."""
    # CTranslate2's converters would import these if they could, and PyTorch brings a second OpenMP library.
    for name in ("torch", "transformers"):
        sys.modules.setdefault(name, None)
    from ctranslate2 import Translator

    compute_type = "float32" if precision == FULL_PRECISION else precision
    return Translator(str(path), device, compute_type=compute_type, intra_threads=threads, inter_threads=workers)


@cache
def load_imported_tokenizer(path: Path) -> Any:
    """Open the tokenizer of a model that was converted from Transformers."""
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(path / "tokenizer.json"))


@cache
def load_tokenizer(path: Path) -> SentencePieceProcessor | None:
    """Open a converted model's SentencePiece model, or give None if its words lie between spaces."""
    file = path / "sentencepiece.model"
    return SentencePieceProcessor(model_file=str(file)) if file.exists() else None
