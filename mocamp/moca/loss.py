"""MoCa's objective: a ranking loss on the candidates plus the reference's likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.autoregressive.scoring import token_log_probs
from mocamp.families.cmlm.loss import target_losses
from mocamp.families.cmlm.network import MaskedModel
from mocamp.families.cmlm.scoring import candidate_scores, replayed_log_probs
from mocamp.moca.candidates import Ranked
from mocamp.nn.output import smoothed_loss
from mocamp.nn.transformer import Transformer
from mocamp.symbols import EOS, PAD


@dataclass(frozen=True, kw_only=True)
class Objective:
    margin: float  # λ
    length_exponent: float  # α
    likelihood_weight: float  # β
    late_weights: bool = False  # γ
    smoothing: float = 0.0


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


def moca_losses(network: Transformer, source: Tensor, target: Tensor, ranked: Ranked, objective: Objective) -> Losses:
    """Padded sources (B, S) and references (B, N). The reference joins its candidates' prefix tree."""
    width = max(target.size(1), ranked.tokens.size(2))
    parts = (target[:, None], ranked.tokens)
    targets = torch.cat([F.pad(part, (0, width - part.size(2)), value=PAD) for part in parts], 1)
    lengths = (targets != PAD).sum(2)
    picked, mean = token_log_probs(network, source, targets)

    likelihood = (smoothed_loss(picked[:, 0], mean[:, 0], objective.smoothing).sum(1) / lengths[:, 0]).sum()
    return _losses(sequence_scores(picked[:, 1:], lengths[:, 1:], objective), likelihood, ranked, objective)


def moca_cmlm_losses(
    network: MaskedModel, source: Tensor, target: Tensor, ranked: Ranked, objective: Objective, noise: Tensor
) -> Losses:
    """The same for a CMLM, whose score is the one that its search ranks by. The noise chooses the references' masks."""
    memory, length_logits = network.read(source)
    own = target_losses(network, memory, length_logits, target, noise, objective.smoothing)
    # N words and an EOS: uniform masks hide (N + 1) / 2 words on average.
    likelihood = ((own.words + own.length) * 2 / (target != PAD).sum(1)).sum()
    scores = ranked.quality.float()
    if ranked.history is not None and ranked.predicted is not None:
        confidences = replayed_log_probs(network, memory, ranked.history, ranked.predicted)
        lengths, length_log_probs = (ranked.tokens > EOS).sum(2), length_logits.float().log_softmax(1)
        scores = candidate_scores(confidences, lengths, length_log_probs, network.config.length_score)
    return _losses(scores, likelihood, ranked, objective)


def _losses(scores: Tensor, likelihood: Tensor, ranked: Ranked, objective: Objective) -> Losses:
    pairs = ordered_pairs(ranked)
    ranking = ranking_loss(scores, pairs, objective.margin)
    return Losses(
        total=ranking + objective.likelihood_weight * likelihood,
        ranking=ranking,
        likelihood=likelihood,
        pairs=pairs.sum(),
        right_pairs=(pairs & (scores[:, :, None] > scores[:, None])).sum(),
    )
