"""Fused attention over keys and values that are projected once and shared."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from mocamp.nn.config import StackConfig
from mocamp.nn.grid import Grid
from mocamp.nn.primitives import Linear
from mocamp.nn.products import linear

# cuDNN's attention builds a plan for each new shape, and nearly every batch of text has one.
WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Memory(NamedTuple):
    """What attention reads."""

    keys: Tensor  # (G, H, positions, D / H)
    values: Tensor
    mask: Tensor | None

    def select(self, groups: Tensor) -> "Memory":
        return Memory(self.keys[groups], self.values[groups], None if self.mask is None else self.mask[groups])


class Folded(NamedTuple):
    """A short source with the query and output projections multiplied in, so that attending is two small products."""

    keys: Tensor  # (B, H * S, D)
    offsets: Tensor  # (B, 1, H * S) the query bias's share of each score, and minus infinity at padding
    values: Tensor  # (B, H * S, D)


Source = Memory | Folded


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

    def positions(self, grid: Grid, step: Tensor) -> Tensor:
        """Give the position of each key, once the grid's rows have joined them at this step (1,). -> (1, keys)."""
        return torch.arange(self.used + grid.width, device=step.device)[None] // grid.width

    def keep(self, groups: Tensor, places: Tensor, width: int) -> None:
        """Keep only these groups (G,), and of each step's `width` entries in them only these places (G, kept)."""
        assert self.store is not None
        by_step = self.store[:, :, :, : self.used].unflatten(3, (-1, width))
        kept = by_step[:, groups[:, None], :, :, places]  # (G, kept, 2, H, steps, D / H)
        self.store = kept.permute(2, 0, 3, 4, 1, 5).flatten(3, 4)
        self.used = self.store.size(3)


class Attention(nn.Module):
    def __init__(self, config: StackConfig, memory_width: int) -> None:
        super().__init__()
        self.heads, self.dropout, inner = config.heads, config.attention_dropout, config.attention_width
        self.inner_width = inner
        self.scale = (inner // self.heads) ** -0.5 if config.scale_attention else 1.0
        self.k_proj = Linear(memory_width, inner, config.biases)
        self.v_proj = Linear(memory_width, inner, config.biases)
        self.q_proj = Linear(config.width, inner, config.biases)
        self.out_proj = Linear(inner, config.width, config.biases)

    def _mix(self, queries: Tensor, memory: Memory, grid: Grid) -> Tensor:
        """Attend with queries (G, H, width, D / H), and project the result for the grid's rows (M, D)."""
        rate = self.dropout if self.training else 0.0
        with sdpa_kernel(WITHOUT_CUDNN) if queries.is_cuda and queries.dtype != torch.float32 else nullcontext():
            mixed = F.scaled_dot_product_attention(queries, *memory, dropout_p=rate, scale=self.scale)
        return self.out_proj(grid.pack(mixed.transpose(1, 2).flatten(2)))


class SelfAttention(Attention):
    def joined_weights(self) -> tuple[Tensor, Tensor | None]:
        """Give the weights and biases of the queries, keys and values as those of one projection."""
        parts = (self.q_proj, self.k_proj, self.v_proj)
        bias = None if self.q_proj.bias is None else torch.cat([part.bias for part in parts])
        return torch.cat([part.weight for part in parts]), bias

    def project(self, x: Tensor) -> Tensor:
        """Compute queries, keys and values in one product. (M, D) -> (M, 3 * D)."""
        return linear(x, *self.joined_weights())

    def forward(self, x: Tensor, grid: Grid, cache: Cache | None, wanted: Tensor | None) -> Tensor:
        """Let each row attend to its group. (M, D) -> (M, D), or only the `wanted` rows."""
        parts = grid.pad(self.project(x)).view(grid.groups, grid.width, 3, self.heads, -1).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        own = Memory(keys, values, grid.mask)
        return self._mix(queries, cache.extend(own) if cache else own, grid if wanted is None else grid.select(wanted))


class SourceAttention(Attention):
    def memorize(self, x: Tensor, grid: Grid) -> Memory:
        """Project rows (M, D) to keys and values."""
        return Memory(self._split(self.k_proj(x), grid), self._split(self.v_proj(x), grid), grid.mask)

    def fold(self, memory: Memory) -> Source:
        """Fold a source that many rows will read. It pays while the heads' keys are fewer than the width."""
        sources, heads, positions, size = memory.keys.shape
        if positions > 0.75 * size or self.q_proj.bias is None:
            return memory

        def through(vectors: Tensor, weight: Tensor) -> Tensor:
            by_head = vectors.transpose(0, 1).flatten(1, 2) @ weight.unflatten(0, (heads, size))
            return by_head.unflatten(1, (sources, positions)).transpose(0, 1).flatten(1, 2)

        keys = memory.keys * self.scale
        offsets = through(keys, self.q_proj.bias[:, None]).view(sources, 1, heads, positions)
        if memory.mask is not None:
            offsets = offsets.masked_fill(~memory.mask, -torch.inf)
        # A head's weights sum to 1, so its values can carry its share of the output's bias.
        values = through(memory.values, self.out_proj.weight.T).add_(self.out_proj.bias, alpha=1 / heads)
        return Folded(through(keys, self.q_proj.weight), offsets.flatten(2), values)

    def forward(self, x: Tensor, grid: Grid, source: Source) -> Tensor:
        """Let each row attend to its group's source. (M, D) -> (M, D)."""
        if isinstance(source, Memory):
            return self._mix(self._split(self.q_proj(x), grid), source, grid)
        scores = torch.baddbmm(source.offsets, grid.pad(x), source.keys.mT)
        return grid.pack(scores.unflatten(2, (self.heads, -1)).softmax(3).flatten(2) @ source.values)

    def _split(self, x: Tensor, grid: Grid) -> Tensor:
        return grid.pad(x).view(grid.groups, grid.width, self.heads, -1).transpose(1, 2)
