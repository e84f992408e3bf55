import random

import pytest
import torch
import torch.nn.functional as F

from mocamp.families.autoregressive.scoring import token_log_probs
from mocamp.formats.checkpoint import _STRAY
from mocamp.nn.output import top_k, word_log_probs
from mocamp.nn.primitives import dropout
from mocamp.symbols import EOS, PAD
from tests.helpers import batch, random_rows, stock_and_ours


@pytest.mark.parametrize(
    ("arch", "arguments"),
    [
        ("transformer", {}),
        ("transformer", {"encoder_normalize_before": True, "decoder_normalize_before": True}),
        ("transformer", {"decoder_normalize_before": True, "no_decoder_final_norm": True}),
        ("transformer", {"decoder_embed_dim": 12, "share_decoder_input_output_embed": True}),
        ("transformer", {"activation_fn": "gelu_accurate", "encoder_learned_pos": True, "share_all_embeddings": True}),
        ("bart_base", {}),
    ],
)
def test_our_blocks_compute_fairseqs_models(arch, arguments):
    stock, ours = stock_and_ours(arch, **arguments)
    assert ours.state_dict().keys() == {key for key in stock.state_dict() if not _STRAY.fullmatch(key)}
    draws = random.Random(0)
    source, target = batch(random_rows(draws, 4), "left"), batch(random_rows(draws, 4))
    inputs = F.pad(target[:, :-1], (1, 0), value=EOS).masked_fill(target == PAD, PAD)
    expected = stock(source, None, inputs)[0].log_softmax(2).gather(2, target[:, :, None])[:, :, 0] * (target != PAD)
    torch.testing.assert_close(token_log_probs(ours, source, target[:, None])[0][:, 0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("columns", "k"), [(10, 3), (1000, 1), (4099, 2), (50_000, 32)])
def test_top_k_is_torchs(columns, k):
    torch.manual_seed(0)
    scores = torch.randn(7, columns)
    scores[0, -1] = scores[1, 0] = 9
    assert all(map(torch.equal, top_k(scores, k), scores.topk(k)))


@pytest.mark.parametrize("kept", [0, 2_000_000, 2**25])
def test_the_chunked_output_layer_and_its_gradients(monkeypatch, kept):
    monkeypatch.setattr("mocamp.nn.output.KEPT_PROBABILITIES", kept)
    torch.manual_seed(0)
    states, weight = torch.randn(300, 8, requires_grad=True), torch.randn(9000, 8, requires_grad=True)
    rows, words, mix = torch.randint(300, (500,)), torch.randint(20, (500,)), torch.randn(2, 500)
    full = (states @ weight.T).log_softmax(1)
    results = []
    for picked, mean in (word_log_probs(states, weight, rows, words), (full[rows, words], full.mean(1)[rows])):
        results.append((picked, mean, *torch.autograd.grad(picked @ mix[0] + mean @ mix[1], (states, weight))))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_the_output_layer_under_autocast():
    states, weight = torch.randn(5, 8, requires_grad=True), torch.randn(9, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        picked, _ = word_log_probs(states, weight, torch.arange(5), torch.arange(5))
    picked.sum().backward()
    torch.testing.assert_close(picked, (states @ weight.T).log_softmax(1).diagonal(), atol=0.2, rtol=0)
    assert weight.grad.dtype == torch.float32


def test_dropout_drops_its_share_in_every_column():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(50_001, 4), 0.3, training=True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert dropped.max().item() == pytest.approx(1 / 0.7)
    assert dropout(dropped, 0.3, training=False) is dropped
