import math
import random

import pytest
import torch
from fairseq.iterative_refinement_generator import IterativeRefinementGenerator

from mocamp.decoding import Decoding
from mocamp.families.candidates import Request
from mocamp.families.cmlm.search import mask_predict
from mocamp.formats.checkpoint import load_weights
from mocamp.symbols import BOS, EOS, PAD, UNK
from tests.families.cmlm import oracle
from tests.helpers import (
    assert_same_candidates,
    batch,
    dictionary,
    found,
    needs_cuda,
    operations,
    random_network,
    random_rows,
    stock_and_ours,
)


@pytest.mark.parametrize("seed", range(24))
def test_search_matches_the_oracle(seed):
    draws = random.Random(seed)
    shape = {f"{side}_normalize_before": draws.random() < 0.5 for side in ("encoder", "decoder")}
    networks = [random_network(seed=seed + member, **shape) for member in range(1 + (seed % 6 == 0))]
    passes, lengths = draws.choice([1, 2, 3, 4, 7, 10, 16]), draws.randint(1, 5)
    sources = random_rows(draws, draws.randint(1, 3))
    ours = mask_predict(
        networks, batch(sources, draws.choice(["left", "right"])), Decoding(passes=passes, lengths=lengths)
    )
    for index, source in enumerate(sources):
        assert_same_candidates(found(ours, index), oracle.mask_predict(networks, source, passes, lengths))


def test_the_random_networks_are_a_real_test():
    """Their words vary, and later passes change them."""
    ours = mask_predict(
        [random_network()], batch(random_rows(random.Random(0), 8)), Decoding(), Request(keep_history=True)
    )
    changed = (ours.history[:, :, 0] != ours.history[:, :, -1]).sum() / (ours.tokens > EOS).sum()
    assert len(ours.tokens.unique()) > 10 and changed > 0.2


@pytest.mark.parametrize("passes", [1, 3, 20])
def test_every_length_from_one_word_to_the_limit(passes):
    network, source = random_network(max_target_positions=7), [5, 6, 7, EOS]
    ours = found(mask_predict([network], batch([source]), Decoding(passes=passes, lengths=9)), 0)
    assert sorted(len(tokens) for tokens, _ in ours) == [2, 3, 4, 5, 6, 7]
    assert_same_candidates(ours, oracle.mask_predict([network], source, passes, 9))


def test_a_large_vocabulary_in_several_chunks():
    network = random_network(vocabulary=9001, max_target_positions=60)
    sources = random_rows(random.Random(0), 4, vocabulary=9001)
    ours = mask_predict([network], batch(sources), Decoding(passes=3, lengths=6))
    assert (ours.tokens != PAD).sum() > 2 * 192
    for index, source in enumerate(sources):
        assert_same_candidates(found(ours, index), oracle.mask_predict([network], source, 3, 6))


def test_history_follows_the_papers_schedule():
    network, source, reference = random_network(), [5, 6, EOS], [*range(4, 16), EOS]
    ours = mask_predict(
        [network], batch([source]), Decoding(passes=3), Request(reference=batch([reference]), keep_history=True)
    )
    assert ours.predicted[0, 0].sum(1).tolist() == [12, 8, 4]
    assert ours.history[0, 0, :, :-1].tolist() == oracle.refine([network], source, 12, 3)[0]


def test_scoring_references_follows_the_search():
    draws, network = random.Random(1), random_network()
    sources, references = random_rows(draws, 5), random_rows(draws, 5, shortest=1)
    ours = mask_predict(
        [network], batch(sources), Decoding(passes=4), Request(reference=batch(references), force_words=True)
    )
    for index, (source, reference) in enumerate(zip(sources, references, strict=True)):
        confidence = oracle.refine([network], source, len(reference) - 1, 4, forced=reference)[1]
        assert_same_candidates(found(ours, index), [(reference, sum(map(math.log, confidence)) / len(confidence))])


