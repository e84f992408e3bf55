"""What a model knows without having been trained on it, stored among its weights."""

import torch
from torch import Tensor, nn


class Facts(nn.Module):
    """A module whose state a checkpoint may lack, in which case it keeps its starting values."""


class Number(Facts):
    """One stored number. It stays on the host, and in full precision, wherever the network goes."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.value = value

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.value])

    def set_extra_state(self, state: Tensor) -> None:
        self.value = type(self.value)(state.item())


def fact_keys(network: nn.Module) -> set[str]:
    """List the keys of a network's state dict that belong to `Facts`."""
    holders = ((name, module) for name, module in network.named_modules() if isinstance(module, Facts))
    return {f"{name}.{key}" for name, module in holders for key in module.state_dict()}
