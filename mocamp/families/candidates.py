"""What a search is asked for, what it returns, and the length limits that it obeys."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from math import isfinite

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import NO_FINITE_SCORE, InputError
from mocamp.families.hypothesis import Hypothesis, Pass, Row
from mocamp.symbols import EOS, PAD

DEFAULT_MAX_LEN = 200  # fairseq's


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a caller wants from a search, beyond each source's best output."""

    nbest: int = 1  # how many candidates will be read; a search may return more
    keep_history: bool = False
    reference: Tensor | None = None  # (B, N) decode at the lengths of these padded references
    force_words: bool = False  # fill in the references' words too, which scores them as the search would


BEST_ONLY = Request()


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """K outputs for each source. A place that the search could not fill scores minus infinity."""

    tokens: Tensor  # (B, K, N) each ends in EOS, then padding
    log_probs: Tensor  # (B, K, N)
    scores: Tensor  # (B, K)
    capped: Tensor  # (B, K) whether it is as long as the limit allows
    history: Tensor | None = None  # (B, K, passes, positions) the tokens after each pass
    predicted: Tensor | None = None  # (B, K, passes, positions) the positions that each pass filled

    def ranked(self) -> "Candidates":
        """Sort each source's candidates, best first. Equal scores keep their order."""
        scores = self.scores.nan_to_num(nan=-torch.inf, neginf=-torch.inf)
        return self.picked(scores.argsort(dim=1, descending=True, stable=True))

    def picked(self, order: Tensor) -> "Candidates":
        """Take the candidates at the indices (B, K)."""
        sources = torch.arange(len(order), device=order.device)[:, None]
        return replace(self, **{name: value[sources, order] for name, value in self._tensors().items()})

    def best(self, count: int) -> "Candidates":
        """Copy the first `count` of each source to the host. Each source has at least one."""
        if not self.scores[:, 0].isfinite().all():
            raise InputError(NO_FINITE_SCORE)
        return replace(self, **{name: value[:, :count].cpu() for name, value in self._tensors().items()})

    def hypotheses(self) -> list[list[Hypothesis]]:
        """Turn each source's filled places into plain Python values."""
        tokens, scores, capped = self.tokens.tolist(), self.scores.tolist(), self.capped.tolist()
        return [
            [
                Hypothesis(
                    ids[: ids.index(EOS)], scores[source][rank], capped[source][rank], self._passes(source, rank)
                )
                for rank, ids in enumerate(tokens[source])
                if isfinite(scores[source][rank])
            ]
            for source in range(len(tokens))
        ]

    def _passes(self, source: int, rank: int) -> list[Pass]:
        if self.history is None or self.predicted is None:
            return []
        history, predicted = self.history[source, rank], self.predicted[source, rank]
        in_use = (history[0] != PAD) & (history[0] != EOS)
        return list(map(Pass, history[:, in_use].tolist(), predicted[:, in_use].tolist()))

    def _tensors(self) -> dict[str, Tensor]:
        return {one.name: value for one in fields(self) if (value := getattr(self, one.name)) is not None}


def padded(rows: Sequence[Row], device: torch.device | str) -> Tensor:
    """Pad rows of ids on the right. -> (B, longest)."""
    width = max(map(len, rows))
    return torch.tensor([row + [PAD] * (width - len(row)) for row in rows], device=device)


def unpadded(source: Tensor) -> list[Row]:
    """List the rows of ids in texts (B, S) that are padded on either side."""
    return [[token for token in row if token != PAD] for row in source.tolist()]


def length_limit(source_size: int, decoding: Decoding, *, default: int, ceiling: int) -> int:
    """Find the most tokens that a source's output may have, whatever else is in the batch.

    Where the settings name no limit, it is `default`, or about twice the source if that is more.
    """
    if decoding.max_len_b is None and not decoding.max_len_a:
        return min(max(2 * source_size + 10, default, decoding.min_len), ceiling)
    fixed = DEFAULT_MAX_LEN if decoding.max_len_b is None else decoding.max_len_b
    return min(max(int(source_size * decoding.max_len_a + fixed), 1), ceiling)
