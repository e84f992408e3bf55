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
from mocamp.symbols import BLANK, FIRST_WORD, PAD


class Losses(NamedTuple):
    """Each is (B,), and 0 for a target that does not fit its slots."""

    total: Tensor
    nll: Tensor | None  # given the slots that were shown; None while training on overlap
    tokens: Tensor  # counting EOS


class Head(NamedTuple):
    """The two sides of the output layer. Each is cast to fp32 once, so that its gradients are added up in fp32."""

    states: Tensor  # (M, D)
    weight: Tensor  # (V, D)
    precision: torch.dtype  # the network's own


def predict_head(network: Aligned, slots: Slots, shown: Tensor | None = None) -> Head:
    """Run the decoder up to its output layer."""
    weight = network.decoder.output_projection.weight
    return Head(network.predict(slots, shown).float(), weight.float(), weight.dtype)


def target_losses(network: Aligned, slots: Slots, batch: Batch) -> Losses:
    """Compute each target's loss. Outside training, nothing is shown."""
    targets = as_columns(batch.target, network.slots_a_token * (batch.source != PAD).sum(1))
    shown = choose_hints(network, slots, targets, batch)
    head = predict_head(network, slots, slots.grid.pack(shown))

    predicted = real_slots(targets, slots.grid.width) & (shown == HIDDEN)
    normalizers, states = slot_normalizers(head, slots, predicted), slots.grid.pad(head.states)
    log_probs = column_log_probs(column_logits(states, head.weight, targets), normalizers, targets)
    is_shown_token = (shown[:, :, None] == targets.tokens[:, None]) & targets.in_use[:, None]
    certain = torch.where(is_shown_token, 0.0, IMPOSSIBLE)
    log_probs = torch.where(predicted[:, :, None], log_probs, certain)

    tokens = (targets.lengths + 1).masked_fill(~targets.fits, 0)
    if network.training and network.config.options.overlap:
        with torch.autocast(log_probs.device.type, enabled=False):
            total = tokens * (1 - bigram_overlap(log_probs, targets))
        return Losses(total.masked_fill(~targets.fits, 0), None, tokens)
    nll = -log_likelihood(log_probs, targets)
    mean_logits = states @ head.weight.mean(0)
    mean_log_probs = (mean_logits - normalizers).masked_fill(~predicted, 0)
    total = (1 - batch.smoothing) * nll - batch.smoothing * mean_log_probs.sum(1)
    return Losses(total.masked_fill(~targets.fits, 0), nll.masked_fill(~targets.fits, 0), tokens)


def candidate_log_likelihoods(network: Aligned, slots: Slots, source: Tensor, candidates: Tensor) -> Tensor:
    """Score K texts for each source by one pass that is shown nothing. (B, S), (B, K, N) -> (B, K)."""
    sources, count, _ = candidates.shape
    slot_counts = network.slots_a_token * (source != PAD).sum(1)
    targets = as_columns(candidates.flatten(0, 1), slot_counts.repeat_interleave(count))
    head = predict_head(network, slots)
    real = real_slots(targets, slots.grid.width)[::count]
    normalizers = slot_normalizers(head, slots, real)
    logits = column_logits(slots.grid.pad(head.states).repeat_interleave(count, 0), head.weight, targets)
    log_probs = column_log_probs(logits, normalizers.repeat_interleave(count, 0), targets)
    return log_likelihood(log_probs, targets).view(sources, count)


def column_logits(states: Tensor, weight: Tensor, targets: Targets) -> Tensor:
    """Score only the targets' own columns. (B, T, D), (V, D) -> (B, T, C), in fp32."""
    with torch.autocast(states.device.type, enabled=False):
        return states.float() @ F.embedding(targets.tokens, weight).float().mT


def slot_normalizers(head: Head, slots: Slots, wanted: Tensor) -> Tensor:
    """Compute the log of the softmax's denominator at the wanted slots, and 0 elsewhere. (B, T) -> (B, T)."""
    rows = slots.grid.pack(wanted).nonzero()[:, 0]
    normalizers = log_normalizers(head.states.index_select(0, rows), head.weight, head.precision)
    return slots.grid.select(rows).pad(normalizers)


def column_log_probs(logits: Tensor, normalizers: Tensor, targets: Targets) -> Tensor:
    """Turn the columns' logits into log-probabilities. (B, T, C), (B, T) -> (B, T, C)."""
    log_probs = (logits - normalizers[:, :, None]).clamp(min=IMPOSSIBLE)
    possible = targets.in_use[:, None] & real_slots(targets, logits.size(1))[:, :, None]
    return log_probs.masked_fill(~possible, IMPOSSIBLE)


@torch.no_grad()
def choose_hints(network: Aligned, slots: Slots, targets: Targets, batch: Batch) -> Tensor:
    """Choose the tokens to show, by a first run that is shown nothing. -> (B, T), with `HIDDEN` in the other slots."""
    options, real = network.config.options, real_slots(targets, slots.grid.width)
    tokens, shown = torch.full_like(real, HIDDEN, dtype=torch.long), torch.zeros_like(real)
    if not network.training or not (options.refine or (options.glance and not options.overlap)):
        return tokens

    noise = batch.noise(2 + slots.grid.width)
    refines, hidden_shares, slot_noise = noise[:, 0] < options.refine, noise[:, 1], noise[:, 2:]
    states = slots.grid.pad(network.predict(slots))
    if not options.overlap:
        # Glancing: the more slots the first run gets wrong, the more of the target's likeliest alignment is shown.
        weight = network.decoder.output_projection.weight
        logits = column_logits(states, weight, targets).masked_fill(~targets.in_use[:, None], IMPOSSIBLE)
        alignment = likeliest_alignment(logits, targets)
        wrong_shares = ((logits.argmax(2) != alignment) & real).sum(1) / targets.slot_counts
        tokens, shown = targets.tokens.gather(1, alignment), slot_noise < options.glance * wrong_shares[:, None]
    if refines.any():
        guesses, confidences = first_guesses(network, states[refines])
        shown[refines] = ~least_confident(confidences.masked_fill(~real[refines], 0), hidden_shares[refines])
        if options.overlap:  # it can score any output, so a later pass learns from the very guesses that it will see
            tokens[refines] = guesses
    return tokens.masked_fill(~(shown & real), HIDDEN)


def first_guesses(network: Aligned, states: Tensor) -> tuple[Tensor, Tensor]:
    """Find each slot's best token under the blank penalty, and its log-probability. (B, T, D) -> (B, T), (B, T)."""
    weight, guesses, confidences = network.decoder.output_projection.weight, [], []
    for chunk in states.flatten(0, 1).split(chunk_rows(len(weight), states.device)):
        log_probs = mixed_log_probs([chunk @ weight.T])
        word_log_probs, words = log_probs[:, FIRST_WORD:].max(1)
        is_blank = log_probs[:, BLANK] - network.blank_penalty.value >= word_log_probs
        guesses.append(torch.where(is_blank, BLANK, FIRST_WORD + words))
        confidences.append(torch.where(is_blank, log_probs[:, BLANK], word_log_probs))
    return torch.cat(guesses).view(states.shape[:2]), torch.cat(confidences).view(states.shape[:2])


def least_confident(confidences: Tensor, shares: Tensor) -> Tensor:
    """Mark a share (B,) of each row's unsure slots, the least confident first, as a later pass hides them. (B, T)."""
    counts = ((confidences < UNSURE).sum(1) * shares).ceil().clamp(min=1)
    ranks = confidences.argsort(dim=1, stable=True).argsort(1)
    return ranks < counts[:, None]
