import json
import random
import re
import unicodedata

import pytest

from mocamp.commands.helpers.vocabulary import sample_segments
from mocamp.formats.binarized import Binarized
from mocamp.formats.folder import Folder
from mocamp.formats.text import read_texts
from tests.helpers import read_lines, write_lines
from tests.runner import mocamp


def decoded(path, split, side="target"):
    folder = Folder.open(path)
    rows = Binarized(folder.binarized(split, getattr(folder, f"{side}_lang")))
    return [getattr(folder, side).decode(rows[index]) for index in range(len(rows))]


def test_any_text_survives_the_tokenizer(data):
    tokenizer, draws = Folder.open(data).target, random.Random(0)
    parts = [
        "<unk>",
        "</s>",
        "<s>",
        "<pad>",
        "[MASK]",
        "<0x41>",
        "▁",
        " ",
        "  ",
        "\n",
        "，！",
        "ﬁ①",
        "e\u0301",
        "🙂",
        "dog",
        "\xa0",
    ]
    texts = ["".join(draws.choices(parts, k=draws.randint(0, 8))) for _ in range(500)]
    rows = tokenizer.encode(texts)
    assert [tokenizer.decode(row) for row in rows] == texts
    assert all(index > 3 for row in rows for index in row[:-1])


def test_only_training_loses_pairs_and_each_loss_is_reported(tmp_path):
    long = "x y " * 30
    source = write_lines(tmp_path / "a.en", ["one", "", "three", long, "five"])
    target = write_lines(tmp_path / "a.de", ["eins", "zwei", long, "vier", "fünf"])
    limits = "--max-source-positions 20 --max-target-positions 20 --out"
    outcome = mocamp("prepare --train", source, target, "--valid", source, target, limits, tmp_path / "data")
    assert (
        decoded(tmp_path / "data", "train") == ["eins", "vier", "fünf"]
        and len(decoded(tmp_path / "data", "valid")) == 5
    )
    for report in (
        "empty side: 1 (line 2)",
        "over 20 tokens: 1 (line 3)",
        "train: cut sources to 20 tokens: 1 (line 4)",
    ):
        assert report in outcome.err
    assert list(read_texts(tmp_path / "data/valid.jsonl", "target"))[2] == long.strip()


def test_json_lines_and_long_articles(tmp_path):
    rows = [{"article": "filler text " * 900 + "zygomorphic " * 9, "summary": "a\r\nb"}] * 3
    path = write_lines(tmp_path / "a.jsonl", map(json.dumps, rows))
    mocamp(
        "prepare --train",
        path,
        "--valid",
        path,
        "--source-field article --target-field summary --out",
        tmp_path / "data",
    )
    assert "▁zygomorphic" in Folder.open(tmp_path / "data").source.symbols
    assert decoded(tmp_path / "data", "train") == ["a\nb"] * 3


def test_the_tokenizers_sample_is_bounded_and_even():
    segments, total = sample_segments((f"{index:010}" for index in range(100_000)), 30_000)
    assert total == 1_000_000 and 700 < len(segments) <= 1000
    assert sum(map(int, segments)) / len(segments) == pytest.approx(50_000, rel=0.06)


def test_a_failure_leaves_nothing_and_nothing_is_overwritten_unasked(raw, data, tmp_path):
    out, pair = tmp_path / "data", (raw / "valid.en", raw / "valid.xx")

    def prepare(*train, flags=""):
        return mocamp("prepare --train", *train, "--valid", *pair, flags, "--out", out, check=False)

    assert prepare(raw / "train.en", raw / "test.xx").refused("test.xx has 21 lines", "1,501")
    assert prepare(raw / "missing.en", raw / "test.xx").refused("missing.en")
    assert prepare(*pair, flags="--vocab-size 50").refused("--vocab-size")
    assert not list(tmp_path.iterdir())
    assert prepare(*pair).code == 0 and prepare(*pair).refused("--overwrite")
    assert prepare(*pair, flags=f"--overwrite --tokenizer-from {data / 'sentencepiece.model'}").code == 0
    assert read_lines(out / "dict.en.txt") == read_lines(data / "dict.en.txt")
    (out / "notes.txt").touch()
    assert prepare(*pair, flags="--overwrite").refused("notes.txt")


@pytest.mark.parametrize(
    "names",
    [
        ("wmt-untidy/train.en.gz", "wmt-untidy/train.de.gz"),
        ("tatoeba-en-zh/test.en.gz", "tatoeba-en-zh/test.zh.gz"),
        ("samsum/valid.jsonl.gz",),
    ],
)
def test_real_corpora_come_back_unchanged(corpora, tmp_path, names):
    paths = [corpora / name for name in names]
    mocamp("prepare --train", *paths, "--valid", *paths, "--max-source-positions 4096 --out", tmp_path / "data")
    for side, path in (("source", paths[0]), ("target", paths[-1])):
        texts = list(read_texts(path, side))
        if side == "source":  # only their spaces and accents are tidied
            texts = [unicodedata.normalize("NFC", re.sub(r"[^\S\n]+", " ", text)) for text in texts]
        assert decoded(tmp_path / "data", "valid", side) == texts
