import math
import random
from collections import Counter

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator

from mocamp.decoding import Decoding
from mocamp.families.autoregressive.outputs import beam_search
from mocamp.families.ensemble import Ensemble
from mocamp.symbols import BOS, EOS, PAD
from tests.helpers import assert_same_candidates, batch, dictionary, found, needs_cuda, random_rows, stock_and_ours


@torch.no_grad()
def next_log_probs(stock, source, tokens):
    return stock(torch.tensor([source]), None, torch.tensor([[EOS, *tokens]]))[0][0, -1].log_softmax(0).tolist()


def literal_search(stock, source, decoding, forced=()):
    """Diverse beam search on Python lists, running the stock model afresh on every prefix."""
    width, size = decoding.beam // decoding.groups, decoding.no_repeat_ngram
    beams, finished = ([list(start) for _ in range(decoding.groups)] for start in ([([*forced], 0.0)], []))
    for step in range(len(forced), decoding.max_len_b + 1):
        taken = Counter()
        for group, done in enumerate(finished):
            if len(done) >= width:
                continue
            options = []
            for tokens, score in beams[group]:
                seen = {tuple(tokens[i : i + size]) for i in range(len(tokens) - size + 1)} if size else set()
                for word, gain in enumerate(next_log_probs(stock, source, tokens)):
                    banned = word == PAD or (word == EOS and step < decoding.min_len) or (*tokens, word)[-size:] in seen
                    if not banned and (word == EOS or step < decoding.max_len_b):
                        options.append(([*tokens, word], score + gain))
            options.sort(key=lambda option: decoding.diversity * taken[option[0][-1]] - option[1])
            taken.update(tokens[-1] for tokens, _ in options[:width])
            done += [option for option in options[:width] if option[0][-1] == EOS][: width - len(done)]
            beams[group] = [option for option in options[: 2 * width] if option[0][-1] != EOS][:width]
    results = [(tokens, score / len(tokens) ** decoding.length_penalty) for done in finished for tokens, score in done]
    return sorted(results, key=lambda result: -result[1])


@pytest.mark.parametrize("seed", range(10))
def test_beam_search_is_fairseqs(seed):
    draws = random.Random(seed)
    pairs = [stock_and_ours(seed=seed + member) for member in range(1 + (seed % 5 == 0))]
    beam, penalty, shortest = draws.randint(1, 6), draws.choice([0.0, 1.0, 2.0]), draws.randint(1, 3)
    source = batch(random_rows(draws, 7))
    generator = SequenceGenerator(
        [stock for stock, _ in pairs], dictionary(), beam, max_len_b=20, len_penalty=penalty, min_len=shortest
    )
    expected = generator.generate([], {"net_input": {"src_tokens": source, "src_lengths": (source != PAD).sum(1)}})
    decoding = Decoding(beam=beam, length_penalty=penalty, min_len=shortest, max_len_b=20)
    ours = beam_search([network for _, network in pairs], source, decoding)
    for index, theirs in enumerate(expected):
        assert_same_candidates(found(ours, index), [(one["tokens"].tolist(), one["score"].item()) for one in theirs])


@pytest.mark.parametrize(("beam", "groups", "ngram"), [(4, 4, 0), (6, 3, 0), (6, 2, 2), (3, 1, 1), (3, 1, 3)])
def test_diversity_and_blocking_match_the_oracle(beam, groups, ngram):
    stock, network = stock_and_ours(seed=beam + ngram)
    sources = random_rows(random.Random(groups), 2)
    decoding = Decoding(beam=beam, groups=groups, diversity=1.5, no_repeat_ngram=ngram, max_len_b=7)
    ours = beam_search([network], batch(sources), decoding)
    for index, source in enumerate(sources):
        assert_same_candidates(found(ours, index), literal_search(stock, source, decoding))


@pytest.mark.parametrize(("start", "ngram"), [([7], 0), ([5, 6, 5, 6], 2), (list(range(5, 12)), 0)])
def test_a_forced_start_matches_the_oracle(start, ngram):
    (stock, network), source = stock_and_ours(), [8, 9, 10, EOS]
    decoding = Decoding(beam=3, no_repeat_ngram=ngram, max_len_b=7)
    ours = beam_search([network], batch([source]), decoding, start)
    assert_same_candidates(found(ours, 0), literal_search(stock, source, decoding, start))


@pytest.mark.parametrize("force_bos", [False, True])
def test_scores_of_pairs_match_the_oracle(force_bos):
    pairs, draws = [stock_and_ours(seed=seed) for seed in range(2)], random.Random(0)
    sources, targets = random_rows(draws, 3), [[BOS] * force_bos + row for row in random_rows(draws, 3, longest=5)]

    def literal_score(source, target):
        total = 0.0
        for step in range(force_bos, len(target)):
            each = [math.exp(next_log_probs(stock, source, target[:step])[target[step]]) for stock, _ in pairs]
            total += math.log(sum(each) / len(each))
        return total / len(target) ** 0.5

    decoding = Decoding(length_penalty=0.5, force_bos=force_bos)
    scores = Ensemble([network for _, network in pairs]).score_rows(sources, targets, decoding)
    assert scores == pytest.approx(list(map(literal_score, sources, targets)), abs=1e-4)


def test_blocking_really_blocks():
    def repeats(size):
        candidates = beam_search([network], source, Decoding(no_repeat_ngram=size, min_len=15, max_len_b=15))
        rows = [tokens for index in range(4) for tokens, _ in found(candidates, index)]
        return any(len({tuple(row[i : i + 2]) for i in range(len(row) - 1)}) < len(row) - 1 for row in rows)

    network, source = stock_and_ours()[1], batch(random_rows(random.Random(0), 4))
    assert repeats(0) and not repeats(2)


def test_samples_follow_the_model():
    stock, network = stock_and_ours()
    torch.manual_seed(0)
    ours = beam_search([network], batch([[5, EOS]] * 200), Decoding(beam=50, sampling=True, min_len=0, max_len_b=1))
    expected = torch.tensor(next_log_probs(stock, [5, EOS], [])).index_fill(0, torch.tensor(PAD), -torch.inf).softmax(0)
    torch.testing.assert_close(
        ours.tokens[:, :, 0].flatten().bincount(minlength=24) / 10_000, expected, atol=0.02, rtol=0
    )


def test_each_source_has_its_own_cap_and_can_open_with_bos():
    decoding = Decoding(min_len=9, max_len_a=1, max_len_b=0, force_bos=True)
    ours = beam_search([stock_and_ours()[1]], batch([[5, EOS], [5, 6, 7, EOS]]), decoding)
    assert [{len(tokens) - 1 for tokens, _ in found(ours, index)} for index in (0, 1)] == [{2}, {4}]
    assert ours.capped.all() and (ours.tokens[:, :, 0] == BOS).all()


@needs_cuda
def test_cuda_finds_what_the_cpu_finds():
    network, source = stock_and_ours()[1], batch(random_rows(random.Random(0), 4))
    decoding = Decoding(beam=4, groups=2, no_repeat_ngram=2, max_len_b=12)
    expected, ours = beam_search([network], source, decoding), beam_search([network.cuda()], source.cuda(), decoding)
    for index in range(4):
        assert_same_candidates(found(ours, index), found(expected, index))
