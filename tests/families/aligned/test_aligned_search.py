"""The search against its literal definition, in PyTorch and in ONNX Runtime."""

import math
import random

import numpy as np
import pytest
import torch

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.aligned.alignments import Guesses, best_alignment, collapse, decode
from mocamp.families.aligned.graph import compile_pass
from mocamp.families.aligned.runtime import CompiledModel
from mocamp.families.aligned.search import guess
from mocamp.families.candidates import Request
from mocamp.families.corpus import Corpus
from mocamp.families.ensemble import Ensemble
from mocamp.families.registry import family_of
from mocamp.symbols import BLANK, EOS, PAD
from tests.families.aligned import oracle
from tests.helpers import (
    assert_same_candidates,
    batch,
    found,
    needs_cuda,
    never_waiting,
    random_network,
    random_rows,
)


def aligned(seed=0, slots=2, **arguments):
    """A random network that is fond enough of the blank for the penalty to matter."""
    network = random_network("aligned_tiny", seed, max_target_positions=64, **arguments).requires_grad_(False)
    network.decoder.output_projection.weight[BLANK] *= 2
    network.slots.value = slots
    return network


def corpus_of(pairs, vocabulary):
    pairs = [([*source, EOS], [*target, EOS]) for source, target in pairs]
    sizes = np.array([[len(side) for side in pair] for pair in pairs])
    return Corpus(
        source_sizes=sizes[:, 0],
        target_sizes=sizes[:, 1],
        read_pair=pairs.__getitem__,
        target_symbols=[""] * vocabulary,
    )


@pytest.mark.parametrize(("members", "slots", "passes", "penalty"), [(1, 2, 1, 0), (1, 3, 2, 1.5), (2, 2, 4, 0.7)])
def test_the_search_is_the_oracles_whatever_the_batch(members, slots, passes, penalty):
    networks, sources = [aligned(seed, slots) for seed in range(members)], random_rows(random.Random(0), 12)
    ensemble, decoding = Ensemble(networks), Decoding(passes=passes, blank_penalty=penalty)
    together = ensemble.search(batch(sources, "left"), decoding)
    for index, source in enumerate(sources):
        words, score = oracle.search(networks, source, passes, penalty)
        assert_same_candidates(found(together, index), [([*words, EOS], score)])
        assert ensemble.search_rows([source], decoding)[0][0].ids == words


def guesses_for(words, margins):
    """Slots whose blank is likelier than their best word by these margins."""
    return Guesses(words, [9] * len(words), [-3.0] * len(words), [-9.0] * len(words), [m - 3 for m in margins])


@pytest.mark.parametrize(
    ("words", "margins", "text"),
    [
        ([4, 5, 5, 5], [-1, -1, 0.5, -1], [4, 5, 5]),  # 400 keeps both zeros
        ([4, 5, 6, 5], [-1, -1, 2.5, 0.5], [4, 5]),  # and 40 gains none
        ([5, 6, 5, 4], [0.5, 2.5, -1, -1], [5, 4]),
        ([4, 6, 5], [-1, 0.5, -1], [4, 6, 5]),
    ],
)
def test_the_blank_penalty_adds_words_but_never_changes_a_double(words, margins, text):
    assert collapse(best_alignment(guesses_for(words, margins), blank_penalty=2)) == text


def test_later_passes_go_only_to_unsure_sources():
    asked = []

    def guesser(sources, shown):
        asked.append((list(sources), shown))
        return [Guesses([4, 5], [6, 6], [-0.01, math.log(one[0] / 10)], [-9.0] * 2, [-9.0] * 2) for one in sources]

    results = decode(guesser, [[9], [5]], passes=2, blank_penalty=0)
    assert asked == [([[9], [5]], None), ([[5]], [[4, PAD]])]
    assert [len(result.passes) for result in results] == [1, 2]


