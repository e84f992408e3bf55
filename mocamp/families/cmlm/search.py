"""Mask-predict with a length beam."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.cmlm.canvas import Canvas, Pass
from mocamp.families.cmlm.fast import fast_passes, without_stutters
from mocamp.families.cmlm.masking import remask_counts
from mocamp.families.cmlm.network import MaskedModel
from mocamp.families.cmlm.scoring import candidate_scores
from mocamp.nn.attention import Source
from mocamp.nn.candidates import Candidates, length_limits
from mocamp.nn.graphs import call, rounded_up
from mocamp.nn.output import mixed_log_probs
from mocamp.symbols import PAD

FOLD_FROM = 8  # candidate passes that repay folding the source
GRAPH_SOURCES, GRAPH_ROWS = 16, 4096  # a larger batch keeps a GPU busy without graphs


@torch.no_grad()
def mask_predict(
    networks: Sequence[MaskedModel],
    source: Tensor,
    decoding: Decoding,
    *,
    reference: Tensor | None = None,
    force_words: bool = False,
    keep_history: bool = False,
) -> Candidates:
    """Decode padded sources (B, S) with an ensemble.

    Given padded references (B, N), decode at their lengths alone; with `force_words`, also fill in their words,
    which scores them as the search would.
    """
    small = len(source) <= GRAPH_SOURCES and source.numel() * decoding.lengths <= GRAPH_ROWS
    graphs = networks[0].graphs if small and not torch.is_autocast_enabled() else None
    if graphs is not None:  # either kind of CMLM adds one token
        source = F.pad(source, (0, rounded_up(source.size(1) + 1, 16) - 1 - source.size(1)), value=PAD)
    # Not in fast mode, where a batch with a long source would round differently from one without.
    fold = not decoding.fast and (decoding.lengths if reference is None else 1) * decoding.passes >= FOLD_FROM
    memories, length_log_probs = call(graphs, read_sources, networks, source, fold, graphs is None)
    ceiling = length_log_probs.size(1) - 1
    limits = length_limits(source, decoding, default=ceiling, ceiling=ceiling)
    if reference is None:
        lengths, possible = likeliest_lengths(length_log_probs, decoding.lengths, decoding.min_len, limits)
        capped = lengths.maximum(length_log_probs.argmax(1, keepdim=True)) >= limits[:, None]
    else:
        lengths = ((reference != PAD).sum(1, keepdim=True) - 1).clamp(max=ceiling)
        possible = torch.ones_like(lengths, dtype=torch.bool)
        capped = torch.zeros_like(possible)

    lead = networks[0].lead
    canvas = Canvas(lengths, lead, None if graphs is None else lead + ceiling + 1)
    if reference is not None and force_words:
        canvas.write(reference)
    weight = networks[0].config.length_score

    def scores() -> Tensor:
        each = candidate_scores(canvas.unpack(canvas.confidence, 0), lengths, length_log_probs, weight)
        return each.masked_fill(~possible, -torch.inf)

    history, predicted = [], []
    for plan in (
        fast_passes(canvas, decoding.passes, scores) if decoding.fast else exact_passes(canvas, decoding.passes)
    ):
        rows = canvas.run(plan, networks, memories, keep_words=force_words) if plan else canvas.tokens[:0]
        if keep_history:
            history.append(canvas.unpack(canvas.tokens, PAD))
            predicted.append(canvas.unpack(torch.zeros_like(canvas.is_word).index_fill_(0, rows, True), False))

    found = Candidates(
        tokens=canvas.unpack(canvas.tokens, PAD),
        log_probs=canvas.unpack(canvas.confidence, 0),
        scores=scores(),
        capped=capped,
        history=torch.stack(history, 2) if keep_history else None,
        predicted=torch.stack(predicted, 2) if keep_history else None,
    ).ranked()
    return without_stutters(found, source) if decoding.fast and reference is None else found


def read_sources(
    networks: Sequence[MaskedModel], source: Tensor, fold: bool, packed: bool
) -> tuple[Sequence[Sequence[Source]], Tensor]:
    """(B, S) -> what each network's decoder attends to, and the log-probability of each length (B, lengths)."""
    read, ceiling = [network.read(source, packed=packed) for network in networks], min(n.max_words for n in networks)
    memories = [n.decoder.fold(memory) if fold else memory for n, (memory, _) in zip(networks, read, strict=True)]
    return memories, mixed_log_probs([logits[:, : ceiling + 1] for _, logits in read])


def exact_passes(canvas: Canvas, passes: int) -> list[Pass | None]:
    """The paper's schedule, all of it planned before the first pass."""
    return [canvas.plan(remask_counts(canvas.lengths, step, passes)) for step in range(passes)]


def likeliest_lengths(log_probs: Tensor, count: int, least: int, limits: Tensor) -> tuple[Tensor, Tensor]:
    """The length beam. (B, lengths), (B,) -> the lengths (B, L), and whether the limits allow each (B, L)."""
    options = torch.arange(log_probs.size(1), device=log_probs.device)
    allowed = (options >= limits.clamp(max=max(least, 1))[:, None]) & (options <= limits[:, None])
    lengths = log_probs.masked_fill(~allowed, -torch.inf).topk(min(count, len(options) - 1)).indices
    possible = allowed.gather(1, lengths)
    return lengths.masked_fill(~possible, 1), possible
