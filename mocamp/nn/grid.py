"""Packed rows, and the padded grid that only attention needs."""

from typing import NamedTuple

import torch
from torch import Tensor

from mocamp.symbols import PAD


class Grid(NamedTuple):
    """Where M packed rows lie in G groups of `width` places."""

    groups: int
    width: int
    slots: Tensor | None = None  # (M,) each row's place in the flattened grid; None when the rows fill it
    mask: Tensor | None = None  # (G or 1, 1, 1 or width, keys) the keys that a place may see; None for all
    copies: Tensor | None = None  # (G * width,) the row in each place, if a row may stand in several groups

    @classmethod
    def of(cls, counts: Tensor, device: torch.device) -> "Grid":
        """Lay out groups of `counts` rows each. The counts are on the host, so the device is never awaited."""
        filled = torch.arange(int(counts.max())) < counts[:, None]
        if filled.all():
            return cls(*filled.shape)
        groups, width = filled.shape
        return cls(groups, width, filled.flatten().nonzero()[:, 0].to(device), filled[:, None, None].to(device))

    @classmethod
    def over(cls, real: Tensor, *, packed: bool) -> "Grid":
        """Lay out the `real` places (G, width). Unpacked, the others are rows too, and the device is not awaited."""
        groups, width = real.shape
        slots = real.flatten().nonzero()[:, 0] if packed else None
        if slots is not None and len(slots) == real.numel():
            return cls(groups, width)
        return cls(groups, width, slots, real[:, None, None])

    def pad(self, rows: Tensor, value: float = 0) -> Tensor:
        """Put packed rows in their places. (M, ...) -> (G, width, ...)."""
        if self.copies is not None:
            rows = rows.index_select(0, self.copies)
        elif self.slots is not None:
            rows = rows.new_full((self.groups * self.width, *rows.shape[1:]), value).index_copy_(0, self.slots, rows)
        return rows.unflatten(0, (self.groups, self.width))

    def pack(self, padded: Tensor) -> Tensor:
        """Take the rows out of their places. (G, width, ...) -> (M, ...)."""
        rows = padded.flatten(0, 1)
        return rows if self.slots is None else rows.index_select(0, self.slots)

    def select(self, rows: Tensor) -> "Grid":
        """Keep only these rows, in this order."""
        return self._replace(slots=rows if self.slots is None else self.slots[rows])

    def places(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Find each row's group, and its position there. (M,), (M,)."""
        slots = torch.arange(self.groups * self.width, device=device) if self.slots is None else self.slots
        return slots // self.width, slots % self.width


def lay_out(tokens: Tensor, *, packed: bool = True) -> tuple[Tensor, Tensor, Grid]:
    """Pack texts padded on either side (B, S) into their tokens (M,), the position of each (M,), and their grid."""
    real = tokens != PAD
    grid = Grid.over(real, packed=packed)
    return grid.pack(tokens), grid.pack((real.cumsum(1) - 1).clamp(min=0)), grid
