"""The CMLM's training objective."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.cmlm.masking import training_mask
from mocamp.cmlm.network import MaskedModel
from mocamp.nn.grid import Grid, pack_tokens
from mocamp.nn.output import smoothed_loss, word_log_probs


class Losses(NamedTuple):
    """Sums over a batch, in nats."""

    words: Tensor  # with label smoothing
    nll: Tensor
    length: Tensor
    right_lengths: Tensor
    masked: int


def cmlm_losses(network: MaskedModel, source: Tensor, target: Tensor, noise: Tensor, smoothing: float) -> Losses:
    """Padded sources (B, S) and targets (B, N) that end in EOS, with uniform noise (B, 1 + N) to choose the masks."""
    memory, length_logits = network.read(source)
    tokens, counts = pack_tokens(target)
    grid, lengths = Grid.of(counts, target.device), counts.to(target.device) - 1
    masked = grid.pack(training_mask(lengths, noise)[:, : grid.width]).nonzero()[:, 0]

    states = network.predict(tokens, masked, grid.places(target.device)[1], grid, grid, memory)
    rows = torch.arange(len(masked), device=target.device)
    picked, mean = word_log_probs(states, network.decoder.output_projection.weight, rows, tokens[masked])
    return Losses(
        words=smoothed_loss(picked, mean, smoothing).sum(),
        nll=-picked.sum(),
        length=F.cross_entropy(length_logits.float(), lengths, reduction="sum"),
        right_lengths=(length_logits.argmax(1) == lengths).sum(),
        masked=len(masked),
    )
