"""MoCa's objective: a ranking loss on the candidates plus the reference's likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mocamp.families.base import Batch
from mocamp.families.registry import family_of
from mocamp.moca.candidates import Ranked
from mocamp.nn.transformer import Transformer


@dataclass(frozen=True, kw_only=True)
class Objective:
    margin: float  # λ
    length_exponent: float  # α
    likelihood_weight: float  # β
    late_weights: bool = False  # γ


class Losses(NamedTuple):
    """Sums over a batch's sources."""

    total: Tensor
    ranking: Tensor
    likelihood: Tensor
    pairs: Tensor
    right_pairs: Tensor


def late_position_weights(lengths: Tensor, width: int) -> Tensor:
    """γ_t = |Y| / ((|Y| + 1 − t)² · Σ_i 1/i²), whose mean over a candidate is 1. (B, K) -> (B, K, N)."""
    remaining = lengths[:, :, None] - torch.arange(width, device=lengths.device)
    weights = (remaining > 0) / remaining.clamp(min=1).square()
    return weights * lengths[:, :, None] / weights.sum(2, keepdim=True).clamp(min=1)


def sequence_scores(log_probs: Tensor, lengths: Tensor, objective: Objective) -> Tensor:
    """s(Y) = Σ_t γ_t · log p(y_t) / |Y|^α. (B, K, N), (B, K) -> (B, K)."""
    if objective.late_weights:
        log_probs = log_probs * late_position_weights(lengths, log_probs.size(2))
    return log_probs.sum(2) / lengths.clamp(min=1) ** objective.length_exponent


def ordered_pairs(ranked: Ranked) -> Tensor:
    """[b, i, j] says that candidate i is strictly better than j. -> (B, K, K)."""
    both = ranked.present[:, :, None] & ranked.present[:, None]
    return both & (ranked.quality[:, :, None] > ranked.quality[:, None])


def ranking_loss(scores: Tensor, pairs: Tensor, margin: float) -> Tensor:
    """Σ_{i<j} max(0, s(Y_j) − s(Y_i) + (j − i)·λ). (B, K), (B, K, K) -> ()."""
    ranks = torch.arange(scores.size(1), device=scores.device)
    hinges = (scores[:, None] - scores[:, :, None] + (ranks - ranks[:, None]) * margin).relu()
    return (hinges * pairs).sum()


def moca_losses(network: Transformer, batch: Batch, ranked: Ranked, objective: Objective) -> Losses:
    """Compute the ranking loss plus β times the references' loss."""
    scored = family_of(network).score_candidates(network, batch, ranked.candidates)
    scores, pairs = sequence_scores(scored.log_probs, scored.lengths, objective), ordered_pairs(ranked)
    ranking = ranking_loss(scores, pairs, objective.margin)
    return Losses(
        total=ranking + objective.likelihood_weight * scored.reference_loss,
        ranking=ranking,
        likelihood=scored.reference_loss,
        pairs=pairs.sum(),
        right_pairs=(pairs & (scores[:, :, None] > scores[:, None])).sum(),
    )
