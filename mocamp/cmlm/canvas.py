"""The candidates of a search, packed into rows, and one pass over them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mocamp.cmlm.network import MaskedModel
from mocamp.nn.attention import Source
from mocamp.nn.grid import Grid
from mocamp.nn.output import chunk_rows, mixed_log_probs, top_k
from mocamp.symbols import BOS, EOS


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
    candidates: Tensor  # (P,) the candidate of each position that it masks
    ranks: Tensor  # (P,) and that position's rank in confidence, lowest first


class Canvas:
    """The tokens and log-confidences of all candidates, in M rows.

    The lengths reach the host once, here. They fix every later shape, so no pass waits for the device.
    """

    def __init__(self, lengths: Tensor, lead: int) -> None:
        self.device, self.lead, self.lengths = lengths.device, lead, lengths.cpu()
        self.sizes = self.lengths + lead + 1
        self.whole = self._latest = self._layout(self.sizes)
        self._taking_part = self.sizes > 0
        owners, positions = self.whole.grid.places(self.device)
        self.is_word = (positions >= lead) & (positions < lead + lengths.flatten()[owners])
        self.tokens = torch.where(positions < lead, BOS, EOS)
        self.confidence = torch.zeros(len(owners), device=self.device)

    def _layout(self, sizes: Tensor) -> Layout:
        """For the candidates whose size (B, L) is not zero."""
        flat, everyone = sizes.flatten(), self.sizes.flatten()
        grid = Grid.of(flat[flat > 0], self.device)
        owners, positions = grid.places(self.device)
        firsts = (everyone.cumsum(0) - everyone)[flat > 0].to(self.device)
        starts = (flat.cumsum(0) - flat).to(self.device)
        return Layout(firsts[owners] + positions, positions, starts, grid, Grid.of(sizes.sum(1), self.device))

    def plan(self, counts: Tensor) -> Pass | None:
        """The pass that masks `counts` (B, L) words, if any. Candidates with none to mask stay out of it."""
        if not counts.any():
            return None
        if not torch.equal(counts > 0, self._taking_part):
            self._taking_part, self._latest = counts > 0, self._layout(self.sizes * (counts > 0))
        return Pass(self._latest, *Grid.of(counts.flatten(), self.device).places(self.device))

    def run(
        self, plan: Pass, networks: Sequence[MaskedModel], memories: Sequence[Sequence[Source]], *, keep_words: bool
    ) -> Tensor:
        """Each of the least confident words gives way to the likeliest, whose probability becomes its confidence.

        Of equally confident words, the earlier is masked first. Returns the rows that were predicted.
        """
        layout, candidates, ranks = plan
        confidence = self.whole.grid.pad(self.confidence.nan_to_num().masked_fill(~self.is_word, 1), 1)
        masked = layout.starts[candidates] + confidence.argsort(dim=1, stable=True)[candidates, ranks]
        tokens, predicted = self.tokens[layout.rows], layout.rows[masked]
        size = chunk_rows(networks[0].config.decoder.vocabulary, self.device)
        states = [
            network.predict(tokens, masked, layout.positions, layout.grid, layout.by_source, memory).split(size)
            for network, memory in zip(networks, memories, strict=True)
        ]
        for rows, *chunks in zip(predicted.split(size), *states, strict=True):
            log_probs = mixed_log_probs(
                [network.decoder.output_projection(chunk) for network, chunk in zip(networks, chunks, strict=True)]
            )
            if keep_words:
                self.confidence[rows] = log_probs.gather(1, self.tokens[rows, None])[:, 0]
            else:
                best, words = top_k(log_probs[:, EOS + 1 :], 1)  # never BOS, padding or EOS
                self.confidence[rows], self.tokens[rows] = best[:, 0], words[:, 0] + EOS + 1
        return predicted

    def write(self, words: Tensor) -> None:
        """Put in the words of references (B * L, N), padded on the right."""
        owners, positions = self.whole.grid.places(self.device)
        self.tokens = words[owners, (positions - self.lead).clamp(min=0)].where(self.is_word, self.tokens)

    def unpack(self, rows: Tensor, padding: float) -> Tensor:
        """(M,) -> (B, L, N), without the leading BOS."""
        return self.whole.grid.pad(rows, padding)[:, self.lead :].unflatten(0, self.lengths.shape).clone()
