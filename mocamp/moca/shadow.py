"""The generator that trails the trained model."""

import copy

import torch
from torch import Tensor

from mocamp.nn.facts import Facts
from mocamp.nn.transformer import Transformer


class Shadow:
    """An fp32 moving average of a network, on the same device, without gradients or dropout."""

    def __init__(self, online: Transformer, momentum: float) -> None:
        self.momentum = momentum
        # What the model has learned from the data and from validation is not averaged, but shared.
        shared = {id(module): module for module in online.modules() if isinstance(module, Facts)}
        self.network = copy.deepcopy(online, shared).float().requires_grad_(False).eval()

    @torch.no_grad()
    def follow(self, online: Transformer) -> None:
        """ξ ← m·ξ + (1 − m)·θ. `parameters` yields a tied weight once, so it moves once."""
        for own, other in zip(self.network.parameters(), online.parameters(), strict=True):
            own.lerp_(other.float(), 1 - self.momentum)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.network.named_parameters()}

    @torch.no_grad()
    def load_state_dict(self, weights: dict[str, Tensor]) -> None:
        for name, own in self.network.named_parameters():
            own.copy_(weights[name])
