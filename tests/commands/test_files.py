"""The commands read people's files rightly, in the right direction, and destroy none of them."""

import gzip
import json
import logging
import shlex
import shutil
from pathlib import Path

import pytest

from mocamp.commands.main import main
from mocamp.formats.folder import Folder
from mocamp.formats.text import read_pairs
from tests.formats.test_readers import NESTED, PAIRS, TMX, TSV
from tests.runner import ROOT

STORED = ROOT / "tests/fixtures/format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())  # the stored model's output for each source
PREPARE = "prepare --train a.en a.xx --valid a.en a.xx"


@pytest.fixture
def mocamp(tmp_path, monkeypatch, capfd):
    """Run commands in this process, beside copies of the stored data and model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("mocamp"), "propagate", True)  # so that `main`'s change is undone
    for name in ("data", "model"):
        shutil.copytree(STORED / name, name)
    Path("a.en").write_text("\n".join(EXPECTED))
    Path("a.xx").write_text("\n".join(EXPECTED.values()))

    def run(line):
        main(shlex.split(line))
        return capfd.readouterr()

    return run


def refused(mocamp, line, message):
    """Check that a command fails with this message, and leaves every file as it was."""

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(SystemExit, match=message):
        mocamp(line)
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        "generate model --input a.en --output a.en",
        "generate model --input a.en --output model/model.pt",
        "export model --out model",
        "average model/model.pt model/model.pt --out model/model.pt",
        "prepare --train data/valid.jsonl --valid data/valid.jsonl --out data",
        f"{PREPARE} --tokenizer-from data --out data",
        "distill data --teacher model --out data",
    ],
)
def test_overwrite_spares_an_input(mocamp, line):
    refused(mocamp, f"{line} --overwrite", "would destroy the input")


def test_overwrite_spares_a_users_file_that_has_one_of_our_names(mocamp):
    for folder in ("own", "data", "own.parts"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "test.jsonl").write_text("precious")
    for folder in ("own", "data"):
        refused(mocamp, f"{PREPARE} --out {folder} --overwrite", "test.jsonl, which would be lost")
    Path("own/test.jsonl").rename("own/model.pt")
    refused(mocamp, "export model --out own --overwrite", "model.pt, which would be lost")
    Path("own/model.pt").unlink()
    with pytest.raises(SystemExit, match=r"own\.parts holds test\.jsonl"):
        mocamp("distill data --teacher model --out own")
    Path("data/test.jsonl").unlink()
    mocamp(f"{PREPARE} --out data --overwrite")
    assert dict(read_pairs([Path("data/valid.jsonl")], ["source", "target"])) == EXPECTED


@pytest.mark.parametrize(
    "line",
    [
        "prepare --train a.en a.xx --valid a.xx a.en --out new",
        "prepare --train a.en a.xx --valid a.en a.xx --test a.xx a.en --out new",
        "prepare --train data/valid.jsonl --valid a.xx a.en --source-lang en --out new",
        f"{PREPARE} --source-lang xx --out new",
        f"{PREPARE} --source-lang xx --target-lang en --out new",
        "distill back --teacher model --out new",
        "distill data --teacher model --extra a.xx --out new",
        "export model --data back --out new",
        "sweep model --source a.xx --ref a.en --out new",
    ],
)
def test_the_other_direction_is_refused(mocamp, line):
    mocamp("prepare --train a.xx a.en --valid a.xx a.en --tokenizer-from model --out back")
    refused(mocamp, line, "same direction")


def test_one_language_flag_turns_a_borrowed_tokenizer_round(mocamp):
    mocamp(
        "prepare --train data/valid.jsonl --valid data/valid.jsonl --tokenizer-from model --source-lang xx --out new"
    )
    assert Folder.open(Path("new")).languages == ("xx", "en")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (TMX, ""),
        (NESTED, "--source-field translation.en --target-field translation.de"),
        ("en\tde\n" + TSV, "--source-column en --target-column de"),
    ],
    ids=["tmx", "json", "tsv"],
)
def test_prepare_takes_the_texts_and_the_languages_from_one_file(mocamp, content, flags):
    Path("corpus").write_text(content, encoding="utf-8")
    mocamp(f"prepare --train corpus --valid corpus {flags} --out new")
    assert Folder.open(Path("new")).languages == ("en", "de")
    assert list(read_pairs([Path("new/valid.jsonl")], ["source", "target"])) == PAIRS


def test_generate_and_score_read_a_table_and_each_others_json(mocamp):
    Path("a.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in EXPECTED.items()))
    refused(mocamp, "generate model --input a.tsv", "--column")
    refused(mocamp, "score --hyp a.xx --ref a.tsv", "--ref-column")
    mocamp("generate model --input a.tsv --column 1 --output out.gz")
    assert gzip.decompress(Path("out.gz").read_bytes()).decode().splitlines() == list(EXPECTED.values())
    mocamp("generate model --input a.en --nbest 2 --output best")
    for flags in ("", "--hyp-field text", "--hyp-field candidates.0.text"):
        report = mocamp(f"score --hyp best {flags} --ref a.tsv --ref-column 2 --metric chrf --json").out
        assert json.loads(report)["chrf"] == 100


def test_generate_points_out_an_input_that_is_named_as_a_target(mocamp):
    assert "named as a target" in mocamp("generate model --input a.xx").err
    assert "named as a target" not in mocamp("generate model --input a.en").err


def test_an_export_for_transformers_is_readable_and_replaces_only_its_like(mocamp, bart_source):
    mocamp(f"import {bart_source} --out bart")
    mocamp("export bart --format hf --out hf")
    assert {path.stat().st_mode for path in Path("hf").iterdir()} == {Path("a.en").stat().st_mode}
    mocamp("export bart --format hf --out hf --overwrite")
    shutil.copytree(bart_source, "own")
    refused(mocamp, "export bart --format hf --out own --overwrite", "would be lost")
