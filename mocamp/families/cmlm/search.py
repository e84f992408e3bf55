"""Mask-predict with a length beam."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.candidates import BEST_ONLY, Candidates, Request, length_limit
from mocamp.families.cmlm.canvas import Canvas, Plan
from mocamp.families.cmlm.fast import FastSchedule, without_stutters
from mocamp.families.cmlm.habits import Habits
from mocamp.families.cmlm.masking import remask_counts
from mocamp.families.cmlm.network import MaskedModel
from mocamp.families.cmlm.scoring import candidate_scores
from mocamp.nn.attention import Source
from mocamp.nn.graphs import call, rounded_up
from mocamp.nn.output import mixed_log_probs
from mocamp.symbols import PAD

FOLD_FROM = 8  # candidate passes that repay folding the source


@torch.no_grad()
def mask_predict(
    networks: Sequence[MaskedModel], source: Tensor, decoding: Decoding, request: Request = BEST_ONLY
) -> Candidates:
    """Decode padded sources (B, S) with an ensemble."""
    first, reference = networks[0], request.reference
    graphs = first.graphs_for(source, decoding.lengths)
    if graphs is not None:  # each kind of CMLM adds one token
        source = F.pad(source, (0, rounded_up(source.size(1) + 1, 16) - 1 - source.size(1)), value=PAD)
    # Not in fast mode, where a batch with a long source would round differently from one without.
    fold = not decoding.fast and (decoding.lengths if reference is None else 1) * decoding.passes >= FOLD_FROM
    memories, length_log_probs = call(graphs, read_sources, networks, source, fold, graphs is None)

    ceiling = length_log_probs.size(1) - 1
    if reference is None:
        beam = length_beam(length_log_probs, source, decoding, first.habits)
    else:
        beam = reference_lengths(reference, ceiling)
    canvas = Canvas(beam.lengths, first.lead, graphs, ceiling)
    if reference is not None and request.force_words:
        canvas.write(reference)

    def score(confidences: Tensor) -> Tensor:
        scores = candidate_scores(confidences, beam.lengths, length_log_probs, first.config.options.length_score)
        return scores.masked_fill(~beam.possible, -torch.inf)

    fast = FastSchedule(canvas, decoding.passes, request.nbest, score) if decoding.fast else None
    history, predicted = [], []
    for plan in fast or exact_passes(canvas, decoding.passes):
        rows = canvas.run(plan, networks, memories, keep_words=request.force_words) if plan else canvas.tokens[:0]
        if request.keep_history:
            history.append(canvas.unpack(canvas.tokens, PAD))
            predicted.append(canvas.unpack_marked(rows))

    confidences = canvas.unpack(canvas.confidence, 0)
    scores = score(confidences)
    if fast is not None:
        scores = scores.masked_fill(fast.unfinished.to(scores.device), -torch.inf)
    found = Candidates(
        tokens=canvas.unpack(canvas.tokens, PAD),
        log_probs=confidences,
        scores=scores,
        capped=beam.capped,
        history=torch.stack(history, 2) if request.keep_history else None,
        predicted=torch.stack(predicted, 2) if request.keep_history else None,
    ).ranked()
    if decoding.fast and reference is None:
        return without_stutters(found, source, first.habits.never_doubles)
    return found


def read_sources(
    networks: Sequence[MaskedModel], source: Tensor, fold: bool, packed: bool
) -> tuple[Sequence[Sequence[Source]], Tensor]:
    """Encode (B, S) into what each network's decoder attends to, and each length's log-probability (B, lengths)."""
    read, ceiling = [network.read(source, packed=packed) for network in networks], min(n.max_words for n in networks)
    memories = [n.decoder.fold(memory) if fold else memory for n, (memory, _) in zip(networks, read, strict=True)]
    return memories, mixed_log_probs([logits[:, : ceiling + 1] for _, logits in read])


def exact_passes(canvas: Canvas, passes: int) -> list[Plan | None]:
    """Plan the paper's schedule, all of it before the first pass."""
    return [canvas.plan(remask_counts(canvas.lengths, step, passes)) for step in range(passes)]


class LengthBeam(NamedTuple):
    """The lengths to decode. Each is (B, L)."""

    lengths: Tensor
    possible: Tensor  # False where the limits allow fewer than L lengths
    capped: Tensor  # whether the model wanted at least as many words as the limit allows


def length_beam(log_probs: Tensor, source: Tensor, decoding: Decoding, habits: Habits) -> LengthBeam:
    """Choose the likeliest lengths that the settings allow and the training data makes plausible. (B, lengths)."""
    ceiling = log_probs.size(1) - 1
    sizes = (source != PAD).sum(1)
    limits = sizes.new_tensor(
        [length_limit(size, decoding, default=ceiling, ceiling=ceiling) for size in sizes.tolist()]
    )
    shortest = limits.clamp(max=max(decoding.min_len, 1))
    plausible = habits.plausible_lengths(sizes, ceiling)
    longest = limits.minimum(plausible.maximum(shortest + decoding.lengths - 1))

    options = torch.arange(ceiling + 1, device=log_probs.device)
    allowed = (options >= shortest[:, None]) & (options <= longest[:, None])
    lengths = log_probs.masked_fill(~allowed, -torch.inf).topk(min(decoding.lengths, ceiling)).indices
    possible = allowed.gather(1, lengths)
    lengths = lengths.masked_fill(~possible, 1)
    capped = lengths.maximum(log_probs.argmax(1, keepdim=True)) >= limits[:, None]
    return LengthBeam(lengths, possible, capped)


def reference_lengths(reference: Tensor, ceiling: int) -> LengthBeam:
    """Take each padded reference's (B, N) own length as the only one."""
    lengths = ((reference != PAD).sum(1, keepdim=True) - 1).clamp(max=ceiling)
    possible = torch.ones_like(lengths, dtype=torch.bool)
    return LengthBeam(lengths, possible, capped=~possible)
