"""Beam search, diverse beam search and sampling.

The K beams form G groups of W. Each group is one of fairseq's beam searches: it looks at its 2W best
continuations, finishes those among the first W that end the sentence, carries on with the first W that do not,
and stops at W finished outputs. Plain search is one group; sampling is K groups with noise.

A `Stepper` runs the network and picks out each beam's few likeliest words. All the rest is done here, on small NumPy
arrays, where a call costs a fraction of what it does in PyTorch.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mocamp.decoding import Decoding
from mocamp.families.autoregressive.constraints import Options, ban, banned_words, force
from mocamp.families.hypothesis import Row
from mocamp.symbols import EOS

DROP_BELOW = 0.8  # dropping finished beams copies the caches, so wait until only this share is left


class Stepper(Protocol):
    """The decoder's state for K beams of each of B sources."""

    def step(self, last_words: np.ndarray, origins: np.ndarray, count: int) -> Options:
        """Read each beam's last word (B, K), and give its `count` likeliest next ones.

        `origins` (B, K, step + 1) tells which of the source's K places held the beam at each step, this one included.
        """

    def keep(self, sources: np.ndarray, places: np.ndarray) -> None:
        """Drop all sources but these (B,), and all of their beams but those in these places (B, K)."""


class Output(NamedTuple):
    tokens: Row  # they end in EOS
    log_probs: list[float]
    score: float
    capped: bool


class Continuations(NamedTuple):
    """Ways to extend the beams by one word, best first in each group. Each is (B * G, 2W)."""

    parents: np.ndarray  # the beam that is extended, among all B * K
    words: np.ndarray
    gains: np.ndarray  # the word's log-probability
    totals: np.ndarray  # the extended beam's


