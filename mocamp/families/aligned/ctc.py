"""A text's likelihood over all its alignments (CTC), and its likeliest alignment.

Only the blank and the text's own words matter to either, so they are gathered first, as C = 1 + N columns. T counts
slots.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.symbols import BLANK, PAD, is_word

IMPOSSIBLE = -1e4  # a log-probability; minus infinity would turn the gradient into NaN


class Targets(NamedTuple):
    """Texts as columns. A word that comes again keeps the column of its first place, and the blank has column 0."""

    tokens: Tensor  # (B, C) each column's token
    in_use: Tensor  # (B, C) False for padding, and for the columns of words that came again
    labels: Tensor  # (B, N) each word's column
    lengths: Tensor  # (B,) in words
    slot_counts: Tensor  # (B,)
    fits: Tensor  # (B,) whether any alignment exists; a text without one is left empty here


def as_columns(texts: Tensor, slot_counts: Tensor) -> Targets:
    """Prepare padded texts (B, N) that are to be aligned with so many slots (B,)."""
    real = is_word(texts)
    doubles = (texts[:, 1:] == texts[:, :-1]) & real[:, 1:]
    fits = real.sum(1) + doubles.sum(1) <= slot_counts
    real = real & fits[:, None]
    tokens = F.pad(texts.masked_fill(~real, PAD), (1, 0), value=BLANK)
    first_places = (tokens[:, :, None] == tokens[:, None]).byte().argmax(2)
    in_use = (first_places == torch.arange(tokens.size(1), device=texts.device)) & (tokens != PAD)
    return Targets(tokens, in_use, first_places[:, 1:], real.sum(1), slot_counts, fits)


def real_slots(targets: Targets, width: int) -> Tensor:
    """Mark the slots that are not padding. -> (B, T)."""
    return torch.arange(width, device=targets.tokens.device) < targets.slot_counts[:, None]


def log_likelihood(log_probs: Tensor, targets: Targets) -> Tensor:
    """Add up the probabilities of each text's alignments. (B, T, C) -> (B,), as a logarithm."""
    # torch's gradient is right only for rows that sum to 1, so each row's own total is taken out and added again.
    row_totals = log_probs.logsumexp(2)
    normalized = (log_probs - row_totals[:, :, None]).transpose(0, 1)
    loss = F.ctc_loss(normalized, targets.labels, targets.slot_counts, targets.lengths, reduction="none")
    return row_totals.masked_fill(~real_slots(targets, log_probs.size(1)), 0).sum(1) - loss


def likeliest_alignment(scores: Tensor, targets: Targets) -> Tensor:
    """Find each text's alignment with the highest sum of scores (Viterbi). (B, T, C) -> each slot's column (B, T)."""
    # A path walks through the states blank, word 1, blank, word 2 and so on. It may stay, step, or skip a blank.
    columns = targets.labels.new_zeros(len(scores), 2 * targets.labels.size(1) + 1)
    columns[:, 1::2] = targets.labels
    may_skip_to = (columns != 0) & (columns != F.pad(columns, (2, 0))[:, :-2])
    skip_cost = torch.where(may_skip_to, 0.0, -torch.inf)
    gains = scores.gather(2, columns[:, None].expand(-1, scores.size(1), -1))
    real = real_slots(targets, scores.size(1))

    padded_best = scores.new_full((len(scores), 2 + columns.size(1)), -torch.inf)
    best, one_back, two_back = padded_best[:, 2:], padded_best[:, 1:-1], padded_best[:, :-2]
    best[:, 0] = 0
    moves = []
    for slot in range(scores.size(1)):
        totals, move = torch.stack([best, one_back, two_back + skip_cost]).max(0)
        best.copy_(torch.where(real[:, slot, None], totals + gains[:, slot], best))
        moves.append(move.masked_fill_(~real[:, slot, None], 0))

    last_blank = 2 * targets.lengths[:, None]
    ends_on_word = one_back.gather(1, last_blank) > best.gather(1, last_blank)
    state, path = last_blank - ends_on_word.long(), []
    for move in reversed(moves):
        path.append(state)
        state = (state - move.gather(1, state)).clamp(min=0)  # NaN scores, after an overflow, could walk off the start
    return columns.gather(1, torch.cat(path[::-1], 1))
