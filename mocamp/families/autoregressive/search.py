"""Beam search, diverse beam search and sampling.

The K beams form G groups of W. Each group is one of fairseq's beam searches: it looks at its 2W best
continuations, finishes those among the first W that end the sentence, carries on with the first W that do not,
and stops at W finished outputs. Plain search is one group; sampling is K groups with noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.autoregressive.constraints import constrain
from mocamp.families.candidates import DEFAULT_MAX_LEN, Candidates, length_limits
from mocamp.nn.attention import Cache
from mocamp.nn.grid import Grid
from mocamp.nn.output import mixed_log_probs, top_k
from mocamp.nn.transformer import Transformer
from mocamp.symbols import EOS, PAD


@torch.no_grad()
def beam_search(networks: Sequence[Transformer], source: Tensor, decoding: Decoding) -> Candidates:
    """Decode padded sources (B, S) with an ensemble."""
    ceiling = min(network.limits[1] for network in networks) - 1
    limits = length_limits(source, decoding, default=DEFAULT_MAX_LEN, ceiling=ceiling)
    groups = decoding.beam if decoding.sampling else decoding.groups
    width, longest = decoding.beam // groups, int(limits.max())
    beams = Beams(networks, source, groups, width)
    finished = Finished(len(source), groups, width, longest, source.device)

    for step in range(longest + 1):
        options = beams.next_log_probs()
        constrain(options, beams.tokens.flatten(0, 1), limits[beams.ids].repeat_interleave(decoding.beam), decoding)
        best = continuations(options, beams.scores, finished.has_room(beams.ids), decoding)
        finished.collect(beams, best)

        searching = finished.has_room(beams.ids).any(1) & (limits[beams.ids] > step)
        live = searching.nonzero()[:, 0]
        if not len(live):
            break
        beams.advance(best.first_unfinished(width))
        if len(live) <= 0.8 * len(beams.ids):  # dropping sources copies the caches, so wait for several
            beams.keep(live)

    return finished.candidates(step + 1, limits, decoding.length_penalty).ranked()


class Continuations(NamedTuple):
    """Ways to extend the beams by one word, best first in each group. Each is (B, G, options)."""

    parents: Tensor  # the beam that is extended
    words: Tensor
    gains: Tensor  # the word's log-probability
    totals: Tensor  # the extended beam's

    def first_unfinished(self, width: int) -> "Continuations":
        """Take each group's first `width` that do not end the sentence, as the next K beams. Each is (B, K)."""
        ends = self.words == EOS
        order = ends.argsort(dim=2, stable=True)[:, :, :width]
        alive = self._replace(totals=self.totals.masked_fill(ends, -torch.inf))
        return Continuations(*(part.gather(2, order).flatten(1) for part in alive))


class Finished:
    """The outputs that have ended. Each group of each source has room for W."""

    def __init__(self, sources: int, groups: int, width: int, longest: int, device: torch.device) -> None:
        self.width = width
        self.tokens = torch.full((sources, groups, width, longest + 1), PAD, device=device)
        self.log_probs = torch.zeros(self.tokens.shape, device=device)
        self.counts = torch.zeros(sources, groups, dtype=torch.long, device=device)

    def has_room(self, sources: Tensor) -> Tensor:
        """Say whether each group of these sources wants more outputs. (B,) -> (B, G)."""
        return self.counts[sources] < self.width

    def collect(self, beams: "Beams", best: Continuations) -> None:
        """Store those of each group's W best continuations that end the sentence, while there is room."""
        ends = ((best.words == EOS) & best.totals.isfinite())[:, :, : self.width]
        places = self.counts[beams.ids, :, None] + ends.cumsum(2) - 1
        row, group, rank = (ends & (places < self.width)).nonzero(as_tuple=True)
        home = (beams.ids[row], group, places[row, group, rank])
        parent, last_gain = best.parents[row, group, rank], best.gains[row, group, rank, None]
        length = beams.tokens.size(2) + 1
        self.tokens[..., :length][home] = F.pad(beams.tokens[row, parent], (0, 1), value=EOS)
        self.log_probs[..., :length][home] = torch.cat([beams.log_probs[row, parent], last_gain], 1)
        self.counts[beams.ids] += ends.sum(2)

    def candidates(self, steps: int, limits: Tensor, length_penalty: float) -> Candidates:
        """Score the outputs, none of which is longer than `steps`."""
        tokens, log_probs = self.tokens.flatten(1, 2)[:, :, :steps], self.log_probs.flatten(1, 2)[:, :, :steps]
        lengths = (tokens != PAD).sum(2)
        scores = (log_probs.sum(2) / lengths**length_penalty).masked_fill(lengths == 0, -torch.inf)
        return Candidates(tokens=tokens, log_probs=log_probs, scores=scores, capped=lengths > limits[:, None])


