"""Fast mode: spend passes only on unsure words of promising lengths, and drop the stutters that haste leaves."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.candidates import Candidates
from mocamp.families.cmlm.canvas import Canvas, Plan
from mocamp.symbols import PAD, is_word

SURE = math.log(0.8)
FIFTHS_KEPT = (3, 2, 2, 1)  # of the lengths, after the first pass and each later one
LENGTH_CREDIT = 0.6  # nats for each word. Unfinished, a longer candidate looks worse than it will be


class FastSchedule:
    """Plans each pass once the one before has run. At least `nbest` lengths of each source are finished."""

    def __init__(self, canvas: Canvas, passes: int, nbest: int, score: Callable[[Tensor], Tensor]) -> None:
        """`score` turns the confidences (B, L, N) into the candidates' scores (B, L)."""
        self.canvas, self.passes, self.nbest, self.score = canvas, passes, nbest, score
        self.kept = canvas.lengths > 0
        self.unfinished = ~self.kept  # (B, L) given up while they still had words to predict again

    def __iter__(self) -> Iterator[Plan | None]:
        counts = self.canvas.lengths
        for step in range(self.passes):
            if step and counts.any():
                confidences = self.canvas.unpack(self.canvas.confidence, 0)
                unsure = (confidences < SURE).sum(2).cpu()
                remaining = self.passes - step
                counts = counts.minimum(unsure) * remaining // (remaining + 1)
                self._keep_promising(self.score(confidences).cpu(), step)
                self.unfinished |= ~self.kept & (counts > 0)
                counts = counts.masked_fill(~self.kept, 0)
            yield self.canvas.plan(counts)

    def _keep_promising(self, scores: Tensor, step: int) -> None:
        lengths = self.canvas.lengths
        credit = LENGTH_CREDIT * (lengths - lengths[:, :1]) / lengths.clamp(min=1)
        promise = (scores + credit).masked_fill(~self.kept, -torch.inf)
        ranks = promise.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        fifths = FIFTHS_KEPT[min(step, len(FIFTHS_KEPT)) - 1]
        self.kept &= ranks < max(math.ceil(fifths * lengths.size(1) / 5), self.nbest)


def without_stutters(candidates: Candidates, source: Tensor, never_doubles: Tensor) -> Candidates:
    """Of two equal neighbours, drop the less confident if it is unsure and is a token that `never_doubles` (V,).

    A padded source (B, S) with equal neighbours of its own, such as "very very", keeps them in its output.
    """
    tokens, confidence = candidates.tokens, candidates.log_probs
    source_repeats = _equal_neighbours(source).any(1)[:, None, None]
    stutters = _equal_neighbours(tokens) & never_doubles[tokens[..., 1:]] & ~source_repeats
    second_is_weaker = confidence[..., 1:] <= confidence[..., :-1]
    weaker = F.pad(stutters & second_is_weaker, (1, 0)) | F.pad(stutters & ~second_is_weaker, (0, 1))
    dropped = weaker & (confidence < SURE)
    order = dropped.argsort(dim=2, stable=True)  # moves the dropped places to the end
    return replace(
        candidates,
        tokens=tokens.masked_fill(dropped, PAD).gather(2, order),
        log_probs=confidence.masked_fill(dropped, 0).gather(2, order),
    )


def _equal_neighbours(tokens: Tensor) -> Tensor:
    """Mark each word that equals the one before it. (..., N) -> (..., N - 1)."""
    return (tokens[..., 1:] == tokens[..., :-1]) & is_word(tokens[..., 1:])
