"""A search's outputs in plain Python values. This module needs no torch."""

from dataclasses import dataclass, field
from typing import NamedTuple

Row = list[int]


class Pass(NamedTuple):
    """A candidate after one pass of a parallel model."""

    ids: Row
    predicted: list[bool]  # which of the ids this pass filled


@dataclass(frozen=True)
class Hypothesis:
    """One candidate."""

    ids: Row  # without the EOS
    score: float
    capped: bool
    passes: list[Pass] = field(default_factory=list)
