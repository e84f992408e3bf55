"""`mocamp train` and `mocamp calibrate`, from end to end on toy data."""

import csv
import fcntl
import json
import os
import pty
import re
import shlex
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from mocamp.commands.driver import training, translator
from mocamp.commands.driver.log import read_curve
from mocamp.commands.driver.plan import plan_translator
from mocamp.commands.helpers.toy import toy_corpus
from mocamp.commands.main import parse
from tests.driver_faults import fork_fairseq, kill_each_stage_once
from tests.helpers import weights, write_lines
from tests.runner import ROOT, mocamp

PAIRS = [(pair.source, pair.targets[0]) for pair in toy_corpus(40, seed=2)]
SMALL = "--cpu --encoder-layers 1 --decoder-layers 1 --max-tokens 128 --max-target-positions 32"
TRAIN = f"train pairs.tsv --out model --max-update 15 {SMALL} --save-interval-updates 8"
CALIBRATE = "--train pairs.csv --out model --cpu --max-update 4 --moca-candidates 3 --batch-size 4"


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(Path("pairs.tsv"), map("\t".join, PAIRS))
    with open("pairs.csv", "w", newline="") as file:
        csv.writer(file).writerows([("source", "target"), *PAIRS])


def killed_in_each_stage(words, stages):
    """Run a command until it ends, and give its last outcome. No finished stage may be begun again."""
    Path("marks").mkdir()
    prelude = partial(kill_each_stage_once, "marks")
    for stage in range(1, stages + 1):
        outcome = mocamp(*words, prelude=prelude, check=False)
        begun = re.findall(r"^\[(\d)/", outcome.err, re.MULTILINE)
        assert outcome.code == -signal.SIGKILL and begun == [str(one) for one in (stage - 1, stage) if one], outcome.err
        assert not Path("model").exists()
    return mocamp(*words, prelude=prelude)


def test_a_table_becomes_a_translator_despite_a_kill_in_each_stage():
    printed = killed_in_each_stage([TRAIN], stages=8).out.splitlines()
    for run in ("teacher", "student"):  # each made every update once, in two attempts
        log = Path("model.work/runs", run, "log").read_text()
        assert re.findall(r'"num_updates": "(\d+)"', log) == [str(update) for update in range(1, 16)]
        assert "@ 8 updates)" in log
    assert [path.name for path in Path().glob("model.work/runs/*/*.pt")] == ["checkpoint_best.pt"] * 3

    rows = [line for line in printed if line.startswith("|")]
    assert len(rows) == 6 and "\n".join(rows) in Path("model/README.md").read_text()
    assert Path("model/curves.png").read_bytes().startswith(b"\x89PNG")
    write_lines(Path("FILE"), [source for source, _ in PAIRS[:3]])
    assert mocamp(printed[-1].removeprefix("mocamp")).out.count("\n") == 3


def test_a_given_teacher_extra_text_and_a_time_budget(teacher_model):
    write_lines(Path("more.txt"), ["the dog sees the dog"])
    flags = f"--out model --extra more.txt --minutes 0.01 {SMALL} --teacher"
    outcome = mocamp("train pairs.tsv", flags, teacher_model, prelude=fork_fairseq)
    run = Path("model.work/runs/student")
    assert "en to xx, and starts from random weights" in outcome.err and not run.with_name("teacher").exists()
    assert "the dog sees the dog" in Path("model.work/sources.jsonl").read_text()
    planned = int(re.search(r"translations: up to (\d+) updates", outcome.err)[1])
    assert max(read_curve(run / "log", "bleu", validation=False)) <= int((run / "updates").read_text()) < planned


