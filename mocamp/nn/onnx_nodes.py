"""The nodes of ONNX Runtime that a traced graph uses in the place of PyTorch's operations.

Each is a function that tells the tracer the shape of its result, and computes nothing.
"""

from typing import Any

import torch
from torch import Tensor


class Int8Product(torch.autograd.Function):
    """Multiply in int8. The input is rounded inside the product, with one scale for all its rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
        return x.new_zeros(*x.shape[:-1], len(scales))

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, scales: Any, bias: Any) -> Any:
        inputs = _given(graph, x, levels, scales, None, bias)
        return _widened(graph.op("com.microsoft::DynamicQuantizeMatMul", *inputs), x, scales)


class UnitInt8Product(torch.autograd.Function):
    """Multiply in int8 an input that lies between -1 and 1."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, scales: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-1], len(scales))

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, scales: Any) -> Any:
        step = graph.op("Constant", value_t=torch.tensor(1 / 127))
        zero = graph.op("Constant", value_t=torch.tensor(128, dtype=torch.uint8))
        x_levels = graph.op("QuantizeLinear", x, step, zero)
        node = graph.op("com.microsoft::MatMulIntegerToFloat", x_levels, levels, step, scales, zero)
        return _widened(node, x, scales)


class Int8SelfAttention(torch.autograd.Function):
    """Project one text's queries, keys and values in int8, and attend."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, scales: Tensor, bias: Tensor, heads: int) -> Tensor:
        return torch.zeros_like(x)

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, scales: Any, bias: Any, heads: int) -> Any:
        x_levels, x_scale, x_zero = graph.op("DynamicQuantizeLinear", x, outputs=3)
        inputs = _given(graph, x_levels, levels, bias, x_scale, scales, None, x_zero)
        return graph.op("com.microsoft::QAttention", *inputs, num_heads_i=heads).setType(x.type())


class Attend(torch.autograd.Function):
    """Attend with queries (G, width, D), to keys and values that are (G, S, D) or (G, H, S, D / H).

    `lengths` (G,) may say how many of a group's keys are real, and `bias` (1, H, width, S) may be added to the scores.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, *keys_values_lengths_bias_heads_scale: Any) -> Tensor:
        return torch.zeros_like(queries)

    @staticmethod
    def symbolic(
        graph: Any, queries: Any, keys: Any, values: Any, lengths: Any, bias: Any, heads: int, scale: float
    ) -> Any:
        inputs = _given(graph, queries, keys, values, None, lengths, bias)
        node = graph.op("com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads, scale_f=scale)
        return node.setType(queries.type())


class AttendToAncestors(torch.autograd.Function):
    """Write each beam's new key and value into the caches, in place, and let the beam attend to its ancestors'.

    It takes queries, keys and values (M, 1, D), a bias (1, H, 1, step + 1) or None, two caches (M, H, capacity, D / H),
    the step (1,), the number of beams K (1,), and the beams' origins (B, K, capacity).
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
        old_keys, old_values = others[3:5]
        return torch.zeros_like(queries), old_keys.clone(), old_values.clone()

    @staticmethod
    def symbolic(graph: Any, queries: Any, keys: Any, values: Any, *others: Any) -> Any:
        bias, old_keys, old_values, step, beams, origins, heads, scale = others
        mixed, new_keys, new_values = graph.op(
            "com.microsoft::DecoderMaskedMultiHeadAttention",
            *_given(graph, queries, keys, values, None, bias, old_keys, old_values, step, beams, origins),
            num_heads_i=heads,
            scale_f=scale,
            past_present_share_buffer_i=1,
            outputs=3,
        )
        return mixed.setType(queries.type()), new_keys.setType(old_keys.type()), new_values.setType(old_values.type())


def _given(graph: Any, *inputs: Any) -> list[Any]:
    """Put a stand-in for each optional input that is None."""
    optional = torch._C.OptionalType.ofTensor()
    return [graph.op("prim::Constant").setType(optional) if value is None else value for value in inputs]


def _widened(product: Any, x: Any, scales: Any) -> Any:
    """Tell the exporter a product's shape."""
    return product.setType(x.type().with_sizes([*x.type().varyingSizes()[:-1], scales.type().sizes()[0]]))
