"""Random numbers for training that do not depend on how the sentences are batched."""

import torch
from torch import Tensor


def fixed_noise(ids: Tensor, columns: int, seed: int = 0) -> Tensor:
    """Draw uniform noise by hashing each sentence's id with the seed, alike on any device. (B,) -> (B, columns)."""
    x = ids[:, None] * 0x9E3779B1 + torch.arange(1, columns + 1, device=ids.device) * 0x85EBCA77
    for _ in range(3):
        x = (x + seed % 2**32) % 2**32
        x = (x ^ (x >> 16)) * 0x45D9F3B
    return (x % 2**32 >> 8) / 2**24
