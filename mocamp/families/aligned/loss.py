"""The alignment model's training loss: show each target some of its slots, and predict the others."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.aligned.alignments import HIDDEN, UNSURE
from mocamp.families.aligned.ctc import (
    IMPOSSIBLE,
    Targets,
    as_columns,
    likeliest_alignment,
    log_likelihood,
    real_slots,
)
from mocamp.families.aligned.network import Aligned, Slots
from mocamp.families.aligned.normalizers import log_normalizers
from mocamp.families.aligned.overlap import bigram_overlap
from mocamp.families.base import Batch
from mocamp.nn.output import chunk_rows, mixed_log_probs
from mocamp.symbols import PAD


class Hints(NamedTuple):
    """What the decoder is shown of each target."""

    alignment: Tensor  # (B, T) each slot's column
    shown: Tensor  # (B, T)
    refines: Tensor  # (B,) whether the target practises a later pass, and not the first


class Losses(NamedTuple):
    """Each is (B,), and 0 for a target that does not fit its slots."""

    total: Tensor
    nll: Tensor  # given the slots that were shown
    tokens: Tensor  # counting EOS


def target_losses(network: Aligned, slots: Slots, batch: Batch) -> Losses:
    """Compute each target's loss. Outside training, nothing is shown."""
    targets = as_columns(batch.target, network.slots_a_token * (batch.source != PAD).sum(1))
    hints = choose_hints(network, slots, targets, batch)
    shown_tokens = targets.tokens.gather(1, hints.alignment).masked_fill(~hints.shown, HIDDEN)
    states = network.predict(slots, slots.grid.pack(shown_tokens))

    predicted = real_slots(targets, slots.grid.width) & ~hints.shown
    normalizers, states = slot_normalizers(network, states, slots, predicted), slots.grid.pad(states)
    log_probs = column_log_probs(column_logits(network, states, targets), normalizers, targets)
    mean_logits = states @ network.decoder.output_projection.weight.mean(0)
    mean_log_probs = (mean_logits - normalizers).masked_fill(~predicted, 0)
    certain = torch.full_like(log_probs, IMPOSSIBLE).scatter_(2, hints.alignment[:, :, None], 0)
    log_probs = torch.where(hints.shown[:, :, None], certain, log_probs)

    nll, tokens = -log_likelihood(log_probs, targets), targets.lengths + 1
    total = (1 - batch.smoothing) * nll - batch.smoothing * mean_log_probs.sum(1)
    if network.config.options.overlap:
        with torch.autocast(log_probs.device.type, enabled=False):
            total = torch.where(hints.refines, total, tokens * (1 - bigram_overlap(log_probs, targets)))
    return Losses(*(value.masked_fill(~targets.fits, 0) for value in (total, nll, tokens)))


def candidate_log_likelihoods(network: Aligned, slots: Slots, source: Tensor, candidates: Tensor) -> Tensor:
    """Score K texts for each source by one pass that is shown nothing. (B, S), (B, K, N) -> (B, K)."""
    sources, count, _ = candidates.shape
    slot_counts = network.slots_a_token * (source != PAD).sum(1)
    targets = as_columns(candidates.flatten(0, 1), slot_counts.repeat_interleave(count))
    states = network.predict(slots)
    real = real_slots(targets, slots.grid.width)[::count]
    normalizers = slot_normalizers(network, states, slots, real)
    logits = column_logits(network, slots.grid.pad(states).repeat_interleave(count, 0), targets)
    log_probs = column_log_probs(logits, normalizers.repeat_interleave(count, 0), targets)
    return log_likelihood(log_probs, targets).view(sources, count)


def column_logits(network: Aligned, states: Tensor, targets: Targets) -> Tensor:
    """Score only the targets' own columns. (B, T, D) -> (B, T, C), in fp32."""
    vectors = F.embedding(targets.tokens, network.decoder.output_projection.weight)
    return (states @ vectors.mT).float()


def slot_normalizers(network: Aligned, states: Tensor, slots: Slots, wanted: Tensor) -> Tensor:
    """Compute the log of the softmax's denominator at the wanted slots, and 0 elsewhere. (M, D), (B, T) -> (B, T)."""
    rows = slots.grid.pack(wanted).nonzero()[:, 0]
    normalizers = log_normalizers(states.index_select(0, rows), network.decoder.output_projection.weight)
    return slots.grid.select(rows).pad(normalizers)


def column_log_probs(logits: Tensor, normalizers: Tensor, targets: Targets) -> Tensor:
    """Turn the columns' logits into log-probabilities. (B, T, C), (B, T) -> (B, T, C)."""
    log_probs = (logits - normalizers[:, :, None]).clamp(min=IMPOSSIBLE)
    possible = targets.in_use[:, None] & real_slots(targets, logits.size(1))[:, :, None]
    return log_probs.masked_fill(~possible, IMPOSSIBLE)


@torch.no_grad()
def choose_hints(network: Aligned, slots: Slots, targets: Targets, batch: Batch) -> Hints:
    """Align each target by a first run without hints, and choose the slots to show."""
    options, real = network.config.options, real_slots(targets, slots.grid.width)
    glance = 0.0 if options.overlap else options.glance
    if not network.training or not (glance or options.refine):
        return Hints(torch.zeros_like(real).long(), torch.zeros_like(real), torch.zeros_like(targets.fits))

    noise = batch.noise(2 + slots.grid.width)
    refines, hidden_shares, slot_noise = noise[:, 0] < options.refine, noise[:, 1], noise[:, 2:]
    states = slots.grid.pad(network.predict(slots))
    logits = column_logits(network, states, targets).masked_fill(~targets.in_use[:, None], IMPOSSIBLE)
    alignment = likeliest_alignment(logits, targets)

    # Glancing: the more slots the first run gets wrong, the more are shown.
    wrong_shares = ((logits.argmax(2) != alignment) & real).sum(1) / targets.slot_counts
    shown = slot_noise < glance * wrong_shares[:, None]
    if refines.any():
        confidences = top_log_probs(network, states[refines]).masked_fill(~real[refines], 0)
        shown[refines] = ~least_confident(confidences, hidden_shares[refines])
    return Hints(alignment, shown & real, refines)


def top_log_probs(network: Aligned, states: Tensor) -> Tensor:
    """Find the log-probability of each slot's likeliest token. (B, T, D) -> (B, T)."""
    weight = network.decoder.output_projection.weight
    chunks = states.flatten(0, 1).split(chunk_rows(len(weight), states.device))
    return torch.cat([mixed_log_probs([chunk @ weight.T]).amax(1) for chunk in chunks]).view(states.shape[:2])


def least_confident(confidences: Tensor, shares: Tensor) -> Tensor:
    """Mark a share (B,) of each row's unsure slots, the least confident first, as a later pass hides them. (B, T)."""
    counts = ((confidences < UNSURE).sum(1) * shares).ceil().clamp(min=1)
    ranks = confidences.argsort(dim=1, stable=True).argsort(1)
    return ranks < counts[:, None]
