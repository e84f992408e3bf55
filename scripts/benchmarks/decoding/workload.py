"""The sentences that are timed: a real test set, or made-up words at its lengths.

Random weights predict no sensible length, so a made-up sentence dictates that of its output, in its first word.
A CMLM decodes the lengths around it. An autoregressive search is held to the mean of its batch, which spares it the
wait for a batch's longest output.
"""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from mocamp.errors import InputError
from mocamp.formats.text import read_pairs
from mocamp.metrics import build_metric
from mocamp.metrics.base import Comparison

VOCABULARY = 32_000
FIRST_WORD = 4  # the ids below are special. The first word's id less this is the dictated length


@dataclass(frozen=True)
class Workload:
    """Sources from shortest to longest. A sample is a list of their indices."""

    sources: list[str]
    sizes: list[int]  # about how many tokens each pair has
    references: list[str] | None  # None if the words are made up

    @classmethod
    def read(cls, paths: Sequence[Path], *, real_text: bool, limit: int | None) -> "Workload":
        """Read a test set, or `limit` of its pairs."""
        pairs = sorted(read_pairs(paths, ("source", "target")), key=lambda pair: len(pair[0]))
        if not pairs:
            raise InputError(f"{paths[0]} is empty; give a test set")
        pairs = [pairs[index] for index in evenly_spaced(limit or len(pairs), len(pairs))]
        lengths = [(estimated_tokens(source), estimated_tokens(target)) for source, target in pairs]
        sizes = [source + target for source, target in lengths]
        if real_text:
            return cls([source for source, _ in pairs], sizes, [target for _, target in pairs])
        draws = random.Random(0)
        return cls([made_up_sentence(*pair, draws) for pair in lengths], sizes, None)

    def __len__(self) -> int:
        return len(self.sources)

    def sample(self, count: float) -> list[int]:
        """Pick `count` sentences that span the lengths, or all if there are no more."""
        return evenly_spaced(max(int(count), 1), len(self))

    def mean_sentences(self, sample: Sequence[int]) -> float:
        """Say how many sentences of the mean length a sample amounts to, so that samples can be compared."""
        return sum(self.sizes[index] for index in sample) / mean(self.sizes)

    def score(self, metric_name: str, outputs: dict[int, str]) -> float | None:
        """Score outputs by their sources' indices, or give None unless all have an output and a reference."""
        if self.references is None or len(outputs) < len(self):
            return None
        metric = build_metric(metric_name, self.references)
        batch = [Comparison([text], [self.references[index]]) for index, text in outputs.items()]
        rows = [row for (row,) in metric.statistics(batch)]
        return metric.summary([sum(column) for column in zip(*rows, strict=True)])[metric_name]


def evenly_spaced(count: int, total: int) -> list[int]:
    """Cut `range(total)` into `count` equal parts at most, and give the middle of each."""
    count = min(count, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def estimated_tokens(text: str) -> int:
    """Estimate a text's length. A vocabulary of 32,000 has about 1.2 pieces for each word or punctuation mark."""
    return round(1.2 * len(re.findall(r"\w+|[^\w\s]", text))) + 2


def made_up_word(index: int) -> str:
    """Spell the word that has this id."""
    return f"w{index}"


def made_up_sentence(source_length: int, target_length: int, draws: random.Random) -> str:
    """Draw a source of one length that dictates the other."""
    rest = [draws.randrange(FIRST_WORD, VOCABULARY) for _ in range(source_length - 1)]
    return " ".join(map(made_up_word, [FIRST_WORD + target_length, *rest]))


def dictated_length(sources: Iterable[str]) -> int:
    """Find the mean length that some made-up sources dictate."""
    lengths = [int(source.partition(" ")[0].removeprefix("w")) - FIRST_WORD for source in sources]
    return round(sum(lengths) / len(lengths))
