import json
import shutil

import pytest

from tests.helpers import read_lines
from tests.runner import fairseq


@pytest.fixture(scope="module")
def generate(data, cmlm):
    return lambda *flags, path=cmlm, **options: fairseq("generate", data, "--task cmlm --path", path, *flags, **options)


@pytest.fixture(scope="module")
def plain(generate):
    return generate()


def test_every_sentence_is_decoded_whatever_the_batch(generate, plain):
    assert len(plain.texts) == 21
    assert generate("--batch-size 1").texts == generate("--batch-size 8 --left-pad-source").texts == plain.texts


def test_a_teachers_settings_in_the_data_folder_change_nothing(data, cmlm, plain, tmp_path):
    path = shutil.copytree(data, tmp_path / "data") / "mocamp.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "decoding": {"beam": 4, "length_penalty": 2}}))
    assert fairseq("generate", path.parent, "--task cmlm --path", cmlm).texts == plain.texts


def test_nbest_steps_and_history(generate):
    outcome = generate(
        "--iter-decode-max-iter 3 --iter-decode-with-beam 4 --nbest 4 --print-step --retain-iter-history"
    )
    candidates = outcome.lines("H")["0"]
    assert len({len(text.split()) for _, text in candidates}) == 4
    assert [float(score) for score, _ in candidates] == sorted((float(score) for score, _ in candidates), reverse=True)
    assert outcome.lines("I")["0"] == [["3"]] * 4
    assert "0_3" not in outcome.lines("E") and outcome.lines("E")["0_2"] == [[text] for _, text in candidates]
    for (score, text), (scores,) in zip(candidates, outcome.lines("P")["0"], strict=True):
        assert sum(map(float, scores.split())) / len(text.split()) == pytest.approx(float(score), abs=1e-3)


def test_gold_length_and_scoring_references(generate, plain):
    references = [plain.lines("T")[str(index)][0][0] for index in range(21)]
    gold = generate("--cmlm-gold-length --max-len-b 3").texts
    assert [len(text.split()) for text in gold] == [len(text.split()) for text in references]
    assert generate("--score-reference").texts == references


def test_ensembles(generate, plain, cmlm, cmlm_run):
    assert generate(path=f"{cmlm}:{cmlm}").texts == plain.texts
    assert generate(path=f"{cmlm}:{cmlm_run / 'checkpoint2.pt'}").lines("P") != plain.lines("P")


def test_reranking_uses_the_teachers_own_scores(generate, data, cmlm, teacher):
    reranked = generate("--iter-decode-with-external-reranker --nbest 5", path=f"{cmlm}:{teacher}")
    stock = fairseq("generate", data, "--score-reference --required-batch-size-multiple 1 --path", teacher).lines("H")
    compared = 0
    for index, candidates in reranked.lines("H").items():
        scores = {text: float(score) for score, text in candidates}
        assert list(scores.values()) == sorted(scores.values(), reverse=True)
        ((score, reference),) = stock[index]
        if reference in scores:
            compared += 1
            assert scores[reference] == pytest.approx(float(score), abs=1e-3)
    assert compared


def test_half_precision(generate, plain):
    assert sum(map(str.__eq__, generate("--fp16").texts, plain.texts)) >= 19


def test_interactive(raw, data, cmlm, plain):
    text = "\n".join([*read_lines(raw / "test.en")[:3], "", "the dog " * 600]) + "\n"
    flags = ("--task cmlm --buffer-size 2 --bpe sentencepiece --sentencepiece-model", data / "sentencepiece.model")
    texts = fairseq("interactive", data, *flags, "--path", cmlm, stdin=text).texts
    assert len(texts) == 5 and texts[:3] == plain.texts[:3]


@pytest.mark.parametrize(
    "flags",
    [
        "--sampling",
        "--nbest 3 --iter-decode-with-beam 2",
        "--nbest 2 --cmlm-gold-length",
        "--iter-decode-max-iter 0",
        "--iter-decode-with-beam 0",
        "--iter-decode-with-beam 100000",
        "--iter-decode-with-external-reranker",
        "--beam 4",
        "--lenpen 0.6",
        "--prefix-size 1",
        "--no-repeat-ngram-size 3",
        "--print-alignment",
        "--min-len 9 --max-len-b 5",
    ],
)
def test_a_flag_that_cannot_be_honoured_is_named(generate, flags):
    assert generate(flags, check=False).refused(flags.split()[0])


def test_the_wrong_task_says_which_to_use(generate, data, cmlm, teacher):
    assert fairseq("generate", data, "--path", cmlm, "--iter-decode-max-iter 10", check=False).refused(
        "add --task cmlm"
    )
    assert fairseq("generate", data, "--task seq2seq --path", cmlm, check=False).refused("--task cmlm")
    assert generate(path=teacher, check=False).refused("--task seq2seq")
    assert generate(path=data / "nothing.pt", check=False).refused("nothing.pt")
