"""A copy of a network that computes in narrower numbers: int8 on an x86 CPU, and half precision on a GPU."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from mocamp.nn.primitives import ONEDNN, Linear
from mocamp.nn.transformer import Transformer

Network = TypeVar("Network", bound=Transformer)

MIN_INT8_WIDTH = 256  # below it, converting the activations costs what the products save


class Int8Linear(nn.Module):
    """oneDNN's int8 product. Each weight row and each input row has its own scale, so no sentence affects another."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        # Weights get 7 bits: without VNNI, the processor adds pairs of products in 16 bits, and 8 would overflow.
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / 63
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().to(torch.int8), None)
        self.bias, self.middle = linear.bias, torch.tensor(128.5)

    def forward(self, x: Tensor) -> Tensor:
        largest = x.abs().amax(1, keepdim=True).clamp_(min=1e-12)
        levels = torch.addcmul(self.middle, x, 127 / largest).to(torch.int32).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            levels, 1 / 127, 128, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(largest) if self.bias is None else torch.addcmul(self.bias, y, largest, out=y)


def narrowed(network: Network) -> Network:
    """For decoding only. Where nothing would be gained, it is the network itself."""
    table = network.decoder.embed_tokens.weight
    if table.dtype != torch.float32:
        return network
    if table.is_cuda:
        return copy.deepcopy(network).half()
    if not (table.is_cpu and ONEDNN) or table.size(1) < MIN_INT8_WIDTH:
        return network
    narrow = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})  # shares the weights
    for module in list(narrow.modules()):
        for name, child in module.named_children():
            if isinstance(child, Linear) and "length" not in name:
                setattr(module, name, Int8Linear(child))
    return narrow
