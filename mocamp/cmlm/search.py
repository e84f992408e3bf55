"""Mask-predict with a length beam."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from mocamp.cmlm.canvas import Canvas, Pass
from mocamp.cmlm.masking import remask_counts
from mocamp.cmlm.network import MaskedModel
from mocamp.cmlm.scoring import candidate_scores
from mocamp.decoding import Decoding
from mocamp.nn.candidates import Candidates, length_limits
from mocamp.nn.output import mixed_log_probs
from mocamp.symbols import PAD

FOLD_FROM = 8  # candidate passes that repay folding the source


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
    memories, length_logits = zip(*(network.read(source) for network in networks), strict=True)
    ceiling = min(network.max_words for network in networks)
    limits = length_limits(source, decoding, default=ceiling, ceiling=ceiling)
    length_log_probs = mixed_log_probs([logits[:, : ceiling + 1] for logits in length_logits])
    if reference is None:
        lengths, possible = likeliest_lengths(length_log_probs, decoding.lengths, decoding.min_len, limits)
        capped = lengths.maximum(length_log_probs.argmax(1, keepdim=True)) >= limits[:, None]
    else:
        lengths = ((reference != PAD).sum(1, keepdim=True) - 1).clamp(max=ceiling)
        possible = torch.ones_like(lengths, dtype=torch.bool)
        capped = torch.zeros_like(possible)

    # Not in fast mode, where a batch with a long source would round differently from one without.
    if lengths.size(1) * decoding.passes >= FOLD_FROM and not decoding.fast:
        memories = tuple(network.decoder.fold(memory) for network, memory in zip(networks, memories, strict=True))
    canvas = Canvas(lengths, networks[0].lead)
    if reference is not None and force_words:
        canvas.write(reference)
    weight = networks[0].config.length_score

    def scores() -> Tensor:
        found = candidate_scores(canvas.unpack(canvas.confidence, 0), lengths, length_log_probs, weight)
        return found.masked_fill(~possible, -torch.inf)

    history, predicted = [], []
    for plan in (
        fast_passes(canvas, decoding.passes, scores) if decoding.fast else exact_passes(canvas, decoding.passes)
    ):
        rows = canvas.run(plan, networks, memories, keep_words=force_words) if plan else canvas.tokens[:0]
        if keep_history:
            history.append(canvas.unpack(canvas.tokens, PAD))
            predicted.append(canvas.unpack(torch.zeros_like(canvas.is_word).index_fill_(0, rows, True), False))

    return Candidates(
        tokens=canvas.unpack(canvas.tokens, PAD),
        log_probs=canvas.unpack(canvas.confidence, 0),
        scores=scores(),
        capped=capped,
        history=torch.stack(history, 2) if keep_history else None,
        predicted=torch.stack(predicted, 2) if keep_history else None,
    ).ranked()


def exact_passes(canvas: Canvas, passes: int) -> list[Pass | None]:
    """The paper's schedule, all of it planned before the first pass."""
    return [canvas.plan(remask_counts(canvas.lengths, step, passes)) for step in range(passes)]


def fast_passes(canvas: Canvas, passes: int, scores: Callable[[], Tensor]) -> Iterator[Pass | None]:
    """The same, but only the lengths that score best after the first pass go on: three in five, rounded up."""
    yield canvas.plan(canvas.lengths)
    ranks = scores().argsort(dim=1, descending=True, stable=True).argsort(dim=1).cpu()
    lengths = canvas.lengths * (5 * ranks < 3 * ranks.size(1))
    yield from [canvas.plan(remask_counts(lengths, step, passes)) for step in range(1, passes)]


def likeliest_lengths(log_probs: Tensor, count: int, least: int, limits: Tensor) -> tuple[Tensor, Tensor]:
    """The length beam. (B, lengths), (B,) -> the lengths (B, L), and whether the limits allow each (B, L)."""
    options = torch.arange(log_probs.size(1), device=log_probs.device)
    allowed = (options >= limits.clamp(max=max(least, 1))[:, None]) & (options <= limits[:, None])
    lengths = log_probs.masked_fill(~allowed, -torch.inf).topk(min(count, len(options) - 1)).indices
    possible = allowed.gather(1, lengths)
    return lengths.masked_fill(~possible, 1), possible
