"""What the training targets say about an output: how long it can be, and which tokens may stand twice in a row."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mocamp.families.corpus import Corpus
from mocamp.nn.facts import Facts

LARGEST_SOURCE = 1024  # longer sources count as this long, so that a model's position limit can change
SPARE_WORDS = 10  # an output may be this much longer than the longest comparable target


class Habits(Facts):
    """Until they are learned, any length is plausible and no token is taken for a stutter."""

    longest: Tensor  # (LARGEST_SOURCE + 1,) the most words in the targets of sources up to each size; 0 if unknown
    never_doubles: Tensor  # (V,)

    def __init__(self, vocabulary: int, *, stored: bool) -> None:
        super().__init__()
        self.register_buffer("longest", torch.zeros(LARGEST_SOURCE + 1, dtype=torch.long), persistent=stored)
        self.register_buffer("never_doubles", torch.zeros(vocabulary, dtype=torch.bool), persistent=stored)

    def plausible_lengths(self, source_sizes: Tensor, ceiling: int) -> Tensor:
        """Bound each output by the longest target of any training source up to twice its size. (B,) -> (B,)."""
        longest = self.longest[(2 * source_sizes).clamp(max=len(self.longest) - 1)]
        return torch.where(longest > 0, longest + SPARE_WORDS, ceiling)


def learn_habits(habits: Habits, corpus: Corpus) -> None:
    """Add what a corpus shows to what the model knows, so that fine-tuning forgets nothing."""
    never_doubles = _never_doubling(corpus).to(habits.longest.device)
    if habits.longest.any():
        never_doubles &= habits.never_doubles
    habits.never_doubles.copy_(never_doubles)
    longest = _longest_targets(corpus, len(habits.longest)).to(habits.longest.device)
    habits.longest.copy_(habits.longest.maximum(longest))


def _longest_targets(corpus: Corpus, size: int) -> Tensor:
    longest = np.zeros(size, dtype=np.int64)
    source_sizes = corpus.source_sizes.clip(max=size - 1)
    np.maximum.at(longest, source_sizes, corpus.target_sizes - 1)
    shortest_source = source_sizes.min()
    longest[:shortest_source] = longest[shortest_source]
    return torch.from_numpy(np.maximum.accumulate(longest))


def _never_doubling(corpus: Corpus) -> Tensor:
    """Find the tokens that the targets use, but never twice in a row. Digits and bytes may always double."""
    used = {token for _, target in corpus.sample for token in target}
    doubled = {first for _, target in corpus.sample for first, second in pairwise(target) if first == second}
    never = torch.zeros(len(corpus.target_symbols), dtype=torch.bool)
    for token in used - doubled:
        # A byte's symbol, such as <0x9F>, holds a digit too.
        never[token] = not any(character.isnumeric() for character in corpus.target_symbols[token])
    return never
