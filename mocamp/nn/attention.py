"""Fused attention over keys and values that are projected once and shared."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from mocamp.nn.grid import Grid
from mocamp.nn.primitives import Linear


class Memory(NamedTuple):
    """What attention reads."""

    keys: Tensor  # (G, H, positions, D / H)
    values: Tensor
    mask: Tensor | None

    def select(self, groups: Tensor) -> "Memory":
        return Memory(self.keys[groups], self.values[groups], None if self.mask is None else self.mask[groups])


class Cache:
    """One layer's keys and values from every step of a search.

    A source's beams all append to one group, and a mask shows each beam its own ancestors, so reordering the
    beams copies nothing.
    """

    def __init__(self) -> None:
        self.store: Tensor | None = None  # (2, B, H, capacity, D / H)
        self.used = 0

    def extend(self, new: Memory) -> Memory:
        groups, heads, added, size = new.keys.shape
        start, self.used = self.used, self.used + added
        if self.store is None or self.used > self.store.size(3):
            old, self.store = self.store, new.keys.new_empty(2, groups, heads, start * 3 // 2 + 8 * added, size)
            if old is not None:
                self.store[:, :, :, :start] = old[:, :, :, :start]
        keys, values = self.store[:, :, :, : self.used]
        keys[:, :, start:], values[:, :, start:] = new.keys, new.values
        return Memory(keys, values, new.mask)

    def keep(self, groups: Tensor) -> None:
        assert self.store is not None
        self.store = self.store.index_select(1, groups)


class Attention(nn.Module):
    def __init__(self, width: int, memory_width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.k_proj = Linear(memory_width, width)
        self.v_proj = Linear(memory_width, width)
        self.q_proj = Linear(width, width)
        self.out_proj = Linear(width, width)

    def memorize(self, x: Tensor, grid: Grid) -> Memory:
        """Project rows (M, D) to keys and values."""
        return Memory(self._split(self.k_proj(x), grid), self._split(self.v_proj(x), grid), grid.mask)

    def forward(self, x: Tensor, grid: Grid, memory: Memory) -> Tensor:
        """Each row attends to its group's memory. (M, D) -> (M, D)."""
        queries = self._split(self.q_proj(x), grid)
        mixed = F.scaled_dot_product_attention(queries, *memory, dropout_p=self.dropout if self.training else 0.0)
        return self.out_proj(grid.pack(mixed.transpose(1, 2).flatten(2)))

    def _split(self, x: Tensor, grid: Grid) -> Tensor:
        return grid.pad(x).view(grid.groups, grid.width, self.heads, -1).transpose(1, 2)
