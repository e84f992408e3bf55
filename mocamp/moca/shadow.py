"""The generator that trails the trained model."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.base import Ability
from mocamp.families.candidates import Candidates, Request
from mocamp.families.ensemble import Ensemble
from mocamp.nn.facts import Facts
from mocamp.nn.products import repays_int8
from mocamp.nn.transformer import Transformer


class Shadow:
    """An fp32 moving average of a network, on the same device, without gradients or dropout."""

    def __init__(self, online: Transformer, momentum: float) -> None:
        self.momentum = momentum
        # What the model has learned from the data and from validation is not averaged, but shared.
        shared = {id(module): module for module in online.modules() if isinstance(module, Facts)}
        self.network = copy.deepcopy(online, shared).float().requires_grad_(False).eval()
        self._ensemble: Ensemble | None = None  # ready to search; an update puts it out of date

    def search(self, source: Tensor, decoding: Decoding, request: Request) -> Candidates:
        """Find candidates for padded sources (B, S). They need not be exact, so a CPU finds them in int8 if it can."""
        self._ensemble = self._ensemble or Ensemble([self.network])
        output_weight = self.network.decoder.output_projection.weight
        in_int8 = (
            Ability.SEARCH_IN_INT8 in self._ensemble.family.abilities and source.is_cpu and repays_int8(output_weight)
        )
        return self._ensemble.search(source, replace(decoding, fast=in_int8), request)

    @torch.no_grad()
    def follow(self, online: Transformer) -> None:
        """ξ ← m·ξ + (1 − m)·θ. `parameters` yields a tied weight once, so it moves once."""
        self._ensemble = None
        for own, other in zip(self.network.parameters(), online.parameters(), strict=True):
            own.lerp_(other.float(), 1 - self.momentum)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.network.named_parameters()}

    @torch.no_grad()
    def load_state_dict(self, weights: dict[str, Tensor]) -> None:
        self._ensemble = None
        for name, own in self.network.named_parameters():
            own.copy_(weights[name])
