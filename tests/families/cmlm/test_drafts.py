"""Drafts, starts and scores of a CMLM, against the paper's passes on one sentence at a time."""

import itertools
import math
import random

import pytest

from mocamp.decoding import Decoding
from mocamp.families.candidates import Request
from mocamp.families.cmlm.drafts import MOST_LAYOUTS, evenest_shares
from mocamp.families.ensemble import Ensemble
from mocamp.symbols import EOS
from tests.families.cmlm import oracle
from tests.helpers import assert_same_candidates, random_network, random_rows

PASSES, LENGTHS = 3, 2
DECODING, SOURCE = Decoding(passes=PASSES, lengths=LENGTHS, max_len_b=8), [7, 9, 11, 5, EOS]


def literal_score(networks, source, words):
    return sum(map(math.log, oracle.refine(networks, source, len(words), PASSES, words)[1])) / len(words)


def literal_fill(networks, parts, sizes):
    words = [*parts[0], *(word for size, part in zip(sizes, parts[1:], strict=True) for word in [None] * size + part)]
    confidence = [0.0 if word is None else math.inf for word in words]
    for step in range(PASSES):
        oracle.one_pass(networks, SOURCE, words, confidence, sum(sizes) * (PASSES - step) // PASSES)
    return words


def literal_search(networks, parts, smallest):
    """The best filling at each of the likeliest lengths, best first."""
    fixed, blanks = sum(map(len, parts)), len(parts) - 1
    probabilities = sum(oracle.encode(network, SOURCE)[1].exp() for network in networks).tolist()
    best = []
    for length in sorted(range(fixed + blanks * smallest, 9), key=lambda n: -probabilities[n])[:LENGTHS]:
        ways = [way for way in itertools.product(range(smallest, 9), repeat=blanks) if fixed + sum(way) == length]
        filled = [literal_fill(networks, parts, way) for way in ways]
        best.append(max(((words, literal_score(networks, SOURCE, words)) for words in filled), key=lambda one: one[1]))
    return sorted(best, key=lambda one: -one[1])


@pytest.mark.parametrize(
    ("parts", "members"), [([[5], [6, 7], []], 1), ([[], [8], [9]], 2), ([[], [5], [6], [7]], 1), ([[5, 6], [7]], 1)]
)
def test_blanks_are_filled_as_the_oracle_fills_them(parts, members):
    networks = [random_network(seed=seed) for seed in range(members)]
    found = Ensemble(networks).fill_row(SOURCE, parts, DECODING, Request(nbest=LENGTHS))
    assert_same_candidates([(one.ids, one.score) for one in found], literal_search(networks, parts, 1))


@pytest.mark.parametrize("start", [[5, 6], [5, 6, 7, 8, 9, 10, 11]])
def test_a_start_is_a_draft_whose_blank_may_stay_empty(start):
    networks = [random_network()]
    found = Ensemble(networks).continue_row(SOURCE, start, DECODING, Request(nbest=LENGTHS))
    assert_same_candidates([(one.ids, one.score) for one in found], literal_search(networks, [start, []], 0))


@pytest.mark.parametrize("arch", ["cmlm_tiny", "cmlm_transformer"])
def test_a_draft_is_kept_without_blanks_and_past_the_limit(arch):
    ensemble, long = Ensemble([random_network(arch)]), list(range(5, 14))
    assert [one.ids for one in ensemble.fill_row(SOURCE, [[5, 6]], DECODING, Request(nbest=2))] == [[5, 6]]
    (one,) = ensemble.fill_row(SOURCE, [long, []], DECODING, Request(nbest=2, keep_history=True))
    assert one.ids[:-1] == long and one.capped and one.passes[0].predicted == [False] * 9 + [True]


def test_scores_are_those_of_the_passes():
    networks, draws = [random_network()], random.Random(0)
    sources, targets = random_rows(draws, 4), random_rows(draws, 3, shortest=1)
    expected = [literal_score(networks, source, target[:-1]) for source, target in zip(sources, targets, strict=False)]
    scores = Ensemble(networks).score_rows(sources, [*targets, [EOS]], DECODING)
    assert scores == pytest.approx([*expected, -math.inf], abs=1e-4)


@pytest.mark.parametrize(("total", "blanks"), [(0, 2), (5, 1), (4, 3), (9, 4)])
def test_the_evenest_shares_come_first(total, blanks):
    ways = [list(way) for way in itertools.product(range(total + 1), repeat=blanks) if sum(way) == total]
    assert evenest_shares(total, blanks) == sorted(ways, key=max)[:MOST_LAYOUTS]
