"""Input past a stated limit is refused at once, and odd input inside the limits is handled."""

import gzip
import json
import random
from functools import partial

import pytest

import mocamp as api
from mocamp.formats.text import MAX_LINE_BYTES, clean, read_texts
from tests.faults import cap_memory
from tests.runner import fairseq, mocamp


@pytest.fixture(scope="module")
def huge(built):
    def make(path):
        path.mkdir()
        line = b'{"source": "' + b"dog " * 25_000_000 + b'"}\n'
        (path / "line.txt").write_bytes(line)
        (path / "line.jsonl.gz").write_bytes(gzip.compress(line, 1))

    return built("huge", make)


@pytest.mark.parametrize("name", ["line.txt", "line.jsonl.gz"])
@pytest.mark.parametrize("command", ["generate", "prepare", "score"])
def test_a_line_of_100_megabytes_is_refused_within_90(huge, cmlm_model, tmp_path, command, name):
    file, out = huge / name, tmp_path / "out"
    words = {
        "generate": [cmlm_model, "--device cpu --input", file, "--output", out],
        "prepare": ["--train", file, file, "--valid", file, file, "--out", out],
        "score": ["--hyp", file, "--ref", file],
    }
    assert mocamp(command, *words[command], check=False, prelude=partial(cap_memory, 90)).refused("line 1 is longer")
    assert not out.exists()


@pytest.mark.parametrize(("setting", "limit"), [("passes", 1024), ("lengths", 128), ("beam", 128)])
def test_the_limits_of_a_search_hold_everywhere(data, cmlm_model, teacher_model, setting, limit):
    path, task = (teacher_model, "seq2seq") if setting == "beam" else (cmlm_model, "cmlm")
    theirs = {"passes": "--iter-decode-max-iter", "lengths": "--iter-decode-with-beam", "beam": "--beam"}[setting]
    model = api.load(path)
    assert model.generate(["the dog"], max_len_b=4, **{setting: limit}) != [""]
    for value in (0, limit + 1):
        with pytest.raises(api.InputError, match=f"from 1 to {limit}"):
            model.generate(["the dog"], **{setting: value})
        assert mocamp("generate", path, f"--{setting} {value}", check=False).refused(setting, str(limit))
        outcome = fairseq("generate", data, f"--task {task} {theirs} {value} --path", path / "model.pt", check=False)
        assert outcome.refused(theirs, str(limit))


@pytest.mark.parametrize("training", ["moca", "moca-cmlm"], indirect=True)
def test_too_many_candidates(training, tmp_path):
    assert fairseq("train", *training, "--moca-candidates 129 --save-dir", tmp_path, check=False).refused("2 to 128")


def test_the_longest_line_is_read(tmp_path):
    (tmp_path / "text").write_bytes(b"a" * (MAX_LINE_BYTES - 1) + b"\n")
    assert [len(text) for text in read_texts(tmp_path / "text", "")] == [MAX_LINE_BYTES - 1]


@pytest.mark.parametrize("seed", range(4))
def test_any_texts_come_back_one_for_one_however_they_are_saved(tmp_path, seed):
    draws = random.Random(seed)
    for _ in range(50):
        texts = ["".join(draws.choices('a ü犬😀"\\\t\x85\u2028{', k=draws.choice([0, 1, 9]))) for _ in range(5)]
        texts.insert(0, "plain")  # a lone brace would open JSON
        suffix, end = draws.choice([".txt", ".jsonl"]), draws.choice(["\n", "\r\n"])
        lines = texts if suffix == ".txt" else [json.dumps({"f": text}, ensure_ascii=seed % 2) for text in texts]
        content = (end.join(lines) + (end if not lines[-1] else draws.choice(["", end]))).encode(
            draws.choice(["utf-8", "utf-8-sig"])
        )
        path = tmp_path / f"text{suffix}{draws.choice(['', '.gz'])}"
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        assert list(read_texts(path, "f")) == [clean(text, "") for text in texts]


@pytest.mark.parametrize("name", ["text.txt", "text.jsonl", "text.txt.gz"])
def test_damaged_bytes_give_text_or_a_message_that_names_the_file(tmp_path, name):
    draws, whole, refused = random.Random(0), '{"f": "Hündin 犬"}\n'.encode() * 3, 0
    for _ in range(200):
        content = bytearray(gzip.compress(whole, mtime=0) if name.endswith(".gz") else whole)
        content[draws.randrange(len(content))] = draws.randrange(256)
        (tmp_path / name).write_bytes(content[: draws.choice([None, draws.randrange(len(content))])])
        try:
            assert all(isinstance(text, str) and "\0" not in text for text in read_texts(tmp_path / name, "f"))
        except api.InputError as error:
            assert name in str(error)
            refused += 1
    assert 0 < refused < 200