def search(
    stepper: Stepper, start_token: int, limits: Sequence[int], decoding: Decoding, forced: Row
) -> list[list[Output]]:
    """Find each source's outputs, best first. `limits` has the most tokens that each may have before its EOS.

    Every output begins with the `forced` tokens, which count as certain.
    """
    groups = decoding.beam if decoding.sampling else decoding.groups
    beams = Beams(np.array(limits), groups, decoding.beam // groups, start_token)
    finished = Finished(len(limits), groups, beams.width, decoding)
    while True:
        options = allowed_options(stepper, beams, decoding, forced)
        best = continuations(options, beams, decoding)
        finished.collect(beams, best)
        beams.advance(best)
        beams.searching &= finished.can_improve(beams)

        if not beams.searching.any():
            return finished.ranked()
        if np.count_nonzero(beams.searching) <= DROP_BELOW * len(beams.searching):
            drop_finished(beams, stepper)


def drop_finished(beams: "Beams", stepper: Stepper) -> None:
    """Drop the finished sources, and as many finished groups as every other source has, if that saves enough."""
    searching = beams.searching.reshape(-1, beams.groups)
    counts = searching.sum(1)
    sources = np.flatnonzero(counts)
    if len(sources) * counts.max() <= DROP_BELOW * searching.size:
        groups = (~searching[sources]).argsort(axis=1, kind="stable")[:, : counts.max()]  # searching ones first
        places = (groups[:, :, None] * beams.width + np.arange(beams.width)).reshape(len(sources), -1)
        beams.keep(sources, groups, places)
        stepper.keep(sources, places)


class Beams:
    """The unfinished outputs of the B sources still being searched, as M = B * K rows."""

    def __init__(self, limits: np.ndarray, groups: int, width: int, start_token: int) -> None:
        self.limits, self.groups, self.width, self.count = limits, groups, width, groups * width
        self.step, rows = 0, len(limits) * self.count
        self.group_ids = np.arange(len(limits) * groups)  # (B * G,) each group's number when the search began
        self.searching = np.ones(len(self.group_ids), dtype=bool)
        self.last_words = np.full(rows, start_token)
        self.tokens = np.empty((rows, 0), dtype=np.int64)
        self.log_probs = np.empty((rows, 0), dtype=np.float32)
        self.own_places = np.arange(rows, dtype=np.int32)[:, None] % self.count
        self.origins = self.own_places
        # A group's beams start out equal, so only the first counts.
        self.scores = np.where(np.arange(rows) % width == 0, 0, -np.inf).astype(np.float32)

    def advance(self, best: Continuations) -> None:
        """Make each group's first W continuations that do not end the sentence its beams."""
        ends = best.words == EOS
        chosen = flat_places(ends.argsort(axis=1, kind="stable")[:, : self.width], ends.shape[1]).ravel()
        parents, self.last_words = best.parents.take(chosen), best.words.take(chosen)
        self.scores = np.where(self.last_words == EOS, np.float32(-np.inf), best.totals.take(chosen))
        self.tokens = np.concatenate([self.tokens.take(parents, 0), self.last_words[:, None]], 1)
        self.log_probs = np.concatenate([self.log_probs.take(parents, 0), best.gains.take(chosen)[:, None]], 1)
        self.origins = np.concatenate([self.origins.take(parents, 0), self.own_places], 1)
        self.step += 1

    def keep(self, sources: np.ndarray, groups: np.ndarray, places: np.ndarray) -> None:
        """Keep these sources (B,), and these of their groups (B, G), whose beams are in these places (B, K)."""
        group_rows = (sources[:, None] * self.groups + groups).ravel()
        rows = (sources[:, None] * self.count + places).ravel()
        self.limits, self.groups, self.count = self.limits[sources], groups.shape[1], places.shape[1]
        self.group_ids, self.searching = self.group_ids[group_rows], self.searching[group_rows]
        self.last_words, self.scores = self.last_words[rows], self.scores[rows]
        self.tokens, self.log_probs = self.tokens[rows], self.log_probs[rows]
        # A beam's ancestors are all in its own group, so they move as far as it does.
        new_places = np.arange(len(rows), dtype=np.int32)[:, None] % self.count
        self.origins, self.own_places = self.origins[rows] - self.own_places[rows] + new_places, new_places


def allowed_options(stepper: Stepper, beams: Beams, decoding: Decoding, forced: Row) -> Options:
    """Run one step, and apply the constraints to each beam's likeliest words."""
    banned = banned_words(beams.tokens, decoding)
    # A beam's EOS and W other words may be chosen, and the earlier groups may have made K - W more too costly.
    needed = 1 + (1 if decoding.sampling else beams.count)
    shape = (len(beams.limits), beams.count)
    options = stepper.step(beams.last_words.reshape(shape), beams.origins.reshape(*shape, -1), needed + banned.shape[1])
    ban(options, banned)
    if beams.step < len(forced):
        force(options, slice(None), forced[beams.step], 0)
    if beams.step >= beams.limits.min():
        full = (beams.limits <= beams.step).repeat(beams.count)
        force(options, full, EOS, options.end_log_probs[full] if decoding.at_limit == "score" else 0)
    return options


def continuations(options: Options, beams: Beams, decoding: Decoding) -> Continuations:
    """Find each group's 2W best continuations."""
    totals = (options.log_probs + beams.scores[:, None]).reshape(len(beams.searching), -1)
    if decoding.sampling:  # the options come in the order of the draw
        order = np.isneginf(totals).argsort(axis=1, kind="stable")[:, :2]
    elif beams.groups > 1:
        order = diverse_order(totals, options.words.reshape(totals.shape), beams, decoding.diversity)
    else:
        order = best_first(totals, 2 * beams.width)
    picks = flat_places(order, totals.shape[1])
    parents = picks // options.words.shape[1]
    return Continuations(parents, options.words.take(picks), options.log_probs.take(picks), totals.take(picks))


def diverse_order(totals: np.ndarray, words: np.ndarray, beams: Beams, strength: float) -> np.ndarray:
    """Choose with Hamming diversity: a word costs `strength` each time that earlier groups chose it at this step.

    The cost steers the choice and stays out of the scores. Options (B * G, C) -> indices into them (B * G, 2W).
    """
    sources, orders = np.arange(len(beams.limits))[:, None], []
    taken = np.empty((len(sources), 0), dtype=words.dtype)
    for group in range(beams.groups):
        rows = slice(group, None, beams.groups)
        uses = (words[rows, :, None] == taken[:, None]).sum(2)
        orders.append(best_first(totals[rows] - strength * uses, 2 * beams.width))
        chosen = words[rows][sources, orders[-1][:, : beams.width]]
        taken = np.concatenate([taken, np.where(beams.searching[rows, None], chosen, -1)], 1)
    return np.stack(orders, 1).reshape(len(totals), -1)


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """Find the columns of each row's `count` highest scores. Equal scores keep their order."""
    return (-scores).argsort(axis=1, kind="stable")[:, :count]


def flat_places(columns: np.ndarray, row_length: int) -> np.ndarray:
    """Turn each row's columns into places in the flattened table, which is the quickest way to pick them out."""
    return columns + np.arange(0, len(columns) * row_length, row_length)[:, None]


class Finished:
    """The outputs that have ended. Each group of each source keeps W."""

    def __init__(self, sources: int, groups: int, width: int, decoding: Decoding) -> None:
        self.groups, self.width, self.decoding = groups, width, decoding
        self.outputs: list[list[Output]] = [[] for _ in range(sources * groups)]
        self.to_beat = np.full(sources * groups, -np.inf)  # the score that earns a place in each group

    def collect(self, beams: Beams, best: Continuations) -> None:
        """Store those of each group's W best continuations that end the sentence."""
        length = beams.step + 1
        ends = best.words[:, : self.width] == EOS
        if self.decoding.at_limit == "cut":
            ends |= (beams.limits == length).repeat(beams.groups)[:, None]
        for row, rank in zip(*(indices.tolist() for indices in ends.nonzero()), strict=True):
            group, score = beams.group_ids[row], best.totals.item(row, rank) / length**self.decoding.length_penalty
            if beams.searching[row] and score > self.to_beat[group]:
                parent = best.parents[row, rank]
                tokens = [*beams.tokens[parent].tolist(), best.words.item(row, rank)]
                log_probs = [*beams.log_probs[parent].tolist(), best.gains.item(row, rank)]
                if tokens[-1] != EOS:
                    tokens, log_probs = [*tokens, EOS], [*log_probs, 0.0]
                self._add(group, Output(tokens, log_probs, score, len(tokens) > beams.limits.item(row // beams.groups)))

    def _add(self, group: int, output: Output) -> None:
        kept = self.outputs[group] = _best_outputs([*self.outputs[group], output])[: self.width]
        if len(kept) == self.width:
            self.to_beat[group] = np.inf if self.decoding.early_stopping else kept[-1].score

    def can_improve(self, beams: Beams) -> np.ndarray:
        """Say whether each group's best beam, if it ended as it is, would earn a place. -> (B * G,)."""
        hopes = beams.scores.reshape(-1, self.width).max(1) / np.float64(beams.step) ** self.decoding.length_penalty
        promising = hopes > self.to_beat.take(beams.group_ids)
        if self.decoding.at_limit == "cut":
            promising &= (beams.limits > beams.step).repeat(beams.groups)
        return promising

    def ranked(self) -> list[list[Output]]:
        """List each source's outputs, best first."""
        return [
            _best_outputs([output for group in self.outputs[start : start + self.groups] for output in group])
            for start in range(0, len(self.outputs), self.groups)
        ]


def _best_outputs(outputs: list[Output]) -> list[Output]:
    return sorted(outputs, key=lambda output: -output.score)
