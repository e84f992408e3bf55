"""The one entry to decoding, for fairseq's commands, validation, MoCa, the `mocamp` command and the Python API."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.families.batching import search_in_batches
from mocamp.families.candidates import BEST_ONLY, Candidates, Request
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.families.registry import family_of
from mocamp.nn.transformer import Transformer
from mocamp.settings import check_range
from mocamp.symbols import PAD

MOST_CANDIDATES = 128
RERANKED = 5  # candidates that a reranker sees, where the search has no width of its own


class Ensemble:
    """One or more networks of a family, and perhaps a model that reranks their candidates.

    It is out of date once their weights change. A `long_lived` one will decode enough to repay recording CUDA graphs.
    """

    def __init__(
        self, networks: Sequence[Transformer], *, reranker: Transformer | None = None, long_lived: bool = False
    ) -> None:
        self.networks, self.reranker, self.long_lived = networks, reranker, long_lived
        self.family = family_of(networks[0])
        for other in map(family_of, networks):
            if other is not self.family:
                raise InputError(
                    f"an ensemble must be of one kind, but one model is {self.family.description} "
                    f"and another is {other.description}"
                )
        if reranker is not None and Ability.RERANK not in family_of(reranker).abilities:
            raise InputError(f"a reranker must be autoregressive, and this one is {family_of(reranker).description}")
        everyone = [*networks, *filter(None, [reranker])]
        self.source_limit = min(network.limits[0] for network in everyone)
        self._copies: dict[bool, list[Any]] = {}

    def check(self, decoding: Decoding, request: Request, nbest_label: str = "nbest") -> None:
        """Refuse a request that this family cannot meet."""
        check_range(nbest_label, request.nbest, 1, self.family.width(decoding) or MOST_CANDIDATES)
        if request.keep_history and Ability.TRACE not in self.family.abilities:
            raise InputError(f"a trace shows a parallel model's passes, and this model is {self.family.description}")

    def decoding_copies(self, decoding: Decoding) -> list[Any]:
        """Give the copies of the networks that decode with these settings, making them on first use."""
        if decoding.fast not in self._copies:
            self._copies[decoding.fast] = [
                self.family.for_decoding(network, fast=decoding.fast, long_lived=self.long_lived)
                for network in self.networks
            ]
        return self._copies[decoding.fast]

    @torch.no_grad()
    def search(self, source: Tensor, decoding: Decoding, request: Request = BEST_ONLY) -> Candidates:
        """Decode one batch of padded sources (B, S). The candidates are best first."""
        if self.reranker is None:
            return self.family.search(self.decoding_copies(decoding), source, decoding, request)
        everything = replace(request, nbest=self.family.width(decoding) or max(request.nbest, RERANKED))
        candidates = self.family.search(self.decoding_copies(decoding), source, decoding, everything)
        return reranked(self.reranker, source, candidates)

    @torch.inference_mode()
    def search_rows(
        self, rows: Sequence[Row], decoding: Decoding, request: Request = BEST_ONLY
    ) -> list[list[Hypothesis]]:
        """Decode any number of sources that are within `source_limit`, and give each one's best hypotheses."""
        if self.reranker is None:
            return self.family.search_rows(self.decoding_copies(decoding), rows, decoding, request)
        return search_in_batches(
            lambda source, part: self.search(source, decoding, part),
            rows,
            request,
            width=self.family.width(decoding) or RERANKED,
            network=self.networks[0],
        )


def reranked(reranker: Transformer, source: Tensor, candidates: Candidates) -> Candidates:
    """Order candidates by their mean token log-probability under another model."""
    log_probs = family_of(reranker).token_log_probs(reranker, source, candidates.tokens)
    means = log_probs.sum(2) / (candidates.tokens != PAD).sum(2)
    scores = means.where(candidates.scores.isfinite(), -torch.inf)
    return replace(candidates, log_probs=log_probs, scores=scores).ranked()
