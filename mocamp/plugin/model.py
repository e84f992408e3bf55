"""Our networks as fairseq models. Each keeps the state dict of the stock architecture that it stands for."""

from collections.abc import Callable, Mapping
from typing import Any

from fairseq.models import BaseFairseqModel
from torch import Tensor

from mocamp.families.cmlm.network import StockCmlm
from mocamp.formats.checkpoint import load_weights
from mocamp.nn.transformer import Transformer
from mocamp.plugin.compat import one_line_errors


class FairseqFace(Transformer, BaseFairseqModel):
    """A Transformer or BART, and the base of the other models."""

    fingerprints: Tensor  # of the task's dictionaries

    def forward(self, loss: Callable[..., Any], *inputs: Any) -> Any:
        """Compute `loss(self, *inputs)` in the one call that data parallelism expects for each backward pass."""
        return loss(self, *inputs)

    def max_positions(self) -> tuple[int, int]:
        return self.limits

    @one_line_errors()
    def load_state_dict(self, state_dict: Mapping[str, Any], *unused: Any, **also_unused: Any) -> Any:
        load_weights(self, state_dict, self.fingerprints, "the checkpoint")

    def set_num_updates(self, num_updates: int) -> None:
        """No module of ours asks, which saves a walk through all of them at each step."""

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.eval()


class StockCmlmFace(StockCmlm, FairseqFace):
    """fairseq's own `cmlm_transformer`, for decoding."""
