import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from mocamp.families.registry import family_of
from mocamp.nn import products
from tests.helpers import random_network, random_rows, training_batch

needs_onednn = pytest.mark.skipif(not products.PROCESSOR.onednn, reason="needs oneDNN on an x86 processor")


def pretend(monkeypatch, **features):
    monkeypatch.setattr(products, "PROCESSOR", replace(products.PROCESSOR, **features))


def gradients(arch):
    network, draws = random_network(arch), random.Random(0)
    sources, targets = random_rows(draws, 37, shortest=5), random_rows(draws, 37, shortest=1)
    noise = torch.rand(37, 11, generator=torch.Generator().manual_seed(0))
    family_of(network).likelihood(network, training_batch(sources, targets, noise=noise)).loss.backward()
    return torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.grad is not None])


@needs_onednn
@pytest.mark.parametrize("arch", ["transformer", "cmlm_tiny", "aligned_tiny"])
def test_every_training_product_gives_the_plain_gradients(monkeypatch, arch):
    def error():
        return (gradients(arch) - plain).norm() / plain.norm()

    pretend(monkeypatch, slow_blas=False)
    plain = gradients(arch)
    with products.bf16_products(torch.device("cpu")):
        assert 1e-4 < error() < 0.1
    assert error() == 0
    pretend(monkeypatch, slow_blas=True)
    assert error() < 1e-5


@needs_onednn
@pytest.mark.parametrize("rows", [1, 7, 385, 1001])
@pytest.mark.parametrize("slow_blas", [False, True])
def test_every_decoding_product_follows_the_plain_one(monkeypatch, rows, slow_blas):
    pretend(monkeypatch, slow_blas=slow_blas)
    torch.manual_seed(0)
    x, weight, bias = torch.randn(rows, 64) * torch.rand(rows, 1), torch.randn(300, 64), torch.randn(300)
    expected = F.linear(x, weight, bias)
    for kind in (products.Projection, products.PackedProjection):
        torch.testing.assert_close(kind(weight, bias)(x), expected, atol=1e-4, rtol=0)
    for kind in (products.Int8Projection, *[products.FbgemmProjection] * products.PROCESSOR.fbgemm):
        errors = kind(weight, bias)(x) - expected
        assert (errors.norm(dim=1) < 0.02 * (expected - bias).norm(dim=1)).all()


@needs_onednn
def test_the_largest_levels_do_not_overflow_on_this_processor():
    product = products.Int8Projection(torch.ones(32, 512), None)
    torch.testing.assert_close(product(torch.ones(3, 512)), torch.full((3, 32), 512.0))


@pytest.mark.parametrize(("vnni", "portable", "highest"), [(False, False, 63), (True, False, 127), (True, True, 63)])
def test_weights_get_8_bits_only_where_they_are_sure_to_meet_vnni(monkeypatch, vnni, portable, highest):
    pretend(monkeypatch, vnni=vnni)
    weight = torch.randn(600, 9)
    levels, scales = products.int8_weight(weight, portable=portable)
    assert (levels.abs().amax(1) == highest).all()
    assert ((levels * scales[:, None] - weight).abs() <= 0.501 * scales[:, None]).all()


def test_rows_are_rounded_to_few_sizes_at_little_cost():
    sizes = {rows: len(products.with_round_rows(torch.empty(rows, 1))) for rows in range(128, 4096)}
    assert all(rows <= size <= rows * 17 / 16 for rows, size in sizes.items())
    assert len(set(sizes.values())) <= 81


def test_another_processor_gets_the_plain_product(monkeypatch):
    monkeypatch.setattr(products, "PROCESSOR", products.Processor())
    assert products.choose_projection(torch.empty(8, 1024), low_precision=True) is products.Projection
