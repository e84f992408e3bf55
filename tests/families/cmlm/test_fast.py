import math
import random

import pytest
import torch

from mocamp.decoding import Decoding
from mocamp.families.candidates import Candidates, Request
from mocamp.families.cmlm import fast
from mocamp.families.cmlm.search import mask_predict
from mocamp.symbols import EOS, PAD
from tests.families.cmlm import oracle
from tests.helpers import VOCABULARY, assert_same_candidates, batch, found, random_network, random_rows


@pytest.mark.parametrize("seed", range(12))
def test_fast_mode_matches_its_oracle(seed, monkeypatch):
    draws, network = random.Random(seed), random_network(seed=seed)
    sure = draws.choice([0.15, 0.25, 0.8])  # a random network is seldom very sure
    monkeypatch.setattr(fast, "SURE", math.log(sure))
    passes, lengths, sources = draws.choice([1, 2, 4, 10, 16]), draws.choice([1, 3, 5, 9]), random_rows(draws, 4)
    nbest, never_doubles = min(draws.choice([1, 1, 3]), lengths), draws.sample(range(4, VOCABULARY), 14)
    network.habits.never_doubles[never_doubles] = True
    decoding = Decoding(passes=passes, lengths=lengths, fast=True)
    ours = mask_predict([network], batch(sources), decoding, Request(nbest=nbest))
    for index, source in enumerate(sources):
        expected = oracle.fast_predict(network, source, passes, lengths, sure, nbest, never_doubles)
        assert_same_candidates(found(ours, index), expected)
        assert len(expected) >= nbest


@pytest.mark.parametrize(
    ("source", "confidences", "expected"),
    [
        ([5, 6], [0.9, 0.5, 0.6, 0.5], [7, 8, 9]),
        ([5, 6], [0.9, 0.85, 0.9, 0.5], [7, 8, 8, 9]),
        ([5, 5], [0.9, 0.5, 0.6, 0.5], [7, 8, 8, 9]),
    ],
)
def test_a_repeat_stays_if_the_model_is_sure_or_the_source_has_one(source, confidences, expected):
    tokens, log_probs = torch.tensor([[[7, 8, 8, 9, EOS, PAD]]]), torch.tensor([[[*confidences, 1, 1]]]).log()
    given = Candidates(tokens=tokens, log_probs=log_probs, scores=torch.zeros(1, 1), capped=torch.zeros(1, 1))
    kept = fast.without_stutters(given, torch.tensor([[*source, EOS, PAD, PAD]]), torch.ones(VOCABULARY, dtype=bool))
    assert found(kept, 0) == [([*expected, EOS], 0)]


def test_the_history_keeps_dropped_words_and_a_reference_keeps_its_length():
    network, draws = random_network(), random.Random(0)
    network.habits.never_doubles[:] = True
    source, reference = batch(random_rows(draws, 8)), batch(random_rows(draws, 8, shortest=6))
    free = mask_predict([network], source, Decoding(passes=4, fast=True), Request(keep_history=True))
    assert free.history.size(2) == 4 and (free.history[:, :, -1] > EOS).sum() > (free.tokens > EOS).sum()
    gold = mask_predict([network], source, Decoding(passes=4, fast=True), Request(reference=reference))
    assert torch.equal((gold.tokens[:, 0] > EOS).sum(1), (reference > EOS).sum(1))
