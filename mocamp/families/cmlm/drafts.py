"""Fill the blanks of a draft.

The length beam chooses how long the output is, and each way to share the spare tokens among the blanks is a layout.
Mask-predict fills the blanks of every layout, and each length keeps the layout whose whole output scores highest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.candidates import Candidates, Request, padded
from mocamp.families.cmlm.canvas import Canvas
from mocamp.families.cmlm.masking import remask_counts
from mocamp.families.cmlm.network import MaskedModel
from mocamp.families.cmlm.scoring import candidate_scores
from mocamp.families.cmlm.search import exact_passes, length_beam, read_sources
from mocamp.families.hypothesis import Row
from mocamp.nn.attention import Source
from mocamp.symbols import PAD

MOST_LAYOUTS = 32  # of one length
MOST_TOKENS = 1024  # in all those layouts, so that a long output has fewer
HOLE = PAD  # marks a place to fill in a layout


def fill_blanks(
    networks: Sequence[MaskedModel],
    source: Tensor,
    parts: Sequence[Row],
    decoding: Decoding,
    request: Request,
    *,
    smallest_blank: int,
) -> Candidates:
    """Decode one source (1, S), with a blank of at least `smallest_blank` tokens between each two `parts`."""
    first, fixed, blanks = networks[0], sum(map(len, parts)), len(parts) - 1
    memories, length_log_probs = read_sources(networks, source, fold=False, packed=True)
    shortest = fixed + blanks * smallest_blank
    beam = length_beam(
        length_log_probs, source, replace(decoding, min_len=max(decoding.min_len, shortest)), first.habits
    )
    tried = beam.lengths[beam.possible].clamp(min=shortest).tolist() if blanks else [fixed]
    capped = dict(zip(tried, beam.capped[beam.possible].tolist(), strict=True)) if blanks else {fixed: False}

    layouts = [
        lay_out(parts, [smallest_blank + share for share in shares])
        for length in capped
        for shares in evenest_shares(length - shortest, blanks)[: max(MOST_TOKENS // max(length, 1), 1)]
    ]
    lengths = source.new_tensor([[len(layout) for layout in layouts]])
    canvas = Canvas(lengths, first.lead, None, first.max_words)
    history, predicted = _fill_holes(canvas, layouts, networks, memories, decoding.passes)

    # A blank's own confidences do not tell whether the draft's words fit where they stand, so all are scored.
    canvas.confidence.zero_()
    for plan in filter(None, exact_passes(canvas, decoding.passes)):
        canvas.run(plan, networks, memories, keep_words=True)
    confidences = canvas.unpack(canvas.confidence, 0)
    found = Candidates(
        tokens=canvas.unpack(canvas.tokens, PAD),
        log_probs=confidences,
        scores=candidate_scores(confidences, lengths, length_log_probs, first.config.options.length_score),
        capped=torch.tensor([[capped[len(layout)] for layout in layouts]], device=source.device),
        history=history if request.keep_history else None,
        predicted=predicted if request.keep_history else None,
    )
    best_of_each_length = [found.scores.where(lengths == length, -torch.inf).argmax(1) for length in capped]
    return found.picked(torch.stack(best_of_each_length, 1)).ranked()


def _fill_holes(
    canvas: Canvas,
    layouts: Sequence[Row],
    networks: Sequence[MaskedModel],
    memories: Sequence[Sequence[Source]],
    passes: int,
) -> tuple[Tensor, Tensor]:
    """Run mask-predict on the layouts' holes alone, and give the `history` and `predicted` of `Candidates`."""
    canvas.write(padded(layouts, canvas.device))
    every_word = canvas.is_word
    canvas.is_word = every_word & (canvas.tokens == HOLE)
    holes = torch.tensor([[layout.count(HOLE) for layout in layouts]])
    history, predicted = [], []
    for step in range(passes):
        plan = canvas.plan(remask_counts(holes, step, passes))
        rows = canvas.run(plan, networks, memories, keep_words=False) if plan else canvas.tokens[:0]
        history.append(canvas.unpack(canvas.tokens, PAD))
        predicted.append(canvas.unpack_marked(rows))
    canvas.is_word = every_word
    return torch.stack(history, 2), torch.stack(predicted, 2)


def lay_out(parts: Sequence[Row], sizes: Sequence[int]) -> Row:
    """Join a draft's parts, with this many holes in each blank."""
    layout = list(parts[0])
    for size, part in zip(sizes, parts[1:], strict=True):
        layout += [HOLE] * size + part
    return layout


def evenest_shares(total: int, blanks: int) -> list[list[int]]:
    """List the ways to share tokens among blanks. If there are too many, keep those whose largest share is smallest."""
    ways = (way for largest in range(total + 1) for way in _shares(total, blanks, largest, must_reach=True))
    return list(islice(ways, MOST_LAYOUTS)) if total else [[0] * blanks]


def _shares(total: int, blanks: int, largest: int, *, must_reach: bool) -> Iterator[list[int]]:
    """Yield the ways in which no share is above `largest`, and if it `must_reach`, one share is that large."""
    if total > blanks * largest or (must_reach and total < largest):
        return
    if not blanks:
        yield []
        return
    for share in range(min(total, largest) + 1):
        for rest in _shares(total - share, blanks - 1, largest, must_reach=must_reach and share < largest):
            yield [share, *rest]
