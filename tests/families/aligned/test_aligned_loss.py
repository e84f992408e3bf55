"""The likelihood, the best alignment and the bigram overlap, against a list of all alignments."""

import copy
import random
from functools import partial

import pytest
import torch

from mocamp.families.aligned import normalizers
from mocamp.families.aligned.ctc import as_columns, likeliest_alignment
from mocamp.families.aligned.loss import candidate_log_likelihoods, target_losses
from mocamp.families.base import Batch
from mocamp.families.noise import fixed_noise
from mocamp.families.registry import family_of
from mocamp.symbols import EOS, PAD
from tests.families.aligned import oracle
from tests.helpers import assert_same_gradients, batch, random_network

# With doubles, a bigram that comes twice, a target that fills every slot, an empty one, and two that do not fit.
PAIRS = [
    ([5, 6], [7, 8, 9]),
    ([5, 9], [7, 7, 8]),
    ([4, 4], [7, 8, 7, 8]),
    ([8], [9, 9, 4]),
    ([6], []),
    ([], [5]),
    ([7], [4, 4, 4]),
    ([], [4, 5, 6]),
]
FITTING = 6


def as_batch(seed):
    source, target = (batch([[*pair[side], EOS] for pair in PAIRS]) for side in range(2))
    noise = partial(fixed_noise, torch.arange(len(PAIRS)), seed=seed)
    return Batch(source=source, target=target, smoothing=0.1, noise=noise)


@pytest.mark.parametrize(
    "options",
    [
        {"aligned_glance": 0.0, "aligned_refine": 0.0},
        {"aligned_glance": 0.9, "aligned_refine": 0.0},
        {"aligned_glance": 0.5, "aligned_refine": 0.5},
        {"aligned_overlap": True, "aligned_refine": 0.3},
    ],
    ids=["plain", "glancing", "refining", "overlap"],
)
def test_the_loss_and_its_gradient(options):
    ours = random_network("aligned_tiny", 3, vocabulary=10, share_all_embeddings=True, **options).train()
    literal, pairs = copy.deepcopy(ours), as_batch(seed=1)
    losses = target_losses(ours, ours.read(pairs.source), pairs).total

    expected, kinds = [], set()
    for (source, words), noise in zip(PAIRS[:FITTING], pairs.noise(8).tolist(), strict=False):
        shown, refines = oracle.hints(literal, [*source, EOS], words, noise)
        log_probs = oracle.slot_log_probs(literal, [*source, EOS], shown)
        if options.get("aligned_overlap"):
            expected.append((len(words) + 1) * (1 - oracle.overlap(log_probs, words, shown)) + 0 * log_probs.sum())
        else:
            expected.append(oracle.likelihood_loss(log_probs, words, shown, pairs.smoothing))
        kinds.add("refines" if refines else "glances" if shown else "plain")

    assert ("refines" in kinds) == (options["aligned_refine"] > 0)
    assert ("glances" in kinds) == (options.get("aligned_glance", 0) > 0)
    torch.testing.assert_close(losses, torch.cat([torch.stack(expected), torch.zeros(2)]), atol=1e-4, rtol=1e-4)
    losses.sum().backward()
    sum(expected).backward()
    assert_same_gradients(ours, literal)


def test_targets_that_do_not_fit_are_counted():
    network = random_network("aligned_tiny")
    likelihood = family_of(network).likelihood(network, as_batch(seed=0))
    assert likelihood.logged["unfit"] == (200, len(PAIRS))
    assert likelihood.size == sum(len(words) + 1 for _, words in PAIRS[:FITTING])


@pytest.mark.parametrize("seed", range(5))
def test_the_likeliest_alignment(seed):
    torch.manual_seed(seed)
    draws = random.Random(seed)
    texts = [[draws.randrange(4, 7) for _ in range(draws.randint(0, 3))] for _ in range(6)]
    slot_counts, scores = [draws.randint(5, 6) for _ in texts], torch.randn(6, 6, 7)
    targets = as_columns(batch([[*text, EOS] for text in texts]), torch.tensor(slot_counts))
    columns = likeliest_alignment(scores.gather(2, targets.tokens[:, None].expand(-1, 6, -1)), targets)
    for text, count, own, found in zip(texts, slot_counts, scores, targets.tokens.gather(1, columns), strict=True):
        assert tuple(found[:count].tolist()) == max(oracle.alignments_of(text, count), key=partial(oracle.score, own))


def test_a_candidates_score_is_its_likelihood():
    network, sources = random_network("aligned_tiny", 1), [[5, 6, EOS], [7, EOS]]
    texts = [[[7, 7, 8], [9]], [[], [4, 5]]]
    candidates = batch([[*text, EOS] for own in texts for text in own]).unflatten(0, (2, 2))
    candidates = torch.cat([candidates, torch.full_like(candidates[:, :1], PAD)], 1)  # an unused place
    scores = candidate_log_likelihoods(network, network.read(batch(sources)), batch(sources), candidates)
    expected = [
        [-oracle.likelihood_loss(oracle.slot_log_probs(network, source), text, {}, 0).item() for text in own]
        for source, own in zip(sources, texts, strict=True)
    ]
    torch.testing.assert_close(scores[:, :2], torch.tensor(expected))
    assert scores.isfinite().all()


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_a_sure_and_right_prediction_keeps_its_small_gradient_in_low_precision(precision):
    torch.manual_seed(0)
    weight = torch.nn.functional.normalize(torch.randn(20, 64), dim=1).requires_grad_()
    states = (10 * weight).detach().requires_grad_()  # each row gives its own word a probability of about 0.998
    right_logits = (states * weight).sum()
    ours = normalizers.log_normalizers(states, weight, precision).sum() - right_logits
    exact = (states @ weight.T).logsumexp(1).sum() - right_logits
    found, expected = (torch.autograd.grad(loss, [states, weight], retain_graph=True) for loss in (ours, exact))
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < 0.05 * other.norm()


@pytest.mark.parametrize("kept", [0, 100, 10**6])
def test_normalizers_whether_kept_or_computed_again(kept, monkeypatch):
    monkeypatch.setattr(normalizers, "KEPT_PROBABILITIES", kept)
    monkeypatch.setattr(normalizers, "chunk_rows", lambda *unused: 4)
    torch.manual_seed(0)
    inputs, upstream = [torch.randn(rows, 5, requires_grad=True) for rows in (11, 20)], torch.randn(11)
    ours, expected = normalizers.log_normalizers(*inputs), (inputs[0] @ inputs[1].T).logsumexp(1)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, inputs, upstream) for one in (ours, expected)))
