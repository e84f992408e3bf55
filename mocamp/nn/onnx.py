"""Export the blocks to ONNX. The graph is traced from them, with ONNX Runtime's int8 product and fused attention.

A graph takes one text, so its rows need no grid.
"""

import copy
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
    """A node of the graph. Tracing needs only the shape of its result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, levels: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-1], len(scales))

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, scales: Any, bias: Any) -> Any:
        no_zero_point = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
        node = graph.op("com.microsoft::DynamicQuantizeMatMul", x, levels, scales, no_zero_point, bias)
        return node.setType(x.type().with_sizes([None, scales.type().sizes()[0]]))


class _FusedAttention(torch.autograd.Function):
    """A node of the graph, on (1, rows, D). Tracing needs only the shape of its result."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
        return torch.zeros_like(queries)

    @staticmethod
    def symbolic(graph: Any, queries: Any, keys: Any, values: Any, heads: int) -> Any:
        node = graph.op("com.microsoft::MultiHeadAttention", queries, keys, values, num_heads_i=heads)
        return node.setType(queries.type())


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
        queries, keys, values = self.project(x)[None].split([self.out_proj.weight.size(1)] * 3, 2)
        return self.out_proj(_FusedAttention.apply(queries, keys, values, self.heads).squeeze(0))


class GraphSourceAttention(SourceAttention):
    def memorize(self, x: Tensor, grid: Grid) -> Memory:
        return Memory(self.k_proj(x)[None], self.v_proj(x)[None], None)

    def forward(self, x: Tensor, grid: Grid, source: Any) -> Tensor:
        mixed = _FusedAttention.apply(self.q_proj(x)[None], source.keys, source.values, self.heads)
        return self.out_proj(mixed.squeeze(0))


def for_onnx(network: Network) -> Network:
    """Copy a network for `export_graph`. The copy can be traced, but computes nothing."""
    twin: Network = with_projections(copy.deepcopy(network).float().requires_grad_(False), GraphProjection)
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
