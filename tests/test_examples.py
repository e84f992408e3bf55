"""Every recipe from end to end at toy size, and the downloads against a server on this machine."""

import gzip
import hashlib
import json
import os
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from examples import download
from mocamp.commands.helpers.toy import toy_corpus
from mocamp.errors import InputError
from mocamp.formats.text import read_pairs, read_texts
from tests.helpers import read_lines
from tests.runner import ROOT

PAIRS = [(pair.source, pair.targets[0]) for pair in toy_corpus(12, seed=0)]
SHORT = """--eval-bleu-args {"max_len_b":6,"min_len":1}"""
NARROW = " ".join(
    f"--{side}-{name} {size}"
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "embed-dim": 16, "ffn-embed-dim": 16, "attention-heads": 2}.items()
)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The toy corpus under every file name that a recipe expects."""
    folder = tmp_path_factory.mktemp("corpus")
    for split in ("train", "valid", "val", "test", "test_2016_flickr"):
        download.write_pairs(folder / f"{split}.jsonl.gz", PAIRS)
        for language, side in (("en", 0), ("de", 1), ("zh", 1)):
            text = "".join(f"{pair[side]}\n" for pair in PAIRS)
            (folder / f"{split}.{language}.gz").write_bytes(gzip.compress(text.encode()))
    return folder


@pytest.mark.parametrize(
    ("recipe", "variables", "last"),
    [
        ("multi30k", {}, "cmlm-calibrated"),
        ("en-zh", {"STAGES": "data student-zh-en cmlm"}, "student-zh-en"),
        ("samsum", {}, "calibrated-2"),
        ("wmt", {"PAIR": "wmt14-en-de"}, "cmlm-10-passes"),
        ("wmt", {"PAIR": "wmt16-ro-en", "STAGES": "data raw"}, "cmlm-raw-10-passes"),
        ("wmt", {"PAIR": "wmt17-en-zh"}, "cmlm-10-passes"),
        *(("summarization", {"DATASET": name}, "calibrated") for name in ("cnndm", "xsum", "gigaword")),
    ],
    ids=lambda value: "".join(value.values()) if isinstance(value, dict) else value,
)
def test_recipe(request, corpus, tmp_path, recipe, variables, last):
    environment = {**os.environ, **variables, "UPDATES": "2", "TRAIN_FLAGS": f"{SHORT} {NARROW}"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if variables.get("DATASET") == "xsum":
        environment.update(PEGASUS=str(request.getfixturevalue("tiny_source")("pegasus")), TRAIN_FLAGS=SHORT)
    elif recipe == "samsum":
        environment.update(MODEL=str(request.getfixturevalue("tiny_source")("t5")), TRAIN_FLAGS=SHORT)
    elif recipe == "summarization":
        environment.update(BART=str(request.getfixturevalue("bart_source")), TRAIN_FLAGS=SHORT)
    if recipe in ("multi30k", "en-zh"):  # a one-pass model takes no length limit, so the others get theirs this way
        environment.update(TRAIN_FLAGS=f"--max-target-positions 48 {NARROW}")
    out = tmp_path / "out dir"
    command = [ROOT / "examples" / recipe / "run.sh", out, corpus]
    first = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert first.returncode == 0, first.stderr[-3000:]
    assert len(read_lines(out / f"{last}.txt")) == 12 and "nrefs:1" in first.stdout
    if recipe == "wmt":
        papers_tokenizer = {"wmt14-en-de": "moses-compound-de", "wmt16-ro-en": "moses-en", "wmt17-en-zh": "zh"}
        assert f"|tok:{papers_tokenizer[variables['PAIR']]}|" in first.stdout
    if recipe == "en-zh":
        again = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert "bleu" in again.stdout and again.stdout.splitlines()[-6:] == first.stdout.splitlines()[-6:]
        assert "training" not in again.stderr


def test_each_wmt_corpus_is_written_both_ways(monkeypatch, tmp_path):
    def load_dataset(path, name):
        row = {"translation": {language: f"{path} {language}" for language in name.split("-")}}
        return dict.fromkeys(("train", "validation", "test"), (row,))

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    for name in ("wmt14-en-de", "wmt14-de-en", "wmt16-en-ro", "wmt16-ro-en", "wmt17-en-zh", "wmt17-zh-en"):
        year, *languages = name.split("-")
        download.download(name, tmp_path / name)
        written = read_pairs([tmp_path / name / "valid.jsonl.gz"], ["source", "target"])
        assert list(written) == [[f"wmt/{year} {language}" for language in languages]]


@pytest.fixture
def serve(monkeypatch):
    servers = []

    def start(folder):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        monkeypatch.setenv("MIRROR", f"http://127.0.0.1:{servers[-1].server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    yield start
    for server in servers:
        server.shutdown()


def test_the_real_multi30k_passes_its_checksums(corpora, serve, tmp_path):
    serve(corpora / "multi30k")
    download.download("multi30k", tmp_path / "corpus")
    assert sum(1 for _ in read_texts(tmp_path / "corpus/train.de.gz", "")) == 29_000


def test_a_wrong_or_missing_download_leaves_nothing(corpus, serve, tmp_path):
    serve(corpus)
    for name, message in (("multi30k", "checksum"), ("en-zh", "cannot download")):
        with pytest.raises(InputError, match=message):
            download.download(name, tmp_path / "corpus")
    assert not list(tmp_path.iterdir())


def test_the_archives_are_unpacked(serve, tmp_path, monkeypatch):
    with pytest.importorskip("py7zr").SevenZipFile(tmp_path / "corpus.7z", "w") as archive:
        for name in ("train", "val", "test"):
            archive.writestr(json.dumps([{"id": "1", "dialogue": "A: hi\r\nB: yo", "summary": name}]), f"{name}.json")
    with zipfile.ZipFile(tmp_path / "cmn-eng.zip", "w") as archive:
        archive.writestr("cmn.txt", "".join(f"Line {index // 2}.\t第{index // 2}行。\tCC-BY\n" for index in range(400)))
    monkeypatch.setattr(download, "SAMSUM_SHA256", hashlib.sha256((tmp_path / "corpus.7z").read_bytes()).hexdigest())
    serve(tmp_path)
    download.download("samsum", tmp_path / "samsum")
    assert list(read_pairs([tmp_path / "samsum/valid.jsonl.gz"], ["source", "target"])) == [["A: hi\nB: yo", "val"]]
    download.download("en-zh", tmp_path / "zh")
    train, test = (
        set(read_pairs([tmp_path / f"zh/{split}.{lang}.gz" for lang in ("en", "zh")], "ab"))
        for split in ("train", "test")
    )
    assert test and not train & test and all(source[5:-1] == target[1:-2] for source, target in train)