def continuations(log_probs: Tensor, scores: Tensor, searching: Tensor, decoding: Decoding) -> Continuations:
    """Find each group's 2W best continuations.

    It takes the next word's log-probabilities (B * K, V), the beams' scores (B, K), and whether each group is still
    searching (B, G).
    """
    (sources, groups), vocabulary = searching.shape, log_probs.size(1)
    width = scores.size(1) // groups
    totals = (log_probs + scores.view(-1, 1)).view(sources * groups, -1)
    keys = totals - torch.empty_like(totals).exponential_().log_() if decoding.sampling else totals  # Gumbel noise
    diverse = groups > 1 and not decoding.sampling
    # Earlier groups penalise at most K - W words, and each of them can follow W beams.
    spare = (groups - 1) * width * width if diverse else 0
    wanted = 2 * width + spare
    picks = top_k(keys, min(wanted, totals.size(1)))[1]
    totals, picks = totals.gather(1, picks).view(sources, groups, -1), picks.view(sources, groups, -1)
    if diverse:
        order = diversify(totals, picks % vocabulary, searching, width, decoding.diversity)
        totals, picks = totals.gather(2, order), picks.gather(2, order)
    first_beams = torch.arange(groups, device=picks.device)[:, None] * width
    parents, words = first_beams + picks // vocabulary, picks % vocabulary
    gains = log_probs.view(sources, groups, -1).gather(2, picks)
    return Continuations(parents, words, gains, totals)


def diversify(totals: Tensor, words: Tensor, searching: Tensor, width: int, strength: float) -> Tensor:
    """Choose with Hamming diversity: a word costs `strength` each time that earlier groups chose it at this step.

    The cost steers the choice and stays out of the scores. Shortlists (B, G, C) -> indices into them (B, G, 2W).
    """
    taken, orders = words.new_empty(len(words), 0), []
    for group in range(words.size(1)):
        uses = (words[:, group, :, None] == taken[:, None]).sum(2)
        orders.append((totals[:, group] - strength * uses).topk(2 * width).indices)
        chosen = words[:, group].gather(1, orders[-1][:, :width])
        taken = torch.cat([taken, chosen.where(searching[:, group, None], -1)], 1)
    return torch.stack(orders, 1)


class Beams:
    """The unfinished outputs of the sources still being searched, with the decoders' state."""

    def __init__(self, networks: Sequence[Transformer], source: Tensor, groups: int, width: int) -> None:
        sources, count, device = len(source), groups * width, source.device
        self.decoders = [network.decoder for network in networks]
        self.start_token = networks[0].config.start_token
        self.memories = [network.encode(source) for network in networks]
        self.caches = [[Cache() for _ in decoder.layers] for decoder in self.decoders]
        self.ids = torch.arange(sources, device=device)
        self.tokens = source.new_empty(sources, count, 0)
        self.log_probs = torch.empty(sources, count, 0, device=device)
        # A group's beams start out equal, so only the first counts.
        self.scores = torch.where(torch.arange(count, device=device) % width == 0, 0, -torch.inf).repeat(sources, 1)
        self.itself = torch.eye(count, dtype=torch.bool, device=device)
        self.ancestors = self.itself.repeat(sources, 1, 1)  # (B, K, steps * K) a beam's own entries in the caches

    def next_log_probs(self) -> Tensor:
        """Run the decoders for one step. -> (B * K, V)."""
        sources, count, step = self.tokens.shape
        last = self.tokens[:, :, -1].flatten() if step else self.ids.new_full((sources * count,), self.start_token)
        position = self.ids.new_full((1,), step)
        grid = Grid(sources, count, mask=self.ancestors[:, None] if count > 1 else None)
        logits = [
            decoder.output_projection(decoder(decoder.embed_tokens(last), position, grid, source=memory, caches=caches))
            for decoder, memory, caches in zip(self.decoders, self.memories, self.caches, strict=True)
        ]
        return mixed_log_probs(logits)

    def advance(self, chosen: Continuations) -> None:
        """Make K continuations of each source its beams."""
        parents, words, gains, scores = chosen
        rows = torch.arange(len(parents), device=parents.device)[:, None]
        self.tokens = torch.cat([self.tokens[rows, parents], words[:, :, None]], 2)
        self.log_probs = torch.cat([self.log_probs[rows, parents], gains[:, :, None]], 2)
        self.ancestors = torch.cat([self.ancestors[rows, parents], self.itself.expand(len(rows), -1, -1)], 2)
        self.scores = scores

    def keep(self, rows: Tensor) -> None:
        """Drop all sources but these."""
        self.ids, self.tokens, self.log_probs = self.ids[rows], self.tokens[rows], self.log_probs[rows]
        self.scores, self.ancestors = self.scores[rows], self.ancestors[rows]
        self.memories = [[layer.select(rows) for layer in memory] for memory in self.memories]
        for caches in self.caches:
            for cache in caches:
                cache.keep(rows)
