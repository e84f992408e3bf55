import random
from dataclasses import replace

import pytest
import torch

from mocamp.decoding import Decoding
from mocamp.families.autoregressive import graph
from mocamp.families.autoregressive.outputs import beam_search
from mocamp.families.autoregressive.scoring import token_log_probs
from mocamp.families.candidates import Request
from mocamp.families.ensemble import Ensemble
from mocamp.moca.shadow import Shadow
from mocamp.nn import products
from mocamp.nn.transformer import Transformer
from tests.helpers import assert_same_candidates, batch, found, random_network, random_rows, scramble

LIKE_T5 = {
    "positions": "none",
    "relative_buckets": 8,
    "relative_distance": 12,
    "rms_norm": True,
    "biases": False,
    "head_width": 4,
    "scale_attention": False,
    "gated": True,
    "activation": "gelu_accurate",
    "output_scale": 0.5,
    "pre_norm": True,
    "final_norm": True,
}
SHAPES = {
    "fairseq": {},
    "t5": LIKE_T5,
    "bart and marian": {
        "positions": "learned",
        "normalize_embedding": True,
        "activation": "swish",
        "output_bias": True,
    },
}
SEARCHES = [
    Decoding(beam=1, max_len_b=12),
    Decoding(beam=5, max_len_b=12),
    Decoding(beam=6, groups=3, diversity=1.5, no_repeat_ngram=2, max_len_b=12),
    Decoding(beam=3, min_len=70, max_len_b=75, first_token=7, at_limit="cut"),  # the caches grow twice
    Decoding(beam=4, max_len_a=1, max_len_b=1, min_len=3, early_stopping=False),
]


def shaped(name, seed=0):
    config = random_network("transformer", max_target_positions=80).config
    stacks = {side: replace(getattr(config, side), **SHAPES[name]) for side in ("encoder", "decoder")}
    return scramble(Transformer(replace(config, **stacks)), seed)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", SHAPES)
def test_the_graph_finds_what_pytorch_finds(name, two_threads):
    source = batch(random_rows(random.Random(0), 19))
    for seed, decoding in enumerate(SEARCHES):  # new weights each time, in the same graph
        network = shaped(name, seed)
        expected = beam_search([network], source, decoding)
        ours = Ensemble([network]).search(source, replace(decoding, fast=True))  # too small for int8
        for index in range(len(source)):
            assert_same_candidates(found(ours, index), found(expected, index))
        torch.testing.assert_close(ours.log_probs, expected.log_probs, atol=1e-4, rtol=0)
        assert torch.equal(ours.capped, expected.capped)


def test_an_exact_search_is_compiled_only_once_it_has_done_enough(monkeypatch):
    def noting(network, **options):
        compiled.append(options["low_precision"])
        return compile_decoder(network, **options)

    compiled, compile_decoder = [], graph.compile_decoder
    monkeypatch.setattr(graph, "compile_decoder", noting)
    monkeypatch.setattr(graph, "WORK_BEFORE_COMPILING", 2 * graph.WORK_OF_A_CALL)
    ensemble, rows = Ensemble([shaped("fairseq")]), random_rows(random.Random(1), 4)
    first = ensemble.search_rows(rows, SEARCHES[1])
    assert not compiled
    for _ in range(2):
        assert [best.ids for (best,) in ensemble.search_rows(rows, SEARCHES[1])] == [best.ids for (best,) in first]
    assert compiled == [False]


@pytest.fixture
def all_in_int8(monkeypatch):
    monkeypatch.setattr(products, "MIN_INT8_WEIGHTS", 0)
    monkeypatch.setattr(graph, "_traced", {})


def test_int8_stays_close_and_ignores_the_batch(all_in_int8):
    network, rows = shaped("fairseq"), random_rows(random.Random(2), 8)
    ensemble, decoding = Ensemble([network]), replace(SEARCHES[1], fast=True)
    ours = ensemble.search(batch(rows), decoding)
    assert 1e-4 < (ours.log_probs - token_log_probs(network, batch(rows), ours.tokens)[0]).abs().max() < 0.2
    for index, row in enumerate(rows):
        assert_same_candidates(found(ensemble.search(batch([row]), decoding), 0), found(ours, index))


def test_int8_survives_an_output_layer_with_one_huge_column(all_in_int8):
    network = random_network("transformer", vocabulary=200, decoder_normalize_before=True)
    with torch.no_grad():  # as in T5. The logits stay the same
        network.decoder.output_projection.weight[:, 0] *= 1000
        for part in network.decoder.layer_norm.parameters():
            part[0] /= 1000
    source = batch(random_rows(random.Random(2), 8))
    ours = Ensemble([network]).search(source, replace(SEARCHES[1], fast=True))
    assert (ours.log_probs - token_log_probs(network, source, ours.tokens)[0]).abs().max() < 0.2


def test_int8_survives_a_norm_that_makes_one_input_huge(all_in_int8):
    network = shaped("fairseq")
    with torch.no_grad():  # as in BART. The feed-forward block reads the column, and takes it out of the sum again
        layer = network.decoder.layers[-1]
        layer.encoder_attn_layer_norm.bias[0] += 300
        layer.fc1.bias -= 300 * layer.fc1.weight[:, 0]
        layer.fc2.bias[0] -= 300
    source = batch(random_rows(random.Random(2), 8))
    ours = Ensemble([network]).search(source, replace(SEARCHES[1], fast=True))
    assert (ours.log_probs - token_log_probs(network, source, ours.tokens)[0]).abs().max() < 0.2


def test_the_shadow_searches_in_int8_with_its_latest_weights(all_in_int8):
    def error(network):
        ours = shadow.search(source, SEARCHES[1], Request(nbest=5))
        return (ours.log_probs - token_log_probs(network, source, ours.tokens)[0]).abs().max()

    before, after, source = shaped("fairseq", 0), shaped("fairseq", 1), batch(random_rows(random.Random(3), 3))
    shadow = Shadow(before, momentum=0)
    assert 1e-4 < error(before) < 0.2
    shadow.follow(after)
    assert 1e-4 < error(after) < 0.2 < error(before)
