"""What a search returns, and the length limits that it obeys."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.symbols import PAD

DEFAULT_MAX_LEN = 200  # fairseq's


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """K outputs for each source. A place that the search could not fill scores minus infinity."""

    tokens: Tensor  # (B, K, N) each ends in EOS, then padding
    log_probs: Tensor  # (B, K, N)
    scores: Tensor  # (B, K)
    capped: Tensor  # (B, K) whether it is as long as the limit allows
    history: Tensor | None = None  # (B, K, passes, N) the tokens after each pass
    predicted: Tensor | None = None  # (B, K, passes, N) the positions that each pass filled

    def ranked(self) -> "Candidates":
        """Best first. Equal scores keep their order."""
        scores = self.scores.nan_to_num(nan=-torch.inf, neginf=-torch.inf)
        return self.picked(scores.argsort(dim=1, descending=True, stable=True))

    def picked(self, order: Tensor) -> "Candidates":
        """Those at the indices (B, K)."""
        sources = torch.arange(len(order), device=order.device)[:, None]
        return replace(self, **{name: value[sources, order] for name, value in self._tensors().items()})

    def best(self, count: int) -> "Candidates":
        """The first `count` of each source, on the host. Each source has at least one."""
        if not self.scores[:, 0].isfinite().all():
            raise InputError("the model gives no finite score; its weights are damaged, or overflow half precision")
        return replace(self, **{name: value[:, :count].cpu() for name, value in self._tensors().items()})

    def _tensors(self) -> dict[str, Tensor]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}


def length_limits(source: Tensor, decoding: Decoding, *, default: int, ceiling: int) -> Tensor:
    """The most tokens that each output may have, whatever else is in the batch. (B, S) -> (B,).

    Where the settings name no limit, it is `default`, or about twice the source if that is more.
    """
    sizes = (source != PAD).sum(1)
    if decoding.max_len_b is None and not decoding.max_len_a:
        return (2 * sizes + 10).clamp(min=max(default, decoding.min_len)).clamp(max=ceiling)
    fixed = DEFAULT_MAX_LEN if decoding.max_len_b is None else decoding.max_len_b
    return (sizes.double() * decoding.max_len_a + fixed).long().clamp(1, ceiling)
