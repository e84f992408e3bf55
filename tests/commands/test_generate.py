import itertools
import json
import subprocess
import sys

import pytest

import mocamp as api
from mocamp.api.windows import prompt_windows
from mocamp.commands.helpers.trace import format_trace
from tests.helpers import needs_cuda, read_lines, write_lines
from tests.runner import ROOT, fairseq, mocamp


@pytest.fixture(scope="module")
def model(cmlm_model):
    return api.load(cmlm_model, device="cpu")


def test_every_interface_gives_the_same_text(raw, data, cmlm, cmlm_model, model, teacher, teacher_model):
    texts, flags = read_lines(raw / "test.en"), "--post-process sentencepiece --required-batch-size-multiple 1 --path"
    expected = fairseq("generate", data, "--task cmlm", flags, cmlm).texts
    assert model.generate(texts) == expected
    assert mocamp("generate", cmlm_model, stdin="\n".join(texts)).out.splitlines() == expected
    assert mocamp("generate", cmlm_model, "--input", data / "test.jsonl").out.splitlines() == expected
    assert api.load(teacher_model).generate(texts) == fairseq("generate", data, flags, teacher).texts


def test_fast_mode_is_the_same_everywhere(raw, data, cmlm, cmlm_model, model):
    texts = read_lines(raw / "test.en")
    fast, exact = (model.results(texts, nbest=5, fast=choice) for choice in (True, None))
    assert fast != exact
    flags = "--task cmlm --cmlm-fast --nbest 5 --post-process sentencepiece --path"
    theirs = fairseq("generate", data, flags, cmlm).lines("H")
    ours = map(json.loads, mocamp("generate", cmlm_model, "--fast --nbest 5 --input", raw / "test.en").out.splitlines())
    for index, (result, line) in enumerate(zip(fast, ours, strict=True)):
        expected = [candidate.text for candidate in result.candidates]
        assert [text for _, text in theirs[str(index)]] == [one["text"] for one in line["candidates"]] == expected


def test_one_output_for_each_input(cmlm_model, model):
    first, second = model.generate(["the dog sees a cat", "a fox helps the goat"])
    outcome = mocamp("generate", cmlm_model, stdin="\ufeffthe dog\tsees a\rcat\r\n\r\n \r\na fox\u2028helps the goat")
    assert outcome.out == f"{first}\n\n\n{second}\n" and model.generate([]) == []


def test_cut_inputs_and_capped_outputs_are_reported_by_line(cmlm_model, model):
    outcome = mocamp("generate", cmlm_model, "--max-len-b 3 --passes 1", stdin="\n" + "the dog " * 600)
    assert len(outcome.out.splitlines()) == 2
    assert (
        "line 2: the input has 1,201 tokens" in outcome.err
        and "line 2: the output reached the length cap" in outcome.err
    )
    with pytest.warns(UserWarning, match="text 1: the input has"):
        model.generate(["the dog", "the dog " * 600], passes=1, lengths=1)


def test_nbest_and_trace(cmlm_model):
    outcome = mocamp("generate", cmlm_model, "--nbest 3 --trace --passes 3", stdin="the old dog sees a cat\n\n")
    first, blank = map(json.loads, outcome.out.splitlines())
    scores = [candidate["score"] for candidate in first["candidates"]]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True) and (blank["line"], blank["text"]) == (2, "")
    assert outcome.err.splitlines()[2].replace("[", "").replace("]", "") == f"pass 3  {first['text']}"


def test_the_trace_colours_what_changed():
    passes = [[("▁a", True), ("▁a", True), ("x", True)], [("▁a", True), ("▁b", True), ("x", False)]]
    assert format_trace(passes, "▁", False) == "pass 1  a ax\npass 2  [a] [b]x\n"
    assert format_trace(passes, "▁", True).endswith("\033[36ma\033[0m \033[1;33mb\033[0mx\n")


def test_a_slow_pipe_is_answered_line_by_line(cmlm_model, model):
    command = [sys.executable, "-m", "mocamp", "generate", cmlm_model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        for text in ("the dog sees a cat", "a fox helps the goat"):
            print(text, file=process.stdin, flush=True)
            assert process.stdout.readline() == model.generate([text])[0] + "\n"
    assert process.returncode == 0


def test_an_endless_input_is_streamed(model):
    assert next(model.stream(itertools.repeat("the dog"), passes=1, lengths=1))
    lines = [str(index) for index in range(5000)]
    assert list(itertools.chain.from_iterable(prompt_windows(iter(lines)))) == lines


def test_bad_input_leaves_no_output(cmlm_model, tmp_path):
    (tmp_path / "in").write_bytes(b"the dog\n\xe9\n")
    out = ("--output", tmp_path / "out")
    assert mocamp("generate", cmlm_model, "--input", tmp_path / "in", *out, check=False).refused("in line 2", "UTF-8")
    assert mocamp("generate", cmlm_model, *out, stdin=b"the dog\n\xe9\n", check=False).refused("standard input line 2")
    assert mocamp("generate", cmlm_model, "--input", tmp_path / "no", *out, check=False).refused("no")
    assert mocamp("generate", tmp_path, *out, check=False).refused("not a model folder")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    write_lines(tmp_path / "out", ["precious"])
    assert mocamp("generate", cmlm_model, *out, check=False).refused("--overwrite")
    assert read_lines(tmp_path / "out") == ["precious"]


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ("one string", {}, "list"),
        ([None], {}, "text 0"),
        (["a"], {"passes": 0}, "passes"),
        (["a"], {"passes": 2.5}, "whole"),
        (["a"], {"beam": 3}, "no effect"),
        (["a"], {"pases": 3}, "not a decoding setting"),
        (["a"], {"nbest": 6}, "nbest"),
    ],
)
def test_bad_arguments(model, texts, settings, message):
    with pytest.raises(api.InputError, match=message):
        model.results(texts, **settings)


@needs_cuda
def test_a_gpu_is_used_where_there_is_one(cmlm_model, model):
    on_gpu = api.load(cmlm_model)
    assert next(on_gpu.network.parameters()).is_cuda
    assert on_gpu.generate(["the dog sees a cat"]) == model.generate(["the dog sees a cat"])