def test_special_symbols_are_never_predicted_however_likely():
    network = random_network(decoder_normalize_before=True)
    with torch.no_grad():
        network.decoder.layer_norm.bias.fill_(5)
        network.decoder.output_projection.weight[[BOS, PAD, EOS]] = 1
    ours = mask_predict([network], batch(random_rows(random.Random(0), 6)), Decoding())
    for index in range(6):
        assert all(min(tokens[:-1]) > EOS and tokens[-1] == EOS for tokens, _ in found(ours, index))


def test_length_limits_are_each_sources_own():
    sources, decoding = [[5, EOS], [5, 6, 7, 8, EOS]], Decoding(lengths=9, min_len=2, max_len_a=1, max_len_b=1)
    ours = mask_predict([random_network()], batch(sources), decoding)
    assert [sorted(len(tokens) - 1 for tokens, _ in found(ours, index)) for index in (0, 1)] == [
        [2, 3],
        [2, 3, 4, 5, 6],
    ]


def test_output_does_not_depend_on_the_batch():
    network, sources = random_network(), random_rows(random.Random(2), 12)
    together = mask_predict([network], batch(sources), Decoding())
    for index, source in enumerate(sources):
        assert_same_candidates(found(together, index), found(mask_predict([network], batch([source]), Decoding()), 0))


def test_passes_never_read_a_value_back():
    """On a GPU, each of these operations would make the host wait."""
    with operations() as names:
        mask_predict([random_network()], batch(random_rows(random.Random(0), 4)), Decoding(passes=5))
    first_pass = names.index("sort")
    assert names[first_pass:].count("log_softmax") >= 5
    assert not {"nonzero", "_local_scalar_dense", "masked_select", "item", "is_nonzero"} & set(names[first_pass:])


@pytest.mark.parametrize("seed", range(4))
def test_stock_models_decode_as_in_stock_fairseq(seed):
    stock, ours = stock_and_ours("cmlm_transformer", seed, share_all_embeddings=False, max_target_positions=300)
    with torch.no_grad():  # stock would predict the special symbols, and lengths without a word
        stock.decoder.output_projection.weight[: UNK + 1] = 0
        stock.decoder.embed_length.weight[:3] = stock.decoder.embed_length.weight[30:] = 0
    load_weights(ours, stock.state_dict(), torch.zeros(2), "stock")
    sources = random_rows(random.Random(seed), 4)
    generator = IterativeRefinementGenerator(dictionary(), max_iter=9, adaptive=False)
    inputs = {"src_tokens": batch([[BOS, *source] for source in sources]), "src_lengths": None}
    expected = [best["tokens"][1:].tolist() for (best,) in generator.generate([stock], {"net_input": inputs})]
    candidates = mask_predict([ours], batch(sources), Decoding(passes=10, lengths=1))
    assert [found(candidates, index)[0][0] for index in range(4)] == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_half_precision_stays_close(device):
    network, source = random_network(), batch(random_rows(random.Random(0), 8))
    reference = batch(random_rows(random.Random(1), 8, shortest=1))
    full = mask_predict([network], source, Decoding(passes=1), Request(reference=reference, force_words=True))
    network.to(device).half()
    half = mask_predict(
        [network], source.to(device), Decoding(passes=1), Request(reference=reference.to(device), force_words=True)
    )
    torch.testing.assert_close(half.scores.cpu(), full.scores, atol=0.05, rtol=0)
    assert mask_predict([network], source.to(device), Decoding()).scores.isfinite().all()


@needs_cuda
def test_cuda_matches_the_oracle():
    network, sources = random_network(), random_rows(random.Random(0), 4)
    expected = [oracle.mask_predict([network], source, 10, 5) for source in sources]
    ours = mask_predict([network.cuda()], batch(sources).cuda(), Decoding())
    for index in range(4):
        assert_same_candidates(found(ours, index), expected[index])
