import copy
import math
import random

import pytest
import torch

from mocamp.decoding import Decoding
from mocamp.families.candidates import Request
from mocamp.families.cmlm.masking import training_mask
from mocamp.families.cmlm.scoring import replayed_log_probs
from mocamp.families.cmlm.search import mask_predict
from mocamp.moca.candidates import rank_candidates
from mocamp.moca.loss import Objective, moca_losses
from mocamp.symbols import EOS
from tests.families.cmlm import oracle
from tests.helpers import assert_same_gradients, batch, random_network, random_rows, training_batch
from tests.moca.test_loss import judge, overlap, text

OBJECTIVE = Objective(margin=0.2, length_exponent=1, likelihood_weight=0.5)


def literal_score(network, source, history, predicted):
    """Run the shadow's passes again, one at a time, and keep each word's latest log-probability."""
    states, confidence = oracle.encode(network, source)[0], {}
    for words, masked in zip(history, predicted, strict=True):
        table = oracle.decode(network, states, [oracle.MASK if m else w for w, m in zip(words, masked, strict=True)])
        confidence.update({i: table[i, word] for i, word in enumerate(words) if masked[i]})
    return sum(confidence.values()) / len(confidence)


@pytest.mark.parametrize("seed", range(6))
def test_loss_and_gradients_match_the_oracle(seed):
    draws, network, shadow = random.Random(seed), random_network(seed=seed), random_network(seed=seed + 9)
    literal, sources, references = copy.deepcopy(network), random_rows(draws, 3), random_rows(draws, 3)
    decoding = Decoding(passes=draws.choice([1, 3, 10]), lengths=5, max_len_b=draws.choice([3, 9]))
    found = mask_predict([shadow], batch(sources), decoding, Request(keep_history=True))
    ranked = rank_candidates(found, [text(row) for row in references], text, judge)
    noise = torch.rand(3, 1 + max(map(len, references)))
    ours = moca_losses(network, training_batch(sources, references, smoothing=0.1, noise=noise), ranked, OBJECTIVE)

    expected, masks = 0, training_mask(torch.tensor([len(row) - 1 for row in references]), noise)
    for b, (source, reference) in enumerate(zip(sources, references, strict=True)):
        pairs = []
        for k in range(5):
            if math.isfinite(found.scores[b, k]):
                size = found.tokens[b, k].tolist().index(EOS)
                passes = (part[b, k, :, :size].tolist() for part in (found.history, found.predicted))
                quality = overlap(text(found.tokens[b, k].tolist()), text(reference))
                pairs.append((quality, literal_score(literal, source, *passes)))
        pairs.sort(key=lambda pair: -pair[0])
        for j, (quality, score) in enumerate(pairs):
            expected += sum((score - s + (j - i) * 0.2).relu() for i, (q, s) in enumerate(pairs) if q > quality)
        likelihood = sum(oracle.loss(literal, source, reference, masks[b].nonzero()[:, 0].tolist(), 0.1))
        expected += 0.5 * likelihood / (len(reference) / 2)
    assert ours.pairs > 0
    torch.testing.assert_close(ours.total, expected, atol=1e-3, rtol=1e-5)
    ours.total.backward()
    expected.backward()
    assert_same_gradients(network, literal)


@pytest.mark.parametrize("passes", [1, 4, 16])
def test_the_replay_gives_the_searchs_own_confidences(passes):
    network, source = random_network(), batch(random_rows(random.Random(passes), 4))
    found = mask_predict([network], source, Decoding(passes=passes), Request(keep_history=True))
    replayed = replayed_log_probs(network, network.read(source)[0], found.history, found.predicted)
    torch.testing.assert_close(replayed, found.log_probs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("case", ["all equal", "none finite"])
def test_a_batch_without_a_pair_trains_every_weight_on_its_references(case):
    network, pair = random_network(), training_batch([[5, EOS]], [[6, EOS]], smoothing=0.1, noise=torch.rand(1, 3))
    found = mask_predict([network], pair.source, Decoding(), Request(keep_history=True))
    if case == "none finite":
        found.scores[0] = torch.tensor([math.nan, math.inf, -math.inf, math.nan, math.nan])
    ranked = rank_candidates(found, ["6"], lambda ids: "", judge)
    losses = moca_losses(network, pair, ranked, OBJECTIVE)
    losses.total.backward()
    assert (losses.pairs, losses.ranking, ranked.present.sum()) == (0, 0, case == "all equal")
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
