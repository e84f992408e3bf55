"""The CMLM's training objective."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.cmlm.masking import training_mask
from mocamp.families.cmlm.network import MaskedModel
from mocamp.nn.attention import Memory
from mocamp.nn.grid import lay_out
from mocamp.nn.output import smoothed_loss, word_log_probs
from mocamp.symbols import PAD


class Losses(NamedTuple):
    """In nats. `words` and `length` have one sum for each sentence, and the others one for the batch."""

    words: Tensor  # with label smoothing
    length: Tensor
    nll: Tensor
    right_lengths: Tensor
    masked: int


def target_losses(
    network: MaskedModel, memory: list[Memory], length_logits: Tensor, target: Tensor, noise: Tensor, smoothing: float
) -> Losses:
    """Compute the losses of padded targets (B, N) that end in EOS, for sources that the network has read.

    Uniform noise (B, 1 + N) chooses the masks.
    """
    tokens, positions, grid = lay_out(target)
    lengths, owners = (target != PAD).sum(1) - 1, grid.places(target.device)[0]
    masked = training_mask(lengths, noise)[owners, positions].nonzero()[:, 0]

    states = network.predict(tokens, masked, positions, grid, grid, memory)
    rows = torch.arange(len(masked), device=target.device)
    picked, mean = word_log_probs(states, network.decoder.output_projection.weight, rows, tokens[masked])
    return Losses(
        words=picked.new_zeros(len(target)).index_add(0, owners[masked], smoothed_loss(picked, mean, smoothing)),
        length=F.cross_entropy(length_logits.float(), lengths, reduction="none"),
        nll=-picked.sum(),
        right_lengths=(length_logits.argmax(1) == lengths).sum(),
        masked=len(masked),
    )
