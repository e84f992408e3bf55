import random

import pytest
import torch

from mocamp.decoding import Decoding
from mocamp.families.candidates import BEST_ONLY, Request
from mocamp.families.cmlm.search import mask_predict
from mocamp.families.registry import family_of
from mocamp.nn import products as module
from mocamp.nn.attention import Folded, Memory
from mocamp.nn.tuned import for_decoding
from tests.families.cmlm import oracle
from tests.helpers import assert_same_candidates, batch, found, random_network, random_rows

WIDE = {"encoder_embed_dim": 32, "decoder_embed_dim": 32}  # heads of 16, which fold a source of up to 12 rows


@pytest.mark.parametrize("arch", ["cmlm_tiny", "transformer"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_tuned_network_decodes_as_the_original(monkeypatch, arch, packed):
    monkeypatch.setattr(module, "MIN_PACKED_WIDTH", 0 if packed else 999)
    monkeypatch.setattr(module, "FEW_ROWS", 60)
    network, source = random_network(arch, dropout=0.5), batch(random_rows(random.Random(0), 4))
    search = family_of(network).search
    expected = search([network], source, Decoding(), BEST_ONLY)
    ours = search([for_decoding(network.train())], source, Decoding(), BEST_ONLY)
    for index in range(4):
        assert_same_candidates(found(ours, index), found(expected, index))
    assert network.training and isinstance(network.decoder.output_projection, torch.nn.Linear)


@pytest.mark.parametrize(("count", "longest", "kind"), [(1, 9, Folded), (4, 9, Folded), (4, 40, Memory)])
def test_a_folded_source_gives_the_oracles_tokens(count, longest, kind):
    network, sources = random_network(**WIDE), random_rows(random.Random(0), count, longest=longest)
    assert isinstance(network.decoder.fold(network.read(batch(sources))[0])[0], kind)
    ours = mask_predict([for_decoding(network)], batch(sources), Decoding(passes=4))
    for index, source in enumerate(sources):
        assert_same_candidates(found(ours, index), oracle.mask_predict([network], source, 4, 5))


@pytest.mark.skipif(not module.PROCESSOR.onednn, reason="int8 needs an x86 processor")
def test_int8_stays_close_ignores_the_batch_and_leaves_the_original_alone(monkeypatch):
    def scores(model, count=8):
        reference = batch(references[:count])
        return mask_predict(
            [model], batch(sources[:count]), Decoding(passes=1), Request(reference=reference, force_words=True)
        ).scores

    network, draws = random_network(), random.Random(0)
    sources, references = random_rows(draws, 8), random_rows(draws, 8, shortest=3)
    exact = scores(network)
    torch.testing.assert_close(scores(for_decoding(network, low_precision=True)), exact)  # too narrow to gain
    monkeypatch.setattr(module, "MIN_INT8_WEIGHTS", 0)
    int8 = for_decoding(network, low_precision=True)
    assert 1e-4 < (scores(int8) - exact).abs().max() < 0.05
    torch.testing.assert_close(scores(int8, 2), scores(int8)[:2], atol=1e-4, rtol=0)
    assert torch.equal(scores(network), exact)
