"""Train a SentencePiece model that gives any text back unchanged."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import sentencepiece

from mocamp.errors import InputError
from mocamp.formats.tokenizers import SPACE_MARK
from mocamp.symbols import BOS, EOS, PAD, UNK

RESERVED = 4 + 256  # the special symbols, and a piece for each byte
LARGEST_DEFAULT = 32_000
SAMPLE_CHARACTERS = 20_000_000
_SEGMENT = re.compile(r".{1,1000}(?= |$)|.{1000}")  # SentencePiece would skip a long article, so it sees pieces of one
# fairseq's dictionary file cannot hold whitespace, so anything but a plain space is left to the byte pieces.
_NO_PIECE = re.compile(rf"[^\S ]|{SPACE_MARK}")


def sample_segments(texts: Iterable[str], budget: int) -> tuple[list[str], int]:
    """Draw a uniform sample of at most `budget` characters, and count the characters in all."""
    chance, kept, size, total, draws = 1.0, list[tuple[float, str]](), 0, 0, random.Random(0)
    for text in texts:
        total += len(text)
        for segment in [text] if len(text) <= 1000 else _SEGMENT.findall(text):
            if (draw := draws.random()) < chance:
                kept.append((draw, segment))
                size += len(segment) + 20  # a short line costs memory too
        while size > budget:
            chance *= 0.8
            kept = [pair for pair in kept if pair[0] < chance]
            size = sum(len(segment) + 20 for _, segment in kept)
    return [_NO_PIECE.sub(" ", segment) for _, segment in kept], total


def train_sentencepiece(texts: Iterable[str], path: Path, size: int | None) -> None:
    """Train a BPE model on a sample of the texts, and save it at `path`.

    The default size grows with the square root of the corpus: about 4,000 for Multi30k, and 32,000 for WMT.
    """
    segments, characters = sample_segments(texts, SAMPLE_CHARACTERS)
    if not any(map(str.strip, segments)):
        raise InputError("the training files hold no pair of texts; check the paths and fields")
    counts: Counter[str] = Counter()
    for segment in segments:
        counts.update(segment)
    coverage = 1.0 if len(counts) < 500 else 0.9995  # a large script's rarest characters are spelled in bytes
    alphabet = RESERVED + _covering(counts, coverage) + 2
    if size is None:
        size = max(min(2 * math.isqrt(characters) + alphabet - RESERVED, LARGEST_DEFAULT), alphabet + 100) // 8 * 8
    elif size < alphabet:
        raise InputError(
            f"--vocab-size {size} cannot hold this text's characters and the bytes; use {alphabet} or more"
        )
    with open(path, "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(segments),
            model_writer=file,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=coverage,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            minloglevel=2,
        )


def _covering(counts: Counter[str], coverage: float) -> int:
    """Count how many of the commonest characters make up this share of the text."""
    missing, needed = coverage * counts.total(), 0
    for _, count in counts.most_common():
        needed += missing > 0
        missing -= count
    return needed
