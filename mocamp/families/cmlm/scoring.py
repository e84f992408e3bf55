"""The score that ranks the length beam, and its confidences computed again with gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mocamp.families.cmlm.network import MaskedModel
from mocamp.nn.attention import Memory
from mocamp.nn.grid import Grid
from mocamp.nn.output import word_log_probs
from mocamp.symbols import PAD


def score_terms(confidences: Tensor, lengths: Tensor, length_log_probs: Tensor, weight: float) -> Tensor:
    """List the terms log pᵢ and w · log p(N) of a score. (B, L, N), (B, L), (B, lengths) -> (B, L, terms)."""
    if not weight:
        return confidences
    return torch.cat([confidences, weight * length_log_probs.gather(1, lengths)[:, :, None]], 2)


def candidate_scores(confidences: Tensor, lengths: Tensor, length_log_probs: Tensor, weight: float) -> Tensor:
    """Compute (Σ log pᵢ + w · log p(N)) / N from the arguments of `score_terms`. -> (B, L)."""
    return score_terms(confidences, lengths, length_log_probs, weight).sum(2) / lengths.clamp(min=1)


def replayed_log_probs(network: MaskedModel, memory: Sequence[Memory], history: Tensor, predicted: Tensor) -> Tensor:
    """Compute each word's log-probability in the last pass that predicted it. (B, K, T, N) -> (B, K, N).

    The inputs of all passes are known, so they run side by side. A pass with no such word is left out.
    """
    final = predicted & (predicted.flip(2).cumsum(2).flip(2) == 1)
    real = (history != PAD) & final.any(3, keepdim=True)
    sizes, device = real.sum(3).cpu(), history.device
    zeros = torch.zeros(history.shape, device=device)
    if not sizes.any():
        return zeros.sum(2)
    grid, by_source = Grid.of(sizes[sizes > 0], device), Grid.of(sizes.sum((1, 2)), device)
    tokens, (masked, wanted) = history[real], (places[real].nonzero()[:, 0] for places in (predicted, final))
    states = network.predict(tokens, masked, grid.places(device)[1], grid, by_source, memory, wanted)
    rows = torch.arange(len(wanted), device=device)
    picked, _ = word_log_probs(states, network.decoder.output_projection.weight, rows, tokens[wanted])
    return zeros.masked_scatter(final, picked).sum(2)
