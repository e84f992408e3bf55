"""What a CMLM learns from its training targets: which tokens double, and how long an output can be."""

import math
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import mocamp as api
from mocamp.commands.average import average
from mocamp.commands.export import export
from mocamp.decoding import Decoding
from mocamp.families.candidates import Candidates, Request
from mocamp.families.cmlm import fast
from mocamp.families.cmlm.habits import SPARE_WORDS, Habits, learn_habits
from mocamp.families.cmlm.search import mask_predict
from mocamp.families.corpus import Corpus
from mocamp.formats.binarized import Binarized
from mocamp.formats.checkpoint import read_checkpoint
from mocamp.symbols import EOS, PAD, SPECIAL_SYMBOLS
from tests.helpers import VOCABULARY, batch, found, random_network, random_rows, weights

SYMBOLS = [*SPECIAL_SYMBOLS, "▁the", "▁dog", "等", "0", "〇", "<0x98>", "▁unseen"]


def corpus(pairs, symbols=SYMBOLS):
    sources, targets = (np.array([len(pair[side]) for pair in pairs]) for side in (0, 1))
    return Corpus(source_sizes=sources, target_sizes=targets, read_pair=pairs.__getitem__, target_symbols=symbols)


def ids(text):
    return [*map(SYMBOLS.index, text.split()), EOS]


def learned(*corpora):
    habits = Habits(len(SYMBOLS), stored=True)
    for targets in corpora:
        learn_habits(habits, corpus([([4, EOS], ids(target)) for target in targets]))
    return habits


def survives_twice(symbol, habits):
    """Say whether fast mode keeps two unsure copies of a symbol side by side."""
    tokens = torch.tensor([[ids(f"{symbol} {symbol}")]])
    unsure = torch.full(tokens.shape, math.log(0.1))
    given = Candidates(tokens=tokens, log_probs=unsure, scores=torch.zeros(1, 1), capped=torch.zeros(1, 1))
    return torch.equal(fast.without_stutters(given, batch([[4, EOS]]), habits.never_doubles).tokens, tokens)


def test_bytes_digits_and_learned_doubles_survive_fast_mode():
    habits = learned(["▁the ▁dog 等 等", "0 〇 <0x98> ▁dog"])
    assert [symbol for symbol in SYMBOLS[4:] if not survives_twice(symbol, habits)] == ["▁the", "▁dog"]


def test_nothing_is_dropped_before_anything_is_learned():
    assert all(survives_twice(symbol, learned()) for symbol in SYMBOLS[4:])


def test_fine_tuning_forgets_no_double_and_no_length():
    habits = learned(["▁the 等 等 ▁dog ▁dog"], ["▁the 等"])
    assert survives_twice("等", habits) and not survives_twice("▁the", habits)
    assert habits.plausible_lengths(torch.tensor([2]), 1000).item() == 5 + SPARE_WORDS


def test_an_unfinished_candidate_cannot_win(monkeypatch):
    monkeypatch.setattr(fast, "LENGTH_CREDIT", -100.0)  # so that good candidates are given up
    network, source = random_network(), batch(random_rows(random.Random(0), 30))
    ours = mask_predict([network], source, Decoding(passes=4, fast=True), Request(keep_history=True))
    gave_up = ~ours.predicted[:, :, 1].any(2) & (ours.log_probs < fast.SURE).sum(2).ge(2)
    assert gave_up.sum() > 30 and not ours.scores[gave_up].isfinite().any()
    assert ours.scores[:, 0].isfinite().all()


def test_a_length_is_plausible_if_a_source_up_to_twice_the_size_had_it():
    habits = Habits(len(SYMBOLS), stored=True)
    assert habits.plausible_lengths(torch.tensor([3]), 999).item() == 999
    learn_habits(habits, corpus([([4] * source, [4] * words + [EOS]) for source, words in [(5, 7), (40, 90)]]))
    bounds = habits.plausible_lengths(torch.tensor([1, 5, 19, 20, 5000]), 999) - SPARE_WORDS
    assert bounds.tolist() == [7, 7, 7, 90, 90]


@pytest.mark.parametrize(("decoding", "longest"), [(Decoding(), 3 + SPARE_WORDS), (Decoding(min_len=30), 34)])
def test_a_young_model_tries_only_plausible_lengths_unless_longer_ones_are_asked_for(decoding, longest):
    network, source = random_network(max_target_positions=200), batch([[5, 6, EOS]])
    assert (mask_predict([network], source, decoding).tokens != PAD).sum(2).max() > 50
    learn_habits(network.habits, corpus([([5, 6, EOS], [7, 8, 9, EOS])], ["w"] * VOCABULARY))
    lengths = [len(tokens) - 1 for tokens, _ in found(mask_predict([network], source, decoding), 0)]
    assert len(lengths) == 5 and max(lengths) <= longest


def test_an_export_learns_the_habits_that_an_old_checkpoint_lacks(stored):
    old = Path("model/model.pt")
    assert "habits.longest" not in weights(old)
    export(old, Path("data"), Path("exported"))
    model, targets = api.load("exported"), Binarized(Path("data/train.en-xx.xx"))
    assert model.network.habits.longest.max() == targets.sizes.max() - 1
    assert model.network.habits.never_doubles[targets[0][0]]
    sources = ["the dog sees a cat", "a fox helps the old goat at night"]
    assert model.generate(sources) == api.load("model").generate(sources)

    average([Path("exported/model.pt"), old], Path("mean.pt"))
    assert read_checkpoint(Path("mean.pt"))["model"]["habits.longest"].any()
