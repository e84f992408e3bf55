"""The matrix products of a traced graph. Like its nodes, those in int8 compute nothing in PyTorch."""

from typing import Any

from torch import Tensor, nn

from mocamp.nn.onnx_nodes import Int8Product, UnitInt8Product
from mocamp.nn.products import int8_weight, repays_int8


class FloatProjection(nn.Module):
    """A product in fp32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = _stored(weight), _stored(bias)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


class TextInt8Projection(nn.Module):
    """A product in int8 for a graph that takes one text, whose rows may then share a scale."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, portable: bool = True) -> None:
        super().__init__()
        levels, scales = int8_weight(weight.detach(), portable=portable)
        self.levels, self.scales, self.bias = _stored(levels), _stored(scales), _stored(bias)

    def forward(self, x: Tensor) -> Tensor:
        return Int8Product.apply(x, self.levels.t(), self.scales, self.bias)


class RowInt8Projection(TextInt8Projection):
    """A product in int8 in which each row has its own scale, so that none affects another."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias, portable=False)

    def forward(self, x: Tensor) -> Tensor:
        largest = x.abs().amax(-1, keepdim=True) + 1e-12
        product = UnitInt8Product.apply(x / largest, self.levels.t(), self.scales) * largest
        return product if self.bias is None else product + self.bias


class BalancedInt8Projection(RowInt8Projection):
    """The same where a few columns would dwarf the others in rounding. It rounds `(x - centre) * factors`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, factors: Tensor, centre: Tensor | None = None) -> None:
        if centre is not None:
            bias = nn.functional.linear(centre, weight, bias)
        super().__init__(weight / factors, bias)
        self.factors, self.centre = _stored(factors), _stored(centre)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward((x if self.centre is None else x - self.centre) * self.factors)


def fast_projection(weight: Tensor, bias: Tensor | None) -> nn.Module:
    """Make the quicker product for rows that must not affect each other."""
    return (RowInt8Projection if repays_int8(weight) else FloatProjection)(weight, bias)


def _stored(tensor: Tensor | None) -> Any:
    """Make a tensor part of a module's state, which gives it a name in the graph."""
    return None if tensor is None else nn.Buffer(tensor.detach())
