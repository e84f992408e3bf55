"""Stops, kills and full disks lose nothing."""

import shutil
import signal
from functools import partial
from itertools import count

import pytest
import torch

from mocamp.formats.checkpoint import read_checkpoint
from tests.faults import fill_disk, kill_at
from tests.helpers import TINY_CMLM, assert_same_run
from tests.runner import fairseq, mocamp

RUN = "--dropout 0.1 --update-freq 2 --save-interval-updates 3 --keep-interval-updates 1"  # 4 updates an epoch


def contents(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file.read_bytes() for file in files]


@pytest.mark.parametrize("training", ["cmlm", "moca"], indirect=True)
def test_a_stopped_or_killed_run_equals_an_unbroken_one(training, tmp_path, record_property):
    schedule = "--total-num-update 6" if "moca" in training[1] else ""  # MoCa's would end with each --max-update

    def train(name, updates, **options):
        length = f"{schedule} --max-update {updates}"
        return fairseq("train", *training, RUN, length, "--save-dir", tmp_path / name, **options)

    train("whole", 6)
    for stop in (2, 4, 6):  # in mid-epoch, and at an epoch's end
        assert ("the starting model has" in train("stopped", stop).log) == (stop == 2 and "moca" in training[1])
    assert "has made its 6 updates" in train("stopped", 6).out
    assert_same_run(tmp_path / "whole", tmp_path / "stopped", atol=0, rtol=0)

    for kills, step in enumerate(count(5)):  # fairseq's first four changes only try the folder
        outcome = train("killed", 6, check=False, prelude=partial(kill_at, step, tmp_path))
        for path in (tmp_path / "killed").glob("checkpoint*.pt"):
            read_checkpoint(path)
        if outcome.code != -signal.SIGKILL:
            record_property("kills", kills)
            break
    assert outcome.code == 0 and kills > 6, outcome.err[-2000:]
    assert_same_run(tmp_path / "whole", tmp_path / "killed", atol=0, rtol=0)
    best = (read_checkpoint(tmp_path / name / "checkpoint_best.pt")["model"] for name in ("whole", "killed"))
    torch.testing.assert_close(*best, atol=0, rtol=0)


def test_a_run_resumed_in_a_later_epoch_has_the_same_batches(data, tmp_path):
    """fairseq never shuffles a split named test, which the other runs here train on."""
    flags = (data, TINY_CMLM, "--max-tokens 4096 --best-checkpoint-metric loss --save-dir")
    fairseq("train", *flags, tmp_path / "whole", "--max-epoch 2")
    for epochs in (1, 2):
        fairseq("train", *flags, tmp_path / "stopped", f"--max-epoch {epochs}")
    assert_same_run(tmp_path / "whole", tmp_path / "stopped", atol=0, rtol=0)


@pytest.mark.parametrize("training", ["cmlm", "moca"], indirect=True)
def test_a_full_disk_leaves_a_runs_checkpoints_intact(training, tmp_path):
    train = partial(fairseq, "train", *training, "--save-dir", tmp_path)
    train("--max-update 1")
    before = contents(tmp_path)
    assert train("--max-update 2", check=False, prelude=partial(fill_disk, 100_000)).refused("free some space")
    assert contents(tmp_path) == before


@pytest.fixture(params=["prepare", "distill", "average", "export"])
def command(request, raw, data, teacher, cmlm, cmlm_run, tmp_path_factory):
    if request.param == "prepare":
        return ["prepare --train", *sorted(raw.glob("test.*")), "--valid", *sorted(raw.glob("valid.*"))]
    if request.param == "distill":
        small = shutil.copytree(data, tmp_path_factory.mktemp("small") / "data")
        for path in small.glob("valid.*-*"):
            shutil.copyfile(path, small / path.name.replace("valid", "train"))
        return ["distill", small, "--beam 1 --max-len-b 9 --teacher", teacher, "--extra", raw / "test.en"]
    return ["average", cmlm_run, "--best 2"] if request.param == "average" else ["export", cmlm, "--data", data]


def test_a_killed_command_leaves_nothing_half_written_and_carries_on(command, tmp_path, record_property):
    mocamp(*command, "--out", tmp_path / "whole")
    kills, out = 0, tmp_path / "killed/out"
    while not out.exists():  # each start meets what the last one left, and gets one change further
        outcome = mocamp(*command, "--out", out, check=False, prelude=partial(kill_at, kills + 1, out.parent))
        assert outcome.code in (0, -signal.SIGKILL), outcome.err[-2000:]
        kills += bool(outcome.code)
    record_property("kills", kills)
    assert kills > 2 and contents(out) == contents(tmp_path / "whole")


def test_a_full_disk_leaves_the_earlier_output_intact(command, tmp_path):
    mocamp(*command, "--out", tmp_path / "out")
    before = contents(tmp_path / "out")
    outcome = mocamp(*command, "--overwrite --out", tmp_path / "out", check=False, prelude=partial(fill_disk, 2000))
    assert outcome.refused("out", "free some space")
    assert contents(tmp_path / "out") == before and not list(tmp_path.glob(".*"))


def test_a_save_folder_of_another_kind_of_run_is_refused(data, cmlm, cmlm_run):
    flags = ("--task moca --arch cmlm_tiny --finetune-from-model", cmlm, "--save-dir", cmlm_run)
    assert fairseq("train", data, *flags, check=False).refused("another --save-dir")
