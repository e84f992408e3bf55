"""A copy of a network for decoding alone, with its weights laid out for the processor."""

import copy
import platform
import warnings
from functools import cached_property
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mocamp.nn.attention import SelfAttention
from mocamp.nn.graphs import Graphs
from mocamp.nn.primitives import Linear
from mocamp.nn.transformer import Transformer

Network = TypeVar("Network", bound=Transformer)

X86 = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
# In narrower models, a call to these libraries costs what their products save.
MIN_PACKED_WIDTH, MIN_INT8_WIDTH = 512, 256
MAX_PACKED_ROWS = 384


class Projection(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class PackedProjection(Projection):
    """A product whose weight is rearranged once. PyTorch does it on every call, which few rows cannot repay."""

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, 128)

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > MAX_PACKED_ROWS:
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class Int8Projection(Projection):
    """FBGEMM's int8 product. Each weight row and each input row has its own scale, so no sentence affects another."""

    @cached_property
    def packed(self) -> Any:
        scales = int8_scales(self.weight)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # quantized tensors are deprecated, but in every torch that fairseq runs on
            levels = torch.quantize_per_channel(self.weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
        engine, torch.backends.quantized.engine = torch.backends.quantized.engine, "fbgemm"
        packed = torch.ops.quantized.linear_prepack(levels, None)
        torch.backends.quantized.engine = engine
        return packed

    def forward(self, x: Tensor) -> Tensor:
        scaled = x.abs()
        largest = scaled.amax(1, keepdim=True).clamp_(min=1e-12)
        torch.div(x, largest, out=scaled)
        y = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(scaled, 1 / 127, 128, self.packed)
        return y.mul_(largest) if self.bias is None else torch.addcmul(self.bias, y, largest, out=y)


def int8_scales(weight: Tensor) -> Tensor:
    """Choose each row's step between int8 levels. (out, in) -> (out,)."""
    # Weights get 7 bits: without VNNI, the processor adds pairs of products in 16 bits, and 8 would overflow.
    return weight.abs().amax(1).clamp(min=1e-12) / 63


def for_decoding(network: Network, *, low_precision: bool = False, long_lived: bool = False) -> Network:
    """Copy a network for decoding. The copy shares its weights, and is out of date once they change.

    With `low_precision`, it computes in int8 on an x86 CPU, and in half precision on a GPU. A `long_lived` copy will
    decode enough to repay recording CUDA graphs.
    """
    table = network.decoder.embed_tokens.weight
    kind = Projection
    if low_precision and table.is_cuda:
        network = copy.deepcopy(network).half()
    elif X86 and table.is_cpu and table.dtype == torch.float32:
        if low_precision and table.size(1) >= MIN_INT8_WIDTH:
            kind = Int8Projection
        elif table.size(1) >= MIN_PACKED_WIDTH:
            kind = PackedProjection
    twin = with_projections(network, kind)
    twin.graphs = Graphs(table.device) if long_lived and table.is_cuda else None
    return twin


def with_projections(module: Any, kind: type[Projection]) -> Any:
    """Copy a tree of modules, with this kind of projection in place of each `Linear`."""
    twin = copy.copy(module)
    twin.training, twin._modules = False, {}
    for name, child in module._modules.items():
        if type(child) is Linear:
            twin._modules[name] = kind(child.weight, child.bias)
        else:
            twin._modules[name] = with_projections(child, kind)
    if isinstance(module, SelfAttention):
        vars(twin)["project"] = kind(*module.joined_weights())
    return twin
