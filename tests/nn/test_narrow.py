import random

import pytest
import torch

from mocamp.cmlm.search import mask_predict
from mocamp.decoding import Decoding
from mocamp.nn import narrow
from tests.helpers import batch, random_network, random_rows


def test_int8_stays_close_ignores_the_batch_and_leaves_the_original_alone(monkeypatch):
    def scores(model, count=8):
        reference = batch(references[:count])
        return mask_predict(
            [model], batch(sources[:count]), Decoding(passes=1), reference=reference, force_words=True
        ).scores

    network, draws = random_network(), random.Random(0)
    sources, references = random_rows(draws, 8), random_rows(draws, 8, shortest=3)
    exact = scores(network)
    assert narrow.narrowed(network) is network
    monkeypatch.setattr(narrow, "MIN_INT8_WIDTH", 0)
    if (int8 := narrow.narrowed(network)) is network:
        pytest.skip("int8 needs an x86 processor")
    assert 0 < (scores(int8) - exact).abs().max() < 0.05
    torch.testing.assert_close(scores(int8, 2), scores(int8)[:2], atol=1e-4, rtol=0)
    assert torch.equal(scores(network), exact)
