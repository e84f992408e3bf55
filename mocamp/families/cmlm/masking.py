"""Which positions to mask, in training and between passes."""

import torch
from torch import Tensor


def remask_counts(lengths: Tensor, step: int, passes: int) -> Tensor:
    """How many tokens each candidate predicts again at `step`. (B, L) -> (B, L)."""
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


def fixed_noise(ids: Tensor, columns: int, seed: int = 0) -> Tensor:
    """Uniform noise that depends on a sentence's id and the seed, not on its batch or device. (B,) -> (B, columns)."""
    x = ids[:, None] * 0x9E3779B1 + torch.arange(1, columns + 1, device=ids.device) * 0x85EBCA77
    for _ in range(3):
        x = (x + seed % 2**32) % 2**32
        x = (x ^ (x >> 16)) * 0x45D9F3B
    return (x % 2**32 >> 8) / 2**24
