"""The one entry to decoding, for fairseq's commands, validation, MoCa, the `mocamp` command and the Python API."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.families.batching import batches_by_length, search_in_batches
from mocamp.families.candidates import BEST_ONLY, Candidates, Request, padded
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.families.registry import family_of
from mocamp.nn.transformer import Transformer
from mocamp.settings import check_range
from mocamp.symbols import PAD

MOST_CANDIDATES = 128
RERANKED = 5  # candidates that a reranker sees, where the search has no width of its own
# For each ability that a user can ask for: what it does, and which models have it.
OFFERS = {
    Ability.SCORE_PAIRS: ("score given pairs", "an autoregressive model or a CMLM"),
    Ability.FORCE_START: ("begin its output as it is told", "an autoregressive model or a CMLM"),
    Ability.FILL_BLANKS: ("fill the blanks of a draft", "a CMLM"),
}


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
        self.target_limit = min(network.limits[1] for network in everyone)
        self._copies: dict[bool, list[Any]] = {}

    def check(self, decoding: Decoding, request: Request, nbest_label: str = "nbest") -> None:
        """Refuse a request that this family cannot meet."""
        check_range(nbest_label, request.nbest, 1, self.family.width(decoding) or MOST_CANDIDATES)
        if request.keep_history and Ability.TRACE not in self.family.abilities:
            raise InputError(f"a trace shows a parallel model's passes, and this model is {self.family.description}")

    def require(self, ability: Ability) -> None:
        """Refuse one of the `OFFERS` if this family lacks it."""
        if ability not in self.family.abilities:
            action, able = OFFERS[ability]
            raise InputError(f"this model is {self.family.description}, and cannot {action}; use {able}")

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

    @torch.inference_mode()
    def score_rows(self, sources: Sequence[Row], targets: Sequence[Row], decoding: Decoding) -> list[float]:
        """Give each target the score that it would have as a candidate for its source. Both end in EOS."""
        first, scores = self.networks[0], [0.0] * len(sources)
        both = [source + target for source, target in zip(sources, targets, strict=True)]
        for batch in batches_by_length(both, 1, first):
            source, target = (padded([rows[index] for index in batch], first.device) for rows in (sources, targets))
            found = self.family.score_targets(self.decoding_copies(decoding), source, target, decoding)
            for index, score in zip(batch, self._judged(source, found).scores[:, 0].tolist(), strict=True):
                scores[index] = score
        return scores

    @torch.inference_mode()
    def continue_row(self, row: Row, start: Row, decoding: Decoding, request: Request) -> list[Hypothesis]:
        """Find a source's best hypotheses among those that begin with `start`."""
        source = padded([row], self.networks[0].device)
        found = self.family.continue_from(self.decoding_copies(decoding), source, start, decoding, request)
        return self._judged(source, found).best(request.nbest).hypotheses()[0]

    @torch.inference_mode()
    def fill_row(self, row: Row, parts: Sequence[Row], decoding: Decoding, request: Request) -> list[Hypothesis]:
        """Find a source's best hypotheses among those that have at least one token between each two `parts`."""
        source = padded([row], self.networks[0].device)
        found = self.family.fill_blanks(self.decoding_copies(decoding), source, parts, decoding, request)
        return self._judged(source, found).best(request.nbest).hypotheses()[0]

    def _judged(self, source: Tensor, candidates: Candidates) -> Candidates:
        """Let the reranker score the candidates, if there is one."""
        return candidates if self.reranker is None else reranked(self.reranker, source, candidates)


def reranked(reranker: Transformer, source: Tensor, candidates: Candidates) -> Candidates:
    """Order candidates by their mean token log-probability under another model."""
    log_probs = family_of(reranker).token_log_probs(reranker, source, candidates.tokens)
    means = log_probs.sum(2) / (candidates.tokens != PAD).sum(2)
    scores = means.where(candidates.scores.isfinite(), -torch.inf)
    return replace(candidates, log_probs=log_probs, scores=scores).ranked()