def test_the_n_best_are_the_cheapest_changes_of_one_slot():
    network, source = aligned(), [5, 9, 11, EOS]
    (hypotheses,) = Ensemble([network]).search_rows([source], Decoding(passes=1, blank_penalty=0), Request(nbest=4))
    log_probs = oracle.slot_log_probs(network, source)
    best = oracle.choose(log_probs, 0)
    scores = {}
    for slot, row in enumerate(log_probs):
        for token in (BLANK, *(3 + row[3:].topk(2).indices).tolist()):
            changed = [*best[:slot], token, *best[slot + 1 :]]
            text = tuple(oracle.text_of(changed))
            scores[text] = max(scores.get(text, -math.inf), oracle.score(log_probs, changed).item())
    expected = sorted(scores, key=scores.get, reverse=True)[:4]
    assert [tuple(one.ids) for one in hypotheses] == expected
    length = len(expected[0]) + 1
    assert [one.score for one in hypotheses] == pytest.approx([scores[text] / length for text in expected], abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_padded_pass_of_cuda_graphs_finds_what_the_packed_one_does(device):
    network, decoding, draws = aligned().to(device), Decoding(passes=2), random.Random(1)
    long_lived = Ensemble([network], long_lived=True)
    (copy,) = long_lived.decoding_copies(decoding)
    copy.graphs = copy.graphs or never_waiting
    for count in (1, 1, 1, 3, 3, 3):
        source = batch(random_rows(draws, count)).to(device)
        ours, expected = long_lived.search(source, decoding), Ensemble([network]).search(source, decoding)
        for index in range(count):
            assert_same_candidates(found(ours, index), found(expected, index))
    assert device == "cpu" or any(copy.graphs.recorded.values())


@pytest.mark.parametrize(
    "arguments",
    [
        {"encoder_normalize_before": True, "decoder_normalize_before": True},
        {"activation_fn": "gelu", "layernorm_embedding": True, "encoder_learned_pos": True, "no_scale_embedding": True},
    ],
    ids=["pre-norm", "like BART"],
)
def test_the_compiled_graph_guesses_as_the_network_does_whatever_the_batch(arguments):
    network, draws = aligned(slots=3, **arguments), random.Random(2)
    compiled, sources = CompiledModel(compile_pass(network), 3), random_rows(draws, 9, longest=20)
    shown = [[draws.choice([PAD, BLANK, 7]) for _ in range(3 * len(source))] for source in sources]
    ours, exact = compiled.guess(sources, shown, threads=2), guess([network], sources, shown)
    margins = [  # the graph leaves padding and EOS out of its sums, which shifts all of a slot's log-probabilities
        np.concatenate(
            [np.subtract([one.word_log_probs, one.runner_up_log_probs], one.blank_log_probs) for one in side], 1
        )
        for side in (ours, exact)
    ]
    assert np.abs(margins[0] - margins[1]).mean() < 0.05 * margins[1].std()
    words = [np.concatenate([one.words for one in side]) for side in (ours, exact)]
    assert (words[0] == words[1]).mean() > 0.9
    assert ours == [
        compiled.guess([source], [known], threads=1)[0] for source, known in zip(sources, shown, strict=True)
    ]


def test_the_shortlist_offers_what_each_corpus_has_shown(monkeypatch):
    monkeypatch.setattr("mocamp.families.aligned.shortlist.COMMON_SHARE", 0.9)
    network = aligned()
    family_of(network).learn_from(network, corpus_of([([4], [10, 20]), ([5], [11, 20]), ([6], [12, 20])], 24))
    family_of(network).learn_from(network, corpus_of([([4], [13, 20]), ([7], [14])], 24))
    compiled = CompiledModel(compile_pass(network), 2)
    for source, offered in (([4], {10, 13, 20}), ([5, 6], {11, 12, 20})):
        assert set(network.shortlist.translations[source].flatten().tolist()) == offered - {20} | {BLANK}
        (guesses,) = compiled.guess([source], None, threads=1)
        assert {*guesses.words, *guesses.runners_up} <= offered


@pytest.mark.parametrize(("words", "slots"), [([4], 2), ([4, 5, 6, 7, 8], 3), ([4, 4, 4, 4], 4), ([4, 5] * 20, 8)])
def test_the_slots_follow_from_the_data(words, slots, caplog):
    network, outlier = aligned(slots=0), ([9], [4, 5] * 30)
    with caplog.at_level("INFO"):
        family_of(network).learn_from(network, corpus_of([([9], words)] * 400 + [outlier], 24))
    assert network.slots_a_token == slots
    assert f"{401 if slots == 8 else 1} of 401 training targets" in caplog.text


def test_damaged_weights_are_refused():
    network = aligned()
    network.slot_embedding.fill_(torch.nan)
    for fast in (False, True):
        with pytest.raises(InputError, match="no finite score"):
            Ensemble([network]).search_rows([[5, EOS]], Decoding(passes=1, fast=fast))
