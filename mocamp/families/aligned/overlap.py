"""The expected overlap in bigrams between a model's output and a text (Shao and Feng 2022).

Unlike the likelihood, it rewards the right word pairs wherever they stand, much as BLEU does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.families.aligned.ctc import Targets, real_slots

NEGLIGIBLE = -30.0  # a log-probability; lower ones would cost a running sum its precision


def bigram_overlap(log_probs: Tensor, targets: Targets) -> Tensor:
    """Compute the F1 score of the expected bigram counts against each text's own. (B, T, C) -> (B,)."""
    probs = log_probs.exp().masked_fill(~real_slots(targets, log_probs.size(1))[:, :, None], 0)
    expected = expected_bigram_counts(probs, log_probs[:, :, 0], targets.labels)

    # A bigram that stands twice in the text shares its expected count between its two places.
    codes = targets.labels[:, :-1] * targets.tokens.size(1) + targets.labels[:, 1:]
    occurrences = (codes[:, :, None] == codes[:, None]).sum(2)
    real_bigrams = torch.arange(codes.size(1), device=codes.device) < targets.lengths[:, None] - 1
    matched = (expected / occurrences).clamp(max=1).masked_fill(~real_bigrams, 0).sum(1)

    output_bigrams = (expected_length(probs, targets.slot_counts) - 1).clamp(min=0)
    return 2 * matched / (output_bigrams + real_bigrams.sum(1)).clamp(min=1)


def expected_bigram_counts(probs: Tensor, blank_log_probs: Tensor, labels: Tensor) -> Tensor:
    """Count how often an output is expected to hold each bigram of a text. (B, T, C), (B, T), (B, N) -> (B, N - 1).

    A bigram arises wherever two slots hold its words with only blanks between them. Equal words need at least one.
    """
    word_probs = probs.gather(2, labels[:, None].expand(-1, probs.size(1), -1))
    firsts, seconds = word_probs[:, :, :-1], word_probs[:, :, 1:]

    blanks_through = blank_log_probs.clamp(min=NEGLIGIBLE).cumsum(1)
    blanks_before = F.pad(blanks_through, (1, 0))[:, :-1]
    slots = torch.arange(probs.size(1), device=probs.device)
    only_blanks = (blanks_before[:, None] - blanks_through[:, :, None]).masked_fill(slots[:, None] >= slots, -torch.inf)

    counts = (firsts * (only_blanks.exp() @ seconds)).sum(1)
    side_by_side = (firsts[:, :-1] * seconds[:, 1:]).sum(1)
    return torch.where(labels[:, :-1] == labels[:, 1:], counts - side_by_side, counts)


def expected_length(probs: Tensor, slot_counts: Tensor) -> Tensor:
    """Count the slots that are expected to hold a word, less those that repeat one of the text's. (B, T, C) -> (B,)."""
    words = slot_counts - probs[:, :, 0].sum(1)
    repeats = (probs[:, 1:, 1:] * probs[:, :-1, 1:]).sum((1, 2))
    return words - repeats
