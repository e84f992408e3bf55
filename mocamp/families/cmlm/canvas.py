"""The candidates of a search, packed into rows, and one pass over them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mocamp.families.cmlm.masking import least_confident
from mocamp.families.cmlm.network import MaskedModel
from mocamp.nn.attention import Source
from mocamp.nn.graphs import Graphs, call, rounded_up
from mocamp.nn.grid import Grid
from mocamp.nn.output import chunk_rows, mixed_log_probs, top_k
from mocamp.symbols import BOS, EOS, FIRST_WORD, PAD


class Layout(NamedTuple):
    """The rows of the candidates that take part in a pass."""

    rows: Tensor  # (M',) where they are on the canvas
    positions: Tensor  # (M',)
    starts: Tensor  # (B * L,) each candidate's first row among these
    grid: Grid
    by_source: Grid


class Plan(NamedTuple):
    """Everything about a pass that follows from its mask counts, and so is known before the model runs."""

    layout: Layout
    counts: Tensor  # (B * L,)
    size: int  # P, the rows to predict: the sum of the counts, or a round number above it


class Canvas:
    """The tokens and log-confidences of all candidates, in M rows.

    The lengths reach the host once, here. They fix every later shape, so no pass waits for the device. For CUDA
    `graphs`, all candidates are padded alike, up to the model's `longest` length, which leaves few shapes to record.
    """

    def __init__(self, lengths: Tensor, lead: int, graphs: Graphs | None, longest: int) -> None:
        self.graphs = graphs
        self.device, self.lead, self.lengths = lengths.device, lead, lengths.cpu()
        self.sizes, self.packed = self.lengths + lead + 1, graphs is None
        self.whole = self._latest = self._packed(self.sizes) if self.packed else self._padded(lead + longest + 1)
        self._taking_part = self.sizes > 0
        owners, positions = self.whole.grid.places(self.device)
        ends = lead + lengths.flatten()[owners]
        self.is_word = (positions >= lead) & (positions < ends)
        self.tokens = torch.where(positions < lead, BOS, EOS).masked_fill_(positions > ends, PAD)
        self.confidence = torch.zeros(len(owners), device=self.device)

    def _packed(self, sizes: Tensor) -> Layout:
        """Lay out the candidates whose size (B, L) is not zero."""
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

    def plan(self, counts: Tensor) -> Plan | None:
        """Plan the pass that masks `counts` (B, L) words, if any. Packed, it leaves out candidates with none."""
        if not (size := int(counts.sum())):
            return None
        if self.packed and not torch.equal(counts > 0, self._taking_part):
            self._taking_part, self._latest = counts > 0, self._packed(self.sizes * (counts > 0))
        return Plan(self._latest, counts.flatten().to(self.device), size if self.packed else rounded_up(size, 64))

    def run(
        self, plan: Plan, networks: Sequence[MaskedModel], memories: Sequence[Sequence[Source]], *, keep_words: bool
    ) -> Tensor:
        """Run a planned pass, and return the rows that it predicted."""
        state = (self.tokens, self.confidence, self.is_word, self.whole.grid)
        self.tokens, self.confidence, rows = call(
            self.graphs, predict_again, networks, memories, plan, *state, keep_words
        )
        return rows

    def write(self, words: Tensor) -> None:
        """Put in the words of references (B * L, N), padded on the right."""
        owners, positions = self.whole.grid.places(self.device)
        self.tokens = words[owners, (positions - self.lead).clamp(0, words.size(1) - 1)].where(
            self.is_word, self.tokens
        )

    def unpack(self, rows: Tensor, padding: float) -> Tensor:
        """Arrange rows (M,) by candidate, as (B, L, N), without the leading BOS."""
        return self.whole.grid.pad(rows, padding)[:, self.lead :].unflatten(0, self.lengths.shape).clone()

    def unpack_marked(self, rows: Tensor) -> Tensor:
        """Mark these rows (P,) among the candidates' places. -> (B, L, N)."""
        return self.unpack(torch.zeros_like(self.is_word).index_fill_(0, rows, True), False)


def predict_again(
    networks: Sequence[MaskedModel],
    memories: Sequence[Sequence[Source]],
    plan: Plan,
    tokens: Tensor,
    confidence: Tensor,
    is_word: Tensor,
    whole: Grid,
    keep_words: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run one pass: mask the least confident words, and fill each with the likeliest word and its confidence.

    It returns the canvas's tokens (M,) and confidences (M,), and the rows that it predicted (P,).
    """
    layout = plan.layout
    above_any_word = 1  # a log-confidence is at most 0
    by_candidate = whole.pad(confidence.nan_to_num().where(is_word, above_any_word), above_any_word)
    candidates, positions = least_confident(by_candidate, plan.counts, plan.size)
    masked = layout.starts[candidates] + positions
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
            best, words = top_k(log_probs[:, FIRST_WORD:], 1)
            confidence[rows], tokens[rows] = best[:, 0], words[:, 0] + FIRST_WORD
    return tokens, confidence, predicted
