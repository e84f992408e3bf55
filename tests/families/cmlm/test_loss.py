import copy
import random

import pytest
import torch

from mocamp.families.cmlm.loss import target_losses
from mocamp.families.cmlm.masking import favour_more_masks, remask_counts, training_mask
from mocamp.families.noise import fixed_noise
from mocamp.symbols import EOS
from tests.families.cmlm import oracle
from tests.helpers import assert_same_gradients, batch, random_network, random_rows


@pytest.mark.parametrize("seed", range(6))
def test_loss_and_gradients_match_the_oracle(seed):
    draws = random.Random(seed)
    options = {
        "share_all_embeddings": seed % 2,
        "decoder_normalize_before": seed % 3,
        "checkpoint_activations": seed > 3,
    }
    network = random_network(seed=seed, **options)
    literal = copy.deepcopy(network)
    sources, targets = random_rows(draws, 5), [*random_rows(draws, 4, shortest=1), [EOS]]
    noise = torch.rand(5, 1 + max(map(len, targets)))
    losses = target_losses(network, *network.read(batch(sources)), batch(targets), noise, 0.1)
    (losses.words + losses.length).sum().backward()

    masks = [row.nonzero()[:, 0].tolist() for row in training_mask(torch.tensor([len(t) - 1 for t in targets]), noise)]
    pairs = [oracle.loss(literal, *example, 0.1) for example in zip(sources, targets, masks, strict=True)]
    words, length = map(sum, zip(*pairs, strict=True))
    (words + length).backward()
    torch.testing.assert_close((losses.words.sum(), losses.length.sum()), (words, length), atol=1e-3, rtol=1e-5)
    assert losses.masked == sum(map(len, masks))
    assert_same_gradients(network, literal)


def test_a_batch_of_empty_targets_trains_the_length_alone():
    network = random_network()
    losses = target_losses(network, *network.read(batch([[5, EOS]] * 2)), batch([[EOS]] * 2), torch.rand(2, 2), 0.1)
    (losses.words + losses.length).sum().backward()
    assert (losses.masked, losses.words.sum().item()) == (0, 0)
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize("across", ["sentences", "seeds"])
def test_masks_are_uniform_in_count_and_place(across):
    noise = fixed_noise(torch.arange(20_000), 9)
    if across == "seeds":
        noise = torch.cat([fixed_noise(torch.tensor([7]), 9, seed) for seed in range(20_000)])
    masks = training_mask(torch.full((20_000,), 5), noise)
    assert (masks.sum(1).bincount() / 20_000).tolist() == pytest.approx([0, 0.2, 0.2, 0.2, 0.2, 0.2], abs=0.01)
    assert masks.float().mean(0).tolist() == pytest.approx([0.6] * 5 + [0] * 3, abs=0.012)


def test_a_bias_of_two_masks_the_larger_of_two_counts():
    noise = fixed_noise(torch.arange(20_000), 9)
    masks = training_mask(torch.full((20_000,), 5), favour_more_masks(noise, 2))
    assert (masks.sum(1).bincount() / 20_000).tolist() == pytest.approx([0, 0.04, 0.12, 0.2, 0.28, 0.36], abs=0.01)
    assert torch.equal(favour_more_masks(noise, 1), noise)


def test_fixed_noise_depends_on_the_id_alone():
    assert torch.equal(fixed_noise(torch.tensor([3, 7]), 9)[1, :4], fixed_noise(torch.tensor([7]), 4)[0])


def test_remask_counts_use_whole_numbers():
    assert int(10 * (1 - 9 / 10)) == 0  # what floating point would give
    assert remask_counts(torch.tensor([10]), 9, 10).item() == 1
