"""Starts, drafts and scores, as raw text through the Python API and `mocamp generate`."""

import json
import re
from pathlib import Path

import pytest

import mocamp as api
from mocamp.api.drafts import draft_parts
from mocamp.api.model import Model
from mocamp.commands.main import main
from mocamp.families.ensemble import Ensemble
from tests.helpers import random_network, read_lines, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:.*length cap")
TEXTS = ["the poet sees a dog", "a cat sleeps", ""]


@pytest.fixture
def model(stored):
    settings = json.loads(Path("model/mocamp.json").read_text())
    settings["decoding"] = {"max_len_b": 20, "passes": 3}  # untrained, it would write hundreds of tokens
    Path("model/mocamp.json").write_text(json.dumps(settings))
    return api.load("model", device="cpu")


def command(flag, given, *more):
    write_lines(Path("in.txt"), TEXTS)
    write_lines(Path("given.txt"), given)
    main(["generate", "model", "--input", "in.txt", flag, "given.txt", "--output", "out.txt", "--device", "cpu", *more])
    return read_lines(Path("out.txt"))


def test_a_decomposed_accent_does_not_change_a_score(model):
    assert model.score(TEXTS[:1], ["ka lo\u0308mi"]) == model.score(TEXTS[:1], ["ka lömi"])


def test_drafts_keep_their_words(model):
    drafts = ["ka ___ lömi ___.", "", ""]
    outputs = model.generate(TEXTS, drafts=drafts)
    assert re.fullmatch(r"ka.+ lömi.+\.", outputs[0]) and outputs[1:] == model.generate(TEXTS[1:])
    assert command("--drafts", drafts) == outputs


def test_starts_open_the_outputs(model):
    starts = ["zu zu", "Ära", ""]
    outputs = model.generate(TEXTS, starts=starts)
    assert all(map(str.startswith, outputs, starts)) and command("--starts", starts) == outputs


def test_scores_reach_the_command(model):
    targets = ["ka ga", "mi", "zu"]
    scores = model.score(TEXTS, targets, passes=2)
    assert [float(line) for line in command("--score", targets, "--passes", "2")] == pytest.approx(scores, abs=1e-5)
    assert len(set(scores)) == 3 and scores != model.score(TEXTS, targets, passes=1)


def test_an_autoregressive_output_has_its_own_score_and_follows_its_own_start(teacher_model, raw):
    model, texts = api.load(teacher_model), read_lines(raw / "test.en")[:4]
    results = model.results(texts, beam=1)
    outputs = [result.text for result in results]
    assert model.score(texts, outputs) == pytest.approx([one.candidates[0].score for one in results], abs=1e-4)
    assert model.generate(texts, starts=[output.split()[0] for output in outputs], beam=1) == outputs
    assert all(output.startswith("Ära") for output in model.generate(texts, starts=["Ära"] * 4, fast=True))


@pytest.mark.parametrize("draft", ["ka ___, mi ___ ___ ga ___.", "___ ka", "ka ___s ga", "ka __ ga"])
def test_a_draft_keeps_its_spaces(draft, model):
    target = model.folder.target
    first, *others = draft_parts(draft, target, 100)
    filler = target.encode(["X"])[0][:-1]
    filled = first + [token for part in others for token in filler + part]
    assert target.decode(filled) == draft.replace("___ ___", "___").replace("___", "X")


def test_what_cannot_be_done_is_refused(model):
    def of(arch):
        return Model(Ensemble([random_network(arch)]), model.folder)

    for attempt, message in [
        (lambda: of("transformer").generate(["a"], drafts=["___"]), "cannot fill the blanks of a draft; use a CMLM"),
        (lambda: of("aligned_tiny").generate(["a"], starts=["b"]), "cannot begin its output"),
        (lambda: of("aligned_tiny").score(["a"], ["b"]), "cannot score"),
        (lambda: model.generate(["a"], starts=["b"], drafts=["c"]), "not both"),
        (lambda: model.score(["a", "b"], ["c"]), "equally long"),
        (lambda: model.generate(["a"], starts=["zu " * 2000]), "shorten it"),
        (lambda: model.generate(["a"], drafts=["___ a " * 65]), "more than 64 blanks"),
    ]:
        with pytest.raises(api.InputError, match=message):
            attempt()
