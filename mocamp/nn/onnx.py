"""Export the blocks to ONNX. A graph is traced from them, with ONNX Runtime's products and fused attention.

The rows need no grid. They are one text, or one step of M beams. As (M, D), they let a product in fp32 add its own
bias. As (1, M, D), they suit the attention that projects in int8.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mocamp.nn.attention import Memory, SelfAttention, SourceAttention
from mocamp.nn.grid import Grid
from mocamp.nn.layer import Layer
from mocamp.nn.onnx_nodes import Attend, AttendToAncestors, Int8SelfAttention
from mocamp.nn.onnx_products import BalancedInt8Projection, TextInt8Projection, fast_projection
from mocamp.nn.products import repays_int8
from mocamp.nn.transformer import Transformer
from mocamp.nn.tuned import ProjectionKind, with_projections

ONE_TEXT = Grid(groups=1, width=-1)


@dataclass
class GraphCache:
    """One layer's keys and values from every step of a search. See `AttendToAncestors`."""

    keys: Tensor
    values: Tensor
    step: Tensor
    beams: Tensor
    origins: Tensor

    def positions(self, grid: Grid, step: Tensor) -> Tensor:
        return torch.arange(step[0] + 1)[None]  # type: ignore[call-overload]


class GraphSelfAttention(SelfAttention):
    def forward(self, x: Tensor, grid: Grid, cache: Any, wanted: Tensor | None) -> Tensor:
        joined: Any = self.project
        is_plain = grid.mask is None and joined.bias is not None and self.inner_width == x.size(-1) and self.scale != 1
        if type(joined) is TextInt8Projection and is_plain:
            return self.out_proj(Int8SelfAttention.apply(x, joined.levels.t(), joined.scales, joined.bias, self.heads))
        groups = (1, -1) if cache is None else (-1, 1)
        parts = joined(x).reshape(*groups, 3 * self.inner_width).split([self.inner_width] * 3, 2)
        if cache is None:
            mixed = Attend.apply(*parts, None, grid.mask, self.heads, self.scale)
        else:
            state = (cache.keys, cache.values, cache.step, cache.beams, cache.origins)
            mixed, cache.keys, cache.values = AttendToAncestors.apply(*parts, grid.mask, *state, self.heads, self.scale)
        return self.out_proj(mixed if x.dim() == 3 else mixed.reshape(-1, self.inner_width))


class GraphSourceAttention(SourceAttention):
    def memorize(self, x: Tensor, grid: Grid) -> Memory:
        return Memory(self.k_proj(x), self.v_proj(x), None)

    def forward(self, x: Tensor, grid: Grid, source: Any) -> Tensor:
        """Attend to one source, or in a step to those of a batch, whose mask holds their lengths."""
        queries = self.q_proj(x) if x.dim() == 3 else self.q_proj(x).reshape(grid.groups, -1, self.inner_width)
        mixed = Attend.apply(queries, *source, None, self.heads, self.scale)
        return self.out_proj(mixed if x.dim() == 3 else mixed.reshape(-1, self.inner_width))


class GraphRmsNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        """Spell the norm out, since the exporter does not know it. ONNX Runtime fuses these steps again."""
        return self.weight * (x / (x.pow(2).mean(-1, keepdim=True) + float(self.eps or 0)).sqrt())


def for_onnx[Network: Transformer](network: Network, kind: ProjectionKind) -> Network:
    """Copy a network for `export_graph`. The copy can be traced, but computes nothing."""
    twin: Network = with_projections(network, kind)
    fused = {SelfAttention: GraphSelfAttention, SourceAttention: GraphSourceAttention, nn.RMSNorm: GraphRmsNorm}
    for module in twin.modules():
        module.__class__ = fused.get(type(module), type(module))
    return twin


@torch.no_grad()
def for_onnx_in_int8[Network: Transformer](network: Network) -> Network:
    """Copy a network as `for_onnx` does, with its larger products in int8 and a scale for each row.

    Pretrained models have two kinds of product that need balancing: T5's output layer, whose weight has a few huge
    columns, and BART's feed-forward blocks, which follow a norm that makes a few of their inputs huge.
    """
    twin, output = for_onnx(network, fast_projection), network.decoder.output_projection
    if repays_int8(output.weight):
        sample = output.weight[:: max(len(output.weight) // 1024, 1)]
        column_sizes = (sample.square().mean(0) + 1e-12).sqrt()
        twin.decoder.output_projection = BalancedInt8Projection(output.weight, output.bias, column_sizes)  # type: ignore[assignment]
    for name, layer in network.named_modules():
        if isinstance(layer, Layer) and not layer.config.pre_norm and repays_int8(layer.fc1.weight):
            norm: Any = getattr(layer, "encoder_attn_layer_norm", layer.self_attn_layer_norm)
            factors, centre = 1 / norm.weight.abs().clamp(min=0.01), getattr(norm, "bias", None)
            twin.get_submodule(name).fc1 = BalancedInt8Projection(layer.fc1.weight, layer.fc1.bias, factors, centre)
    return twin


def export_graph(
    module: nn.Module, inputs: Mapping[str, Tensor], *, outputs: Sequence[str], with_weights: bool = True
) -> bytes:
    """Trace a module on example inputs, which may later have any sizes.

    A graph without its weights serves every module of the same shape, and `graph_weights` gives those of one.
    """
    file = io.BytesIO()
    sizes = {name: {axis: f"{name}_{axis}" for axis in range(tensor.dim())} for name, tensor in inputs.items()}
    with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
        # The tracing exporter is deprecated, but it is in every torch that fairseq runs on, and far the quicker one.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(tensor.clone() for tensor in inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=sizes,
            export_params=with_weights,
            keep_initializers_as_inputs=not with_weights,  # which also keeps weights apart that happen to be equal
            do_constant_folding=with_weights,
            opset_version=20,
            custom_opsets={"com.microsoft": 1},
            dynamo=False,
        )
    return _tidied(file.getvalue(), inputs)


def _tidied(graph: bytes, inputs: Mapping[str, Tensor]) -> bytes:
    """Declare any input but these as a weight that is kept apart, and forget the example's sizes of the outputs."""
    import onnx

    model = onnx.load_from_string(graph)
    for value in [value for value in model.graph.input if value.name not in inputs]:
        model.graph.input.remove(value)
        kind = value.type.tensor_type
        weight = model.graph.initializer.add(name=value.name, data_type=kind.elem_type)
        weight.dims.extend(size.dim_value for size in kind.shape.dim)
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="memory")
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())


def graph_weights(graph: bytes, module: nn.Module) -> dict[str, np.ndarray]:
    """Give the module's weights that a graph was exported without."""
    import onnx

    state = module.state_dict()
    return {weight.name: state[weight.name].numpy() for weight in onnx.load_from_string(graph).graph.initializer}
