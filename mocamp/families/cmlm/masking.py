"""Which positions to mask, in training and between passes."""

import torch
from torch import Tensor


def remask_counts(lengths: Tensor, step: int, passes: int) -> Tensor:
    """Count the tokens that each candidate predicts again at `step`. (B, L) -> (B, L)."""
    # Integer arithmetic: in floating point the product sometimes falls one short.
    return lengths * (passes - step) // passes


def training_mask(lengths: Tensor, noise: Tensor) -> Tensor:
    """Mask a uniform 1 to N of each target's words. (B,), uniform noise (B, 1 + width) -> (B, width)."""
    counts = ((noise[:, 0].double() * lengths).long() + 1).minimum(lengths)
    words = torch.arange(noise.size(1) - 1, device=noise.device) < lengths[:, None]
    ranks = noise[:, 1:].masked_fill(~words, 2).argsort(dim=1, stable=True).argsort(dim=1)
    return ranks < counts[:, None]


def favour_more_masks(noise: Tensor, bias: float) -> Tensor:
    """Make the masked share the largest of `bias` uniform draws, as few passes see mostly masks. (B, 1 + width)."""
    return torch.cat([noise[:, :1] ** (1 / bias), noise[:, 1:]], 1)


def least_confident(confidence: Tensor, counts: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """Choose each candidate's `counts` least confident positions, the earlier of equal ones first.

    (C, N), (C,) -> the candidate and the position of each choice, (total,) twice. `total` is known on the host, so the
    device is not awaited. If it is more than the sum of the counts, the last choice is repeated.
    """
    positions_by_confidence = confidence.argsort(dim=1, stable=True)
    # Number the choices of all candidates in one sequence, in which each candidate owns a stretch.
    stretch_ends = counts.cumsum(0)
    stretch_starts = stretch_ends - counts
    choices = torch.arange(total, device=counts.device).minimum(stretch_ends[-1] - 1)
    candidates = torch.searchsorted(stretch_ends, choices, right=True)
    ranks = choices - stretch_starts[candidates]
    return candidates, positions_by_confidence[candidates, ranks]
