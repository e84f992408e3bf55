"""The training data, as a family sees it when it learns lengths, doubles and the like before training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

SAMPLE_PAIRS = 200_000

Pair = tuple[list[int], list[int]]


@dataclass(kw_only=True)
class Corpus:
    source_sizes: np.ndarray  # of every pair, counting EOS
    target_sizes: np.ndarray
    read_pair: Callable[[int], Pair]  # a source's and a target's ids, each ending in EOS
    target_symbols: Sequence[str]

    @cached_property
    def sample(self) -> list[Pair]:
        """Read all the pairs, or an even sample of a large corpus."""
        count = len(self.source_sizes)
        step = -(-count // SAMPLE_PAIRS)
        return [self.read_pair(index) for index in range(0, count, step)]
