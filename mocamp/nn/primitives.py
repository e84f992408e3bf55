"""The smallest parts: projections, tables, norms, dropout and activations."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mocamp.nn.config import StackConfig
from mocamp.nn.products import linear

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "gelu_fast": partial(F.gelu, approximate="tanh"),
    "tanh": torch.tanh,
    "swish": F.silu,
}


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `Transformer.initialize`, so that loading a checkpoint draws no random numbers."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class SmallLinear(Linear):
    """A projection that runs once for a sentence, and so always keeps its weights in full precision."""


class Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        """Left to `Transformer.initialize`, like `Linear`."""


def norm(config: StackConfig) -> nn.Module:
    """Build a layer that normalizes each row."""
    kind = nn.RMSNorm if config.rms_norm else nn.LayerNorm
    return kind(config.width, eps=config.norm_epsilon)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate:
        return x
    if not x.is_cpu:
        return F.dropout(x, rate)
    # PyTorch's CPU dropout draws a number for each element, on one thread. One draw has bits enough for four.
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape) >= round(rate * 2**16) - 2**15
    return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - rate))
