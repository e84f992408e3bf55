"""Fast mode: spend passes only on unsure words of promising lengths, and drop the stutters that haste leaves."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.cmlm.canvas import Canvas, Pass
from mocamp.nn.candidates import Candidates
from mocamp.symbols import EOS, PAD

SURE = math.log(0.8)
FIFTHS_KEPT = (3, 2, 2, 1)  # of the lengths, after the first pass and each later one
LENGTH_CREDIT = 0.6  # nats for each word. Unfinished, a longer candidate looks worse than it will be


def fast_passes(canvas: Canvas, passes: int, scores: Callable[[], Tensor]) -> Iterator[Pass | None]:
    """Each pass is planned when the one before has run. `scores` gives the candidates' present scores (B, L)."""
    lengths = counts = canvas.lengths
    credit, kept = LENGTH_CREDIT * (lengths - lengths[:, :1]) / lengths.clamp(min=1), lengths > 0
    for step in range(passes):
        if step and counts.any():
            promise = (scores().cpu() + credit).masked_fill(~kept, -torch.inf)
            ranks = promise.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
            kept &= 5 * ranks < FIFTHS_KEPT[min(step, len(FIFTHS_KEPT)) - 1] * lengths.size(1)
            unsure = (canvas.unpack(canvas.confidence, 0) < SURE).sum(2).cpu()
            counts = counts.minimum(unsure) * (passes - step) // (passes - step + 1) * kept
        yield canvas.plan(counts)


def without_stutters(candidates: Candidates, source: Tensor) -> Candidates:
    """Of two equal neighbours, drop the less confident if it is unsure.

    A padded source (B, S) with equal neighbours of its own, such as the zeros of 1000, keeps them in its output.
    """
    tokens, confidence = candidates.tokens, candidates.log_probs
    twins = _equal_neighbours(tokens) & ~_equal_neighbours(source).any(1)[:, None, None]
    second = confidence[..., 1:] <= confidence[..., :-1]
    dropped = (F.pad(twins & second, (1, 0)) | F.pad(twins & ~second, (0, 1))) & (confidence < SURE)
    order = dropped.argsort(dim=2, stable=True)
    return replace(
        candidates,
        tokens=tokens.masked_fill(dropped, PAD).gather(2, order),
        log_probs=confidence.masked_fill(dropped, 0).gather(2, order),
    )


def _equal_neighbours(tokens: Tensor) -> Tensor:
    """(..., N) -> (..., N - 1)."""
    return (tokens[..., 1:] == tokens[..., :-1]) & (tokens[..., 1:] > EOS)