def test_a_teacher_of_the_students_width_lends_its_tokenizer_and_weights(teacher_model, monkeypatch, capsys):
    plan = replace(plan_translator(len(PAIRS), 2000, on_gpu=False), width=48)
    monkeypatch.setattr(translator, "plan_translator", lambda *_, **__: plan)
    translator.train(parse(["train", "pairs.tsv", "--out", "model", "--dry-run", "--teacher", str(teacher_model)]))
    printed = capsys.readouterr().out
    assert f"--tokenizer-from {teacher_model} " in printed and f"from-model {teacher_model}/model.pt " in printed


def test_a_flag_that_fairseq_refuses_ends_in_one_line():
    outcome = mocamp(TRAIN, "--no-such-flag", prelude=fork_fairseq, check=False)
    assert outcome.refused("fairseq-train failed", "--no-such-flag", "runs/teacher/log")


def test_calibrate_survives_a_kill_in_each_stage_and_says_when_it_kept_the_start(built, bart_source):
    start = Path("<b>[start](x)")
    start.symlink_to(built("bart", lambda path: mocamp("import", bart_source, "--out", path)))
    outcome = killed_in_each_stage(["calibrate", start, CALIBRATE, "--lr 1e-12"], stages=6)
    card = Path("model/README.md").read_text()
    assert "Calibration did not help" in outcome.out and "did not help" in card and r"\<b\>\[start\]" in card
    torch.testing.assert_close(weights(Path("model/model.pt")), weights(start / "model.pt"))


def in_a_terminal(command):
    """Run a command in a pseudo-terminal of 100 columns, and give all that it drew."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    environment, drawn = {**os.environ, "PYTHONPATH": str(ROOT)}, b""
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while block := os.read(screen, 4096):
                drawn += block
    os.close(screen)
    assert process.returncode == 0, drawn.decode()
    return drawn.decode().replace("\r\n", "\n")


def test_calibrate_in_a_terminal_gives_a_folder_that_transformers_loads(bart_source):
    import transformers

    Path("rising.py").write_text(  # each call scores higher than the last, so training always beats its start
        "import itertools\ncalls = itertools.count()\ndef score(hypothesis, reference):\n    return next(calls)\n"
    )
    flags = shlex.split(f"{CALIBRATE} --metric rising:score --lr 0.01")
    drawn = in_a_terminal([sys.executable, "-m", "mocamp", "calibrate", str(bart_source), *flags])
    bars = [line for line in re.split("[\r\n]", drawn) if "%|" in line and "updates" in line]
    assert re.search(r"\r +50%\|.+\| 2/4 updates, \d\d:\d\d left, validation metric \d", drawn), drawn
    assert max(map(len, bars)) <= 100 and "train_inner" not in drawn
    assert drawn.index("of disk") < drawn.index(bars[0]) and drawn.splitlines()[-1].startswith("mocamp generate")

    model, start = map(transformers.AutoModelForSeq2SeqLM.from_pretrained, ("model", bart_source))
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    assert not torch.equal(model.lm_head.weight, start.lm_head.weight) and "for 4 updates" in drawn
    stored = json.loads(Path("model/mocamp.json").read_text())["decoding"]
    assert stored["length_penalty"] == model.generation_config.length_penalty != 1
    assert f"the same, --beam {stored['beam']} --length-penalty {stored['length_penalty']:g} " in drawn
    ids = model.generate(tokenizer(PAIRS[0][0], return_tensors="pt").input_ids)[0]
    ours = mocamp("generate model", stdin=PAIRS[0][0]).out
    assert ours.split() == tokenizer.decode(ids, skip_special_tokens=True).split()


def test_the_trainer_ends_with_its_driver():
    """A killed driver's end of the pipe closes, as it does here. The stand-in for fairseq would sleep for a minute."""
    Path("fairseq_cli").mkdir()
    Path("fairseq_cli/__init__.py").touch()
    Path("fairseq_cli/train.py").write_text("import time\ndef cli_main():\n    print('on')\n    time.sleep(60)\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", training.TRAINER], **pipes) as process:
        assert process.stdout.readline() == b"on\n"
        process.stdin.close()
        assert process.wait(timeout=30) == 1
