"""The smallest parts: projections, tables, dropout and activations."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "tanh": torch.tanh,
}


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `Transformer.initialize`, so that loading a checkpoint draws no random numbers."""


class SmallLinear(Linear):
    """A projection that runs once for a sentence, and so always keeps its weights in full precision."""


class Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        """Left to `Transformer.initialize`, like `Linear`."""


class Sinusoids(nn.Module):
    """Fixed position vectors: all the sines, then all the cosines."""

    table: Tensor

    def __init__(self, positions: int, width: int) -> None:
        super().__init__()
        half = width // 2
        angles = torch.arange(positions)[:, None] * torch.exp(torch.arange(half) * -(math.log(10000) / (half - 1)))
        table = F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))
        self.register_buffer("table", table, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        return self.table.index_select(0, positions)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return x
    if not x.is_cpu:
        return F.dropout(x, rate)
    # PyTorch's CPU dropout draws a number for each element, on one thread. One draw has bits enough for four.
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape) >= round(rate * 2**16) - 2**15
    return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - rate))
