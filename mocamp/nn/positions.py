"""The ways in which a stack learns where a token stands."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mocamp.nn.config import StackConfig
from mocamp.nn.grid import Grid
from mocamp.nn.primitives import Embedding
from mocamp.symbols import PAD


class Sinusoids(nn.Module):
    """Fixed position vectors: all the sines, then all the cosines."""

    table: Tensor

    def __init__(self, positions: int, width: int, *, textbook: bool) -> None:
        """In fairseq the slowest wave has a frequency of 1 / 10,000. The `textbook` waves stop one step short of it."""
        super().__init__()
        half = width // 2
        steps = torch.arange(half, dtype=torch.float64 if textbook else torch.float32)
        frequencies = torch.exp(steps * -(math.log(10000) / (half if textbook else half - 1)))
        angles = torch.arange(positions)[:, None] * frequencies
        table = F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))
        self.register_buffer("table", table.float(), persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        return self.table.index_select(0, positions)


def position_vectors(config: StackConfig) -> nn.Module | None:
    """Build the table of vectors that are added to a stack's input, if it has one."""
    count = config.first_position + config.max_positions
    if config.positions == "none":
        return None
    if config.positions == "learned":
        return Embedding(count, config.width, PAD)
    return Sinusoids(count, config.width, textbook=config.positions == "textbook")


class RelativeBias(nn.Module):
    """T5's positions: each head adds a learned number to an attention score, by the distance from query to key."""

    buckets: Tensor  # (2 * farthest + 1,) the row of `weight` for each distance, from -farthest up

    def __init__(self, config: StackConfig, *, tells_direction: bool) -> None:
        """A decoder has learned only to look back. In a parallel model, it treats the words ahead as their mirror."""
        super().__init__()
        self.farthest = config.relative_distance
        self.weight = nn.Parameter(torch.zeros(config.relative_buckets, config.heads))
        distances = torch.arange(-self.farthest, self.farthest + 1)
        count = config.relative_buckets // 2 if tells_direction else config.relative_buckets
        buckets = distance_buckets(distances.abs(), count, self.farthest)
        self.register_buffer("buckets", buckets + count * (distances > 0) * tells_direction, persistent=False)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Give the bias between the positions of queries (G, width) and of keys (G, keys). -> (G, H, width, keys)."""
        distances = (keys[:, None] - queries[:, :, None]).clamp(-self.farthest, self.farthest)
        return F.embedding(self.buckets[distances + self.farthest], self.weight).permute(0, 3, 1, 2)

    def added_to(self, grid: Grid, queries: Tensor, keys: Tensor) -> Grid:
        """Put the bias in the place of a grid's mask, with minus infinity where a key is hidden."""
        bias = self(queries, keys)
        return grid._replace(mask=bias if grid.mask is None else bias.where(grid.mask, -torch.inf))


def distance_buckets(distances: Tensor, count: int, farthest: int) -> Tensor:
    """Sort distances into `count` buckets. Half hold one distance each, and the others widen up to `farthest`."""
    exact = count // 2
    share = (distances.clamp(min=1) / exact).log() / math.log(farthest / exact)
    widening = (exact + (share * (count - exact)).long()).clamp(max=count - 1)
    return distances.where(distances < exact, widening)
