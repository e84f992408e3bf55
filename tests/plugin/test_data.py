"""Data folders of every kind that stock fairseq trains on, in either direction."""

import json
import shutil
from pathlib import Path

import pytest
import sacrebleu
import torch

import mocamp as api
from mocamp.commands.export import export
from mocamp.formats.checkpoint import read_checkpoint, section
from tests.helpers import logged, read_lines, weights, write_lines
from tests.runner import fairseq, parsed, refusal

SIZES = "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --dropout 0"
TRAIN = f"--task cmlm --arch cmlm_tiny {SIZES} --max-target-positions 24 --warmup-updates 1"
LAST = Path("checkpoints/checkpoint_last.pt")


@pytest.fixture(scope="module")
def reversed_run(built, data):
    """A model from xx to en, trained briefly on the validation pairs."""
    flags = "-s xx -t en --train-subset valid --valid-subset valid --lr 0.03 --lr-scheduler fixed --max-update 60"
    rarely = "--validate-interval 60 --save-interval 60 --best-checkpoint-metric bleu --save-dir"
    return built("reversed-run", lambda path: fairseq("train", data, TRAIN, flags, rarely, path))


def test_a_reversed_run_is_validated_and_exported_in_its_own_direction(reversed_run, data, raw, tmp_path):
    validated = read_checkpoint(reversed_run / "checkpoint_best.pt")["extra_state"]["val_loss"]
    export(reversed_run / "checkpoint_best.pt", data, tmp_path / "model")
    model = api.load(tmp_path / "model")
    assert model.folder.languages == ("xx", "en")
    outputs, references = model.generate(read_lines(raw / "valid.xx")), read_lines(raw / "valid.en")
    assert validated == round(sacrebleu.corpus_bleu(outputs, [references]).score, 2) > 2


@pytest.mark.parametrize(
    ("flags", "expected"), [("", "en xx"), ("-s en", "en xx"), ("-s xx", "xx en"), ("--target-lang en", "xx en")]
)
def test_one_language_is_enough_to_choose_the_direction(stored, flags, expected):
    args = parsed("train", "data", TRAIN, flags)
    assert f"{args.source_lang} {args.target_lang}" == expected


def test_a_language_that_the_folder_lacks_is_refused(stored):
    assert "--source-lang de" in refusal("train", "data", TRAIN, "-s de")


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("train", "--task cmlm --arch cmlm_tiny --finetune-from-model {run}/checkpoint_last.pt"),
        ("train", "--task moca --arch cmlm_tiny --finetune-from-model {run}/checkpoint_last.pt"),
        ("train", "--task cmlm --arch cmlm_tiny --save-dir {run}"),
        ("generate", "--task cmlm --path {run}/checkpoint_last.pt"),
        ("interactive", "--task cmlm --path {run}/checkpoint_last.pt"),
        ("validate", "--task cmlm --path {run}/checkpoint_last.pt"),
    ],
)
def test_a_checkpoint_of_the_other_direction_is_refused(data, cmlm_run, reversed_run, command, flags):
    assert "same direction" in refusal(command, data, flags.format(run=reversed_run))
    assert "same direction" in refusal(command, data, flags.format(run=cmlm_run), "-s xx")
    parsed(command, data, flags.format(run=reversed_run), "-s xx")


def test_a_run_records_its_direction_and_a_stock_one_has_that_of_its_data(data, cmlm, teacher):
    assert section(read_checkpoint(cmlm), "task")["source_lang"] == "en"
    assert section(read_checkpoint(teacher), "task")["source_lang"] is None
    flags = "--task cmlm --arch cmlm_tiny -s xx --finetune-from-model"
    assert "same direction" in refusal("train", data, flags, teacher)


@pytest.mark.parametrize(
    ("kind", "target", "direction"), [("raw", "xx", ""), ("lazy", "zh-CN", "-s en -t zh-CN"), ("cached", "xx", "-s xx")]
)
def test_each_kind_of_dataset_is_trained_on_and_exported(stored, kind, target, direction):
    pairs = json.loads(Path("expected.json").read_text())
    write_lines(Path("text.en"), pairs)
    write_lines(Path(f"text.{target}"), pairs.values())
    files = "--trainpref text --validpref text --destdir plain"
    fairseq("preprocess", f"-s en -t {target}", files, "--dataset-impl", kind)
    flags = f"--dataset-impl {kind} --max-update 1 --eval-bleu --num-workers 1"
    assert "bleu" in logged(fairseq("train", "plain", TRAIN, direction, flags).log, "valid")[0]

    learned, state = weights(LAST), read_checkpoint(LAST)
    state["model"] = {key: value for key, value in learned.items() if not key.startswith("habits.")}
    torch.save(state, "old.pt")
    export(Path("old.pt"), Path("plain"), Path("exported"))
    assert api.load("exported").generate(["the dog"]) != [""]
    if kind != "raw":  # the export reads the binarized targets as fairseq does
        torch.testing.assert_close(weights(Path("exported/model.pt")), learned)


def test_several_folders_and_a_split_in_parts(stored):
    shutil.copytree("data", "more")
    for path in Path("data").glob("valid.*-*"):
        shutil.copyfile(path, Path("more", path.name.replace("valid", "train1")))
    log = fairseq("train", "data:more", TRAIN, "--max-epoch 2 --batch-size 99").log
    assert [record["bsz"] for record in logged(log, "train")] == [12, 16]
    export(LAST, Path("data:more"), Path("exported"))

    write_lines(Path("more/dict.xx.txt"), read_lines(Path("more/dict.xx.txt"))[::-1])
    assert "more/dict.xx.txt differs" in refusal("train", "data:more", TRAIN)
