"""The alignment model through the real commands: training, decoding, calibration and the ONNX export."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import mocamp as api
from tests.helpers import assert_same_run, logged, read_lines, weights, write_lines
from tests.runner import fairseq, mocamp


def test_it_learns_and_every_interface_agrees(aligned_run, aligned_model, data, raw):
    log, model = (aligned_run / "log").read_text(), api.load(aligned_model)
    assert logged(log, "valid")[-1]["bleu"] > 70
    assert f"validation chose blank_penalty {model.network.blank_penalty.value:g}" in log
    assert f"each source token has {model.network.slots.value} slots" in log

    sources = read_lines(raw / "test.en")
    outputs = model.generate(sources)
    assert mocamp("generate", aligned_model, "--input", raw / "test.en").out.splitlines() == outputs
    flags = "--task cmlm --batch-size 8 --remove-bpe sentencepiece --nbest 3 --retain-iter-history --path"
    by_fairseq = fairseq("generate", data, flags, aligned_run / "checkpoint_best.pt")
    assert by_fairseq.texts == outputs and len(by_fairseq.lines("H")["0"]) == 3

    fast = model.generate(sources, fast=True)
    assert sum(one == other for one, other in zip(fast, outputs, strict=True)) >= len(outputs) - 2
    assert fast == [model.generate([source], fast=True)[0] for source in sources]


def test_traces_sweeps_and_refusals(aligned_model, teacher_model, raw, tmp_path):
    source = read_lines(raw / "test.en")[0]
    model = api.load(aligned_model)
    (first_pass,) = model.results([source], trace=True)[0].candidates[0].passes
    assert len(first_pass) == model.network.slots.value * len(model.folder.source.encode([source])[0])
    assert "pass 1" in mocamp("generate", aligned_model, "--trace", stdin=source).err

    files = ("--source", raw / "test.en", "--ref", raw / "test.xx", "--out", tmp_path / "sweep")
    report = mocamp("sweep", aligned_model, *files, "--passes 1 2 --beams 1 --against", teacher_model).out
    assert "Recommended: --passes" in report and len(read_lines(tmp_path / "sweep/quality_speed.csv")) == 4

    assert mocamp("generate", aligned_model, "--lengths 3", stdin=source, check=False).refused("lengths", "no effect")
    assert mocamp("export", teacher_model, "--format onnx --out", tmp_path / "onnx", check=False).refused("onnx")


@pytest.fixture(params=["likelihood", "overlap", "moca"])
def short_run(request, data, aligned_model):
    """The start of a command that trains on the 21 test pairs, in 7 batches."""
    task = {
        "likelihood": "--task cmlm --aligned-refine 0.4 --aligned-glance 0.8",
        "overlap": "--task cmlm --aligned-overlap",
        "moca": "--task moca --moca-metric chrf --moca-candidates 4",
    }[request.param]
    flags = "--arch aligned_tiny --train-subset test --batch-size 3 --batch-size-valid 29 --warmup-updates 1"
    return [data, task, flags, "--finetune-from-model", aligned_model / "model.pt"]


def changes(run, aligned_model):
    start, end = weights(aligned_model / "model.pt"), weights(run / "checkpoint_last.pt")
    return torch.cat([(end[key].float() - start[key]).flatten() for key in start if key.endswith("weight")])


def test_a_resumed_run_is_exact(short_run, aligned_model, tmp_path):
    flags = (*short_run, "--lr 0.002 --dropout 0.1 --save-interval-updates 2 --save-dir")
    fairseq("train", *flags, tmp_path / "whole", "--max-update 4")
    for updates in (2, 4):
        fairseq("train", *flags, tmp_path / "parts", f"--max-update {updates}")
    assert_same_run(tmp_path / "whole", tmp_path / "parts", atol=0, rtol=0)
    assert changes(tmp_path / "whole", aligned_model).abs().max() > 1e-3


@pytest.mark.parametrize("short_run", ["likelihood"], indirect=True)
def test_two_ranks_and_half_precision_make_the_plain_update(short_run, aligned_model, tmp_path):
    # The rate is high so that the update dwarfs the rounding of the weights to fp16.
    flags = (*short_run, "--optimizer sgd --lr 100 --weight-decay 0 --clip-norm 0 --max-update 2 --save-dir")
    ranks = f"--distributed-world-size 2 --distributed-no-spawn --distributed-init-method file://{tmp_path}/meeting"
    fairseq("train", *flags, tmp_path / "plain", "--update-freq 2")
    unhinted = "--update-freq 2 --aligned-glance 0 --aligned-refine 0"  # rounding could change which slots are shown
    fairseq("train", *flags, tmp_path / "full", unhinted)
    fairseq("train", *flags, tmp_path / "half", unhinted, "--fp16 --fp16-init-scale 4 --fp16-no-flatten-grads")
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda rank: fairseq("train", *flags, tmp_path / "two", ranks, f"--distributed-rank {rank}"), (0, 1)
            )
        )
    plain, two, full, half = (changes(tmp_path / name, aligned_model) for name in ("plain", "two", "full", "half"))
    assert (two - plain).norm() < 0.001 * plain.norm()
    assert (half - full).norm() < 0.1 * full.norm()


def environment_with_only(packages, path):
    """A folder of links to these installed packages, for a Python that is started without its site-packages."""
    path.mkdir()
    for package in packages:
        for installed in Path(sysconfig.get_path("platlib")).glob(f"{package}*"):
            (path / installed.name).symlink_to(installed)
    return {**os.environ, "PYTHONPATH": str(path)}


def test_the_onnx_folder_translates_without_torch_or_fairseq(aligned_model, raw, tmp_path):
    origin = shutil.copytree(aligned_model, tmp_path / "origin")
    settings = json.loads((origin / "mocamp.json").read_text())
    (origin / "mocamp.json").write_text(json.dumps({**settings, "decoding": {"passes": 2}}))
    for flags in ("", "--overwrite"):
        mocamp("export", origin, "--format onnx --out", tmp_path / "onnx", flags)
    sources = ["", *read_lines(raw / "test.en")]
    expected = api.load(origin).generate(sources, fast=True)
    shutil.rmtree(origin)

    environment = environment_with_only(["onnxruntime", "numpy", "sentencepiece"], tmp_path / "packages")

    def python(*words, stdin=None):
        command = [sys.executable, "-S", *words]
        return subprocess.run(command, stdin=stdin, env=environment, cwd=tmp_path, capture_output=True, text=True)

    assert "No module named 'torch'" in python("-c", "import torch").stderr
    with open(write_lines(tmp_path / "sources", sources)) as lines:
        done = python("onnx/translate.pyz", stdin=lines)
    assert done.stdout.split("\n")[:-1] == expected, done.stderr
    program = "import sys; sys.path.insert(0, 'onnx/translate.pyz'); import translate\n"
    program += f"print(translate.load('onnx').generate({sources[:3]!r}))"
    assert python("-c", program).stdout == f"{expected[:3]!r}\n"
    assert mocamp("generate", tmp_path / "onnx", stdin="a", check=False).refused("model.pt")


def test_a_data_folder_does_not_pass_on_a_cmlms_passes(aligned_run, data, tmp_path):
    inherited = shutil.copytree(data, tmp_path / "data")
    settings = json.loads((inherited / "mocamp.json").read_text())
    (inherited / "mocamp.json").write_text(json.dumps({**settings, "decoding": {"passes": 4}}))
    checkpoint = aligned_run / "checkpoint_best.pt"
    mocamp("export", checkpoint, "--data", inherited, "--out", tmp_path / "model")
    assert api.load(tmp_path / "model").decoding().passes == 1
    assert fairseq("generate", inherited, "--task cmlm --print-step --path", checkpoint).lines("I")["0"] == [["1"]]
