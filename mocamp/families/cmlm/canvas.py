"""The candidates of a search, packed into rows, and one pass over them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mocamp.families.cmlm.network import MaskedModel
from mocamp.nn.attention import Source
from mocamp.nn.graphs import call, rounded_up
from mocamp.nn.grid import Grid
from mocamp.nn.output import chunk_rows, mixed_log_probs, top_k
from mocamp.symbols import BOS, EOS, PAD


class Layout(NamedTuple):
    """The rows of the candidates that take part in a pass."""

    rows: Tensor  # (M',) where they are on the canvas
    positions: Tensor  # (M',)
    starts: Tensor  # (B * L,) each candidate's first row among these
    grid: Grid
    by_source: Grid


class Pass(NamedTuple):
    """Everything about a pass that follows from its mask counts, and so is known before the model runs."""

    layout: Layout
    counts: Tensor  # (B * L,)
    size: int  # P, the rows to predict: the sum of the counts, or a round number above it


class Canvas:
    """The tokens and log-confidences of all candidates, in M rows.

    The lengths reach the host once, here. They fix every later shape, so no pass waits for the device. Given `room`,
    the model's longest target, all candidates are padded alike, which leaves few enough shapes for CUDA graphs.
    """

    def __init__(self, lengths: Tensor, lead: int, room: int | None = None) -> None:
        self.device, self.lead, self.lengths = lengths.device, lead, lengths.cpu()
        self.sizes, self.packed = self.lengths + lead + 1, room is None
        self.whole = self._latest = self._packed(self.sizes) if room is None else self._padded(room)
        self._taking_part = self.sizes > 0
        owners, positions = self.whole.grid.places(self.device)
        ends = lead + lengths.flatten()[owners]
        self.is_word = (positions >= lead) & (positions < ends)
        self.tokens = torch.where(positions < lead, BOS, EOS).masked_fill_(positions > ends, PAD)
        self.confidence = torch.zeros(len(owners), device=self.device)

    def _packed(self, sizes: Tensor) -> Layout:
        """For the candidates whose size (B, L) is not zero."""
        flat, everyone = sizes.flatten(), self.sizes.flatten()
        grid = Grid.of(flat[flat > 0], self.device)
        owners, positions = grid.places(self.device)
        firsts = (everyone.cumsum(0) - everyone)[flat > 0].to(self.device)
        starts = (flat.cumsum(0) - flat).to(self.device)
        return Layout(firsts[owners] + positions, positions, starts, grid, Grid.of(sizes.sum(1), self.device))

    def _padded(self, room: int) -> Layout:
        (sources, count), width = self.sizes.shape, min(rounded_up(int(self.sizes.max()), 8), room)
        grid = Grid.over((torch.arange(width) < self.sizes.view(-1, 1)).to(self.device), packed=False)
        rows = torch.arange(sources * count * width, device=self.device)
        return Layout(rows, rows % width, rows[::width], grid, Grid(sources, count * width))

    def plan(self, counts: Tensor) -> Pass | None:
        """The pass that masks `counts` (B, L) words, if any. Packed, it leaves out candidates with none to mask."""
        if not (size := int(counts.sum())):
            return None
        if self.packed and not torch.equal(counts > 0, self._taking_part):
            self._taking_part, self._latest = counts > 0, self._packed(self.sizes * (counts > 0))
        return Pass(self._latest, counts.flatten().to(self.device), size if self.packed else rounded_up(size, 64))

    def run(
        self, plan: Pass, networks: Sequence[MaskedModel], memories: Sequence[Sequence[Source]], *, keep_words: bool
    ) -> Tensor:
        """Returns the rows that were predicted."""
        state = (self.tokens, self.confidence, self.is_word, self.whole.grid)
        graphs = None if self.packed else networks[0].graphs
        self.tokens, self.confidence, rows = call(graphs, predict_again, networks, memories, plan, *state, keep_words)
        return rows

    def write(self, words: Tensor) -> None:
        """Put in the words of references (B * L, N), padded on the right."""
        owners, positions = self.whole.grid.places(self.device)
        self.tokens = words[owners, (positions - self.lead).clamp(0, words.size(1) - 1)].where(
            self.is_word, self.tokens
        )

    def unpack(self, rows: Tensor, padding: float) -> Tensor:
        """(M,) -> (B, L, N), without the leading BOS."""
        return self.whole.grid.pad(rows, padding)[:, self.lead :].unflatten(0, self.lengths.shape).clone()


def predict_again(
    networks: Sequence[MaskedModel],
    memories: Sequence[Sequence[Source]],
    plan: Pass,
    tokens: Tensor,
    confidence: Tensor,
    is_word: Tensor,
    whole: Grid,
    keep_words: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each of the least confident words gives way to the likeliest, whose probability becomes its confidence.

    Of equally confident words, the earlier is masked first. (M,), (M,), (M,) -> the first two, and their new rows (P,).
    """
    layout, counts, ends = plan.layout, plan.counts, plan.counts.cumsum(0)
    turns = torch.arange(plan.size, device=tokens.device).minimum(ends[-1] - 1)  # any surplus repeats the last word
    candidates = torch.searchsorted(ends, turns, right=True)
    order = whole.pad(confidence.nan_to_num().where(is_word, 1), 1).argsort(dim=1, stable=True)
    masked = layout.starts[candidates] + order[candidates, turns - (ends - counts)[candidates]]
    inputs, predicted = tokens[layout.rows], layout.rows[masked]
    size = chunk_rows(networks[0].config.decoder.vocabulary, tokens.device)
    states = [
        network.predict(inputs, masked, layout.positions, layout.grid, layout.by_source, memory).split(size)
        for network, memory in zip(networks, memories, strict=True)
    ]
    for rows, *chunks in zip(predicted.split(size), *states, strict=True):
        log_probs = mixed_log_probs(
            [network.decoder.output_projection(chunk) for network, chunk in zip(networks, chunks, strict=True)]
        )
        if keep_words:
            confidence[rows] = log_probs.gather(1, tokens[rows, None])[:, 0]
        else:
            best, words = top_k(log_probs[:, EOS + 1 :], 1)  # never BOS, padding or EOS
            confidence[rows], tokens[rows] = best[:, 0], words[:, 0] + EOS + 1
    return tokens, confidence, predicted
