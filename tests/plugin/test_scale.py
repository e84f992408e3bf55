"""Several ranks, half precision and skipped batches."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.faults import pretend_bf16, record_shadows, show_a_gpu, spoil_second_batch
from tests.helpers import assert_same_run, logged, needs_cuda, shadow, weights
from tests.runner import ROOT, fairseq, refusal, split

# In an epoch's second update, one rank has a real batch and then none. SGD without clipping shows any change of scale.
EPOCHS = "--max-epoch 2 --optimizer sgd --lr 0.02 --clip-norm 0 --dropout 0 --log-interval 1 --save-interval 2"
FP16 = "--fp16 --fp16-init-scale 4"
BIN = Path(sys.executable).parent
TWO_DEVICES = """
from fairseq_cli.train import cli_main
import torch
if __name__ == "__main__":
    torch.cuda.device_count = lambda: 2
    cli_main()
"""
LAUNCHERS = {
    "torchrun": [
        BIN / "torchrun",
        "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python",
        BIN / "fairseq-train",
    ],
    "spawn": [Path(sys.executable), "two_devices.py --distributed-world-size 2"],
}


def as_vector(tensors):
    return torch.cat([tensor.flatten().float() for tensor in tensors.values()])


def assert_as_on_one_rank(training, log, tmp_path):
    one = fairseq("train", *training, EPOCHS, "--update-freq 4 --save-dir", tmp_path / "one").log
    assert "training on 2 devices" in log
    assert_same_run(tmp_path / "one", tmp_path / "two")
    for tag, names in (("train_inner", {"loss", "bsz", "gnorm"}), ("valid", {"loss", "chrf"})):
        for ours, expected in zip(logged(log, tag), logged(one, tag), strict=True):
            assert {name: ours[name] for name in names & ours.keys()} == pytest.approx(
                {name: expected[name] for name in names & expected.keys()}, abs=0.002
            )
    assert [record["bsz"] for record in logged(log, "train_inner")] == [12, 9, 12, 9]


def test_two_ranks_make_the_updates_of_one_and_hold_the_same_shadow(training, tmp_path):
    ranks = f"--distributed-world-size 2 --distributed-no-spawn --distributed-init-method file://{tmp_path}/meeting"

    def train(rank):
        flags = (EPOCHS, ranks, f"--distributed-rank {rank} --update-freq 2 --save-dir", tmp_path / "two")
        return fairseq("train", *training, *flags, prelude=partial(record_shadows, tmp_path))

    with ThreadPoolExecutor() as pool:
        first, _ = pool.map(train, range(2))
    assert_as_on_one_rank(training, first.log, tmp_path)
    if saved := shadow(tmp_path / "two/checkpoint_last.pt"):
        for rank in range(2):
            torch.testing.assert_close(torch.load(tmp_path / f"shadow{rank}.pt"), saved, atol=0, rtol=0)


@pytest.mark.parametrize("training", ["cmlm", "moca"], indirect=True)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_launchers(training, launcher, tmp_path):
    flags = ("--cpu --num-workers 0 --log-format json --update-freq 2 --save-dir two --user-dir", ROOT / "mocamp")
    (tmp_path / "two_devices.py").write_text(TWO_DEVICES)  # fairseq spawns a worker for each device
    command = split([*LAUNCHERS[launcher], *training, EPOCHS, *flags])
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert_as_on_one_rank(training, done.stdout, tmp_path)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_precisions_and_recomputation_follow_the_plain_run(training, device, tmp_path):
    """The weights themselves would agree even if a run learned nothing, so this compares how they change."""

    def train(name, flags):
        steps = "--max-update 2 --save-interval-updates 1 --keep-interval-updates 9"
        options = {"cpu": device == "cpu", "prelude": partial(pretend_bf16, True)}
        log = fairseq("train", *training, steps, flags, "--save-dir", tmp_path / name, **options).log
        before, after = (tmp_path / name / f"checkpoint_1_{update}.pt" for update in (1, 2))
        changes = [as_vector(read(after)) - as_vector(read(before)) for read in (weights, shadow) if read(after)]
        return logged(log, "valid")[-1]["loss"], logged(log, "train")[0]["gnorm"], changes

    plain_loss, plain_norm, plain_changes = train("plain", "")
    # The error that each may have, as a share of the change. A run that learned nothing would have 1.
    variants = {"--amp": 0.2, "--checkpoint-activations": 0.01, FP16: 0.2, f"{FP16} --memory-efficient-fp16": 0.2}
    variants["--bf16-products --checkpoint-activations"] = 0.5
    for index, (flags, tolerance) in enumerate(variants.items()):
        loss, norm, changes = train(str(index), flags)
        assert (loss, norm) == pytest.approx((plain_loss, plain_norm), rel=0.05 if "bf16" in flags else 0.01), flags
        for change, expected in zip(changes, plain_changes, strict=True):
            assert (change - expected).norm() < tolerance * expected.norm(), flags
    assert (changes[0] - plain_changes[0]).norm() > 1e-3 * plain_changes[0].norm()  # bf16 was really used


@pytest.mark.parametrize("training", ["cmlm"], indirect=True)
def test_bf16_is_refused_where_it_would_be_emulated(training, tmp_path):
    flags = (*training, "--bf16-products --save-dir", tmp_path)
    fairseq("train", *flags, prelude=partial(pretend_bf16, False), check=False).refused("cannot multiply in bf16")


@pytest.mark.parametrize("training", ["cmlm"], indirect=True)
def test_a_cpu_run_leaves_a_gpu_alone(training, tmp_path):
    log = fairseq("train", *training, "--max-update 1 --save-dir", tmp_path, prelude=show_a_gpu).log
    assert logged(log, "train")[0]["gnorm"] > 0


@pytest.mark.parametrize("training", ["moca"], indirect=True)
@pytest.mark.parametrize(("fault", "flags"), [("memory", ""), ("overflow", FP16)])
def test_a_skipped_batch_leaves_the_shadow_alone(training, fault, flags, tmp_path):
    steps = "--moca-momentum 0.5 --max-update 2 --save-interval-updates 1 --keep-interval-updates 9 --save-dir"
    log = fairseq("train", *training, flags, steps, tmp_path, prelude=partial(spoil_second_batch, fault)).log
    assert ("recover from OOM" if fault == "memory" else "overflow detected") in log
    first, second = (tmp_path / f"checkpoint_1_{update}.pt" for update in (1, 2))
    for name, weight in shadow(second).items():
        torch.testing.assert_close(weight, (shadow(first)[name] + weights(second)[name]) / 2)


@pytest.mark.parametrize(
    "flags",
    [
        "--ddp-backend fully_sharded",
        "--ddp-backend slowmo",
        "--zero-sharding os",
        "--use-bmuf",
        "--model-parallel-size 2",
        "--bf16",
        "--write-checkpoints-asynchronously",
    ],
)
@pytest.mark.parametrize("training", ["cmlm", "moca"], indirect=True)
def test_a_mode_that_cannot_work_is_refused(training, flags, tmp_path):
    assert flags.split()[0] in refusal("train", *training, flags, "--save-dir", tmp_path)


@pytest.mark.parametrize("task", ["cmlm", "seq2seq"])
def test_shards_of_a_test_set_add_up(data, cmlm, teacher, task):
    flags = (data, f"--task {task} --batch-size 8 --path", cmlm if task == "cmlm" else teacher)
    shards = [fairseq("generate", *flags, f"--num-shards 2 --shard-id {shard}").lines("H") for shard in range(2)]
    found = [(int(index), fields[0][1]) for shard in shards for index, fields in shard.items()]
    assert all(shards) and sorted(found) == list(enumerate(fairseq("generate", *flags).texts))
