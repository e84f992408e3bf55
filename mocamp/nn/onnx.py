"""Export the blocks to ONNX. The graph is traced from them, with ONNX Runtime's int8 product and fused attention.

A graph takes one text, so its rows need no grid. They are (1, M, D) throughout, as the fused attention wants them.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mocamp.nn.attention import Memory, SelfAttention, SourceAttention
from mocamp.nn.grid import Grid
from mocamp.nn.tuned import Network, Projection, int8_scales, with_projections

ONE_TEXT = Grid(groups=1, width=-1)


class _Int8Product(torch.autograd.Function):
    """A node that multiplies in int8. Like the other nodes, it gives the tracer only the shape of its result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-1], len(scales))

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, scales: Any, bias: Any) -> Any:
        node = graph.op("com.microsoft::DynamicQuantizeMatMul", x, levels, scales, _left_out(graph), bias)
        return node.setType(x.type().with_sizes([*x.type().varyingSizes()[:-1], scales.type().sizes()[0]]))


class _SelfAttention(torch.autograd.Function):
    """A node that projects queries, keys and values in int8, and attends."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, scales: Tensor, bias: Tensor, heads: int) -> Tensor:
        return torch.zeros_like(x)

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, scales: Any, bias: Any, heads: int) -> Any:
        x_levels, x_scale, x_zero = graph.op("DynamicQuantizeLinear", x, outputs=3)
        inputs = (x_levels, levels, bias, x_scale, scales, _left_out(graph), x_zero)
        return graph.op("com.microsoft::QAttention", *inputs, num_heads_i=heads).setType(x.type())


class _SourceAttention(torch.autograd.Function):
    """A node that attends with queries, keys and values that are already projected."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
        return torch.zeros_like(queries)

    @staticmethod
    def symbolic(graph: Any, queries: Any, keys: Any, values: Any, heads: int) -> Any:
        node = graph.op("com.microsoft::MultiHeadAttention", queries, keys, values, num_heads_i=heads)
        return node.setType(queries.type())


def _left_out(graph: Any) -> Any:
    """Stand in for an optional input of a node."""
    return graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())


class GraphProjection(Projection):
    """A product in int8. Each weight row has a scale, and the input has one for the whole text."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, weight.new_zeros(len(weight)) if bias is None else bias)
        self.scales = int8_scales(self.weight)
        self.levels = (self.weight / self.scales[:, None]).round_().to(torch.int8).T.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        return _Int8Product.apply(x, self.levels, self.scales, self.bias)


class GraphSelfAttention(SelfAttention):
    def forward(self, x: Tensor, *unused: Any) -> Tensor:
        joined: Any = self.project
        return self.out_proj(_SelfAttention.apply(x, joined.levels, joined.scales, joined.bias, self.heads))


class GraphSourceAttention(SourceAttention):
    def memorize(self, x: Tensor, grid: Grid) -> Memory:
        return Memory(self.k_proj(x), self.v_proj(x), None)

    def forward(self, x: Tensor, grid: Grid, source: Any) -> Tensor:
        return self.out_proj(_SourceAttention.apply(self.q_proj(x), source.keys, source.values, self.heads))


def for_onnx(network: Network) -> Network:
    """Copy a network for `export_graph`. The copy can be traced, but computes nothing."""
    twin: Network = with_projections(network, GraphProjection)
    fused = {SelfAttention: GraphSelfAttention, SourceAttention: GraphSourceAttention}
    for module in twin.modules():
        module.__class__ = fused.get(type(module), type(module))  # type: ignore[arg-type]
    return twin


def export_graph(module: nn.Module, inputs: Mapping[str, Tensor], *, outputs: Sequence[str]) -> bytes:
    """Trace a module on example inputs. The first dimension of each input and output may have any size."""
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
        # The tracing exporter is deprecated, but it is in every torch that fairseq runs on, and far the quicker one.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(tensor.clone() for tensor in inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: f"{name}_rows"} for name in (*inputs, *outputs)},
            opset_version=17,
            custom_opsets={"com.microsoft": 1},
            dynamo=False,
        )
    return file.getvalue()
