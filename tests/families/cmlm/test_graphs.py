"""The padded search that CUDA graphs record, on any device, and the graphs themselves on a GPU."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mocamp.decoding import Decoding
from mocamp.families.candidates import Request
from mocamp.families.cmlm.search import mask_predict
from mocamp.nn import graphs
from mocamp.nn.tuned import for_decoding
from tests.helpers import (
    assert_same_candidates,
    batch,
    found,
    needs_cuda,
    never_waiting,
    random_network,
    random_rows,
)

WIDE = {"encoder_embed_dim": 64, "decoder_embed_dim": 64}  # heads of 32, which fold a source of up to 24 rows
CASES = {
    "paper": ("cmlm_tiny", 1, Decoding(), {}),
    "stock": ("cmlm_transformer", 1, Decoding(passes=3), {}),
    "ensemble": ("cmlm_tiny", 2, Decoding(passes=4, lengths=2), {"keep_history": True}),
    "fast": ("cmlm_tiny", 1, Decoding(fast=True), {}),
    "few lengths": ("cmlm_tiny", 1, Decoding(passes=20, max_len_b=2), {}),
    "references": ("cmlm_tiny", 1, Decoding(passes=4), {"force_words": True}),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("case", CASES)
def test_the_padded_search_finds_what_the_packed_one_does(case, device):
    arch, members, decoding, options = CASES[case]
    networks, draws = [random_network(arch, seed, **WIDE).to(device) for seed in range(members)], random.Random(0)
    copies = [for_decoding(network, long_lived=True) for network in networks]
    copies[0].graphs = copies[0].graphs or never_waiting
    for count, longest in [(1, 9)] * 4 + [(3, 9), (3, 30)] * 3:
        source = batch(random_rows(draws, count, longest=longest), draws.choice(["left", "right"])).to(device)
        if case == "references":
            options = {**options, "reference": batch(random_rows(draws, count, shortest=1)).to(device)}
        ours, expected = (mask_predict(one, source, decoding, Request(**options)) for one in (copies, networks))
        for index in range(count):
            assert_same_candidates(found(ours, index), found(expected, index))
        if expected.history is not None:
            assert torch.equal(ours.history[..., : expected.history.size(3)], expected.history)
    assert device == "cpu" or any(copies[0].graphs.recorded.values())


@needs_cuda
def test_threads_share_graphs_whose_number_is_bounded(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 4)
    network = random_network().cuda()
    copy, sources = for_decoding(network, long_lived=True), random_rows(random.Random(0), 40, longest=60)

    def decode(model, source):
        with torch.inference_mode(len(source) % 2 == 0):
            return found(mask_predict([model], batch([source]).cuda(), Decoding()), 0)

    with ThreadPoolExecutor(3) as pool:
        for source, ours in zip(sources, list(pool.map(decode, [copy] * 40, sources)), strict=True):
            assert_same_candidates(ours, decode(network, source))
    assert len(copy.graphs.recorded) <= 5


def test_rounding_leaves_few_sizes_and_little_waste():
    sizes = {count: graphs.rounded_up(count, 8) for count in range(1, 4097)}
    assert all(count <= size <= max(count + 7, 1.25 * count) for count, size in sizes.items())
    assert len(set(sizes.values())) < 35
