"""A copy of a network for decoding alone, with its weights laid out for the processor."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mocamp.nn.attention import SelfAttention
from mocamp.nn.graphs import Graphs
from mocamp.nn.primitives import Linear
from mocamp.nn.products import choose_projection
from mocamp.nn.transformer import Transformer

ProjectionKind = Callable[[Tensor, Tensor | None], nn.Module]  # from a weight and a bias


def for_decoding[Network: Transformer](
    network: Network, *, low_precision: bool = False, long_lived: bool = False
) -> Network:
    """Copy a network for decoding. The copy shares its weights, and is out of date once they change.

    With `low_precision`, it computes in int8 on an x86 CPU, and in half precision on a GPU. A `long_lived` copy will
    decode enough to repay recording CUDA graphs.
    """
    table = network.decoder.embed_tokens.weight
    if low_precision and table.is_cuda:
        network = copy.deepcopy(network).to(half_precision(network))
    twin = with_projections(network, choose_projection(table, low_precision=low_precision))
    twin.graphs = Graphs(table.device) if long_lived and table.is_cuda else None
    return twin


def half_precision(network: Transformer) -> torch.dtype:
    """Choose 16-bit numbers for a network. T5, known by its norms, has activations too large for fp16."""
    return torch.bfloat16 if network.config.decoder.rms_norm else torch.float16


def forget_packed_weights(twin: Transformer) -> None:
    """Free the memory that a decoding copy took on first use. It would pack its weights again if it needed them."""
    for module in twin.modules():
        vars(module).pop("packed", None)


def with_projections(module: Any, kind: ProjectionKind) -> Any:
    """Copy a tree of modules, with this kind of projection in place of each `Linear`."""
    twin = copy.copy(module)
    twin.training, twin._modules = False, {}
    if isinstance(module, SelfAttention):
        twin.joined, twin.out_proj = kind(*module.joined_weights()), kind(module.out_proj.weight, module.out_proj.bias)
        vars(twin)["project"] = twin.joined
        return twin
    for name, child in module._modules.items():
        is_replaced = type(child) is Linear
        twin._modules[name] = kind(child.weight, child.bias) if is_replaced else with_projections(child, kind)
    return twin
