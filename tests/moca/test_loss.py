import random

import pytest
import torch

from mocamp.families.autoregressive.scoring import prefix_tree
from mocamp.families.candidates import Candidates
from mocamp.moca.candidates import rank_candidates
from mocamp.moca.loss import Objective, late_position_weights, moca_losses
from mocamp.moca.shadow import Shadow
from mocamp.symbols import EOS
from tests.helpers import assert_same_gradients, batch, random_rows, scramble, stock_and_ours, training_batch


def text(ids):
    return " ".join(str(index) for index in ids if index > EOS)


def overlap(hypothesis, reference):
    """Coarse, so that ties are common."""
    return float(len(set(hypothesis.split()) & set(reference.split())) - len(hypothesis.split()) // 3)


def judge(comparisons):
    return [[overlap(hypothesis, *one.references) for hypothesis in one.hypotheses] for one in comparisons]


def as_candidates(groups):
    tokens = batch([row for group in groups for row in group]).unflatten(0, (len(groups), -1))
    scores = torch.zeros(tokens.shape[:2])
    return Candidates(tokens=tokens, log_probs=tokens.float(), scores=scores, capped=scores.bool())


def literal_loss(stock, source, reference, candidates, objective, smoothing):
    """The paper's steps 2 to 5 for one source, running the stock model once for each sequence."""

    def log_probs(target):
        return stock(torch.tensor([source]), None, torch.tensor([[EOS, *target[:-1]]]))[0][0].log_softmax(1)

    def score(target):
        n, table = len(target), log_probs(target)
        late = [n / ((n + 1 - t) ** 2 * sum(1 / i**2 for i in range(1, n + 1))) for t in range(1, n + 1)]
        weights = late if objective.late_weights else [1] * n
        return sum(weights[t] * table[t, target[t]] for t in range(n)) / n**objective.length_exponent

    def quality(target):
        return overlap(text(target), text(reference))

    ordered = sorted(dict.fromkeys(map(tuple, candidates)), key=lambda target: -quality(target))
    scores = [score(target) for target in ordered]
    ranking = sum(
        (scores[j] - scores[i] + (j - i) * objective.margin).clamp(min=0)
        for j in range(len(ordered))
        for i in range(j)
        if quality(ordered[i]) != quality(ordered[j])
    )
    table = log_probs(reference)
    terms = [-(1 - smoothing) * table[t, word] - smoothing * table[t].mean() for t, word in enumerate(reference)]
    return ranking + objective.likelihood_weight * sum(terms) / len(terms)


@pytest.mark.parametrize("seed", range(8))
def test_loss_and_gradients_match_the_oracle(seed):
    draws = random.Random(seed)
    stock, network = stock_and_ours("bart_base" if seed % 2 else "transformer", seed)
    objective = Objective(
        margin=draws.choice([0.001, 0.3]),
        length_exponent=draws.choice([0.6, 1.0, 2.0]),
        likelihood_weight=draws.choice([0.01, 1.0]),
        late_weights=seed % 4 < 2,
    )
    smoothing = draws.choice([0, 0.1])
    # Three words give shared prefixes, duplicates and empty candidates. The last source's candidates are all equal.
    sources, references = random_rows(draws, 3), random_rows(draws, 3, longest=5, vocabulary=7)
    groups = [*(random_rows(draws, 8, longest=4, vocabulary=7) for _ in range(2)), [[4, 5, EOS]] * 8]
    ranked = rank_candidates(as_candidates(groups), [text(row) for row in references], text, judge)
    ours = moca_losses(network, training_batch(sources, references, smoothing=smoothing), ranked, objective)
    expected = sum(
        literal_loss(stock, *example, objective, smoothing) for example in zip(sources, references, groups, strict=True)
    )
    assert ours.ranking > 0 and ranked.present[2].sum() == 1
    torch.testing.assert_close(ours.total, expected, atol=1e-3, rtol=1e-5)
    ours.total.backward()
    expected.backward()
    assert_same_gradients(network, stock)


def test_training_makes_the_best_candidate_likeliest():
    network, pair = stock_and_ours()[1], training_batch([[9, EOS]], [[4, 5, EOS]])
    ranked = rank_candidates(as_candidates([[[6, 7, EOS], [4, 7, EOS], [4, 5, EOS]]]), ["4 5"], text, judge)
    assert ranked.candidates.tokens[0].tolist() == [[4, 5, EOS], [4, 7, EOS], [6, 7, EOS]]
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(40):
        losses = moca_losses(network, pair, ranked, Objective(margin=1, length_exponent=1, likelihood_weight=0))
        optimizer.zero_grad()
        losses.total.backward()
        optimizer.step()
    assert (losses.right_pairs, losses.pairs, losses.ranking) == (3, 3, 0)


def test_shared_prefixes_are_computed_once():
    tree = prefix_tree(batch([[4, 5, 6, EOS], [4, 5, 7, EOS], [4, EOS]])[None], start_token=EOS)
    assert tree.tokens.tolist() == [EOS, 4, 5, 6, 7]


def test_late_weights_have_mean_one_and_stress_the_last_token():
    weights = late_position_weights(torch.tensor([[50]]), 60)[0, 0]
    assert weights.sum().item() == pytest.approx(50) and weights[49].item() / 50 == pytest.approx(0.615, abs=0.001)


@pytest.mark.parametrize("momentum", [0.0, 0.9, 1.0])
def test_the_shadow_matches_the_closed_form_with_tied_embeddings(momentum):
    online = stock_and_ours(share_all_embeddings=True)[1].half()
    shadow, steps = Shadow(online, momentum), []
    expected = {name: weight.double() * momentum**5 for name, weight in online.state_dict().items()}
    for step in range(1, 6):
        shadow.follow(scramble(online, step))
        steps.append({name: weight.double() for name, weight in online.state_dict().items()})
    for name, weight in shadow.network.state_dict().items():
        moved = sum((1 - momentum) * momentum ** (4 - index) * step[name] for index, step in enumerate(steps))
        assert weight.dtype == torch.float32
        torch.testing.assert_close(weight, (expected[name] + moved).float())
    assert not shadow.network.training and not any(weight.requires_grad for weight in shadow.network.parameters())
