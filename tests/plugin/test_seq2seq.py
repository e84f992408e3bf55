import pytest
import torch

from mocamp.formats.checkpoint import read_checkpoint
from tests.helpers import TEACHER, logged, weights
from tests.runner import fairseq


def test_an_update_equals_stock_fairseqs(data, teacher, tmp_path):
    flags = "--optimizer sgd --lr 0.1 --lr-scheduler fixed --warmup-updates 0 --clip-norm 0 --max-update 2"
    common = (TEACHER, flags, "--required-batch-size-multiple 1 --finetune-from-model", teacher, "--save-dir")
    ours = fairseq("train", data, "--task seq2seq --label-smoothing 0", *common, tmp_path / "ours")
    stock = fairseq("train", data, "--criterion label_smoothed_cross_entropy", *common, tmp_path / "stock")
    assert logged(ours.log, "valid")[0]["nll_loss"] == pytest.approx(
        logged(stock.log, "valid")[0]["nll_loss"], abs=0.002
    )
    trained, expected = (weights(tmp_path / name / "checkpoint_last.pt") for name in ("ours", "stock"))
    torch.testing.assert_close(trained, {name: expected[name] for name in trained})  # 0.12.2 also stores duplicates


def test_checkpoints_with_the_stray_weights_of_fairseq_0_12_2_decode(data, teacher, tmp_path):
    state = read_checkpoint(teacher)
    for name in ("in_proj", "out_proj", "fc1", "fc2"):
        state["model"].update({f"encoder.layers.0.{name}_{kind}": torch.zeros(3) for kind in ("weight", "bias")})
    state["model"]["encoder.embed_positions._float_tensor"] = torch.zeros(1)
    torch.save(state, tmp_path / "old.pt")
    stock = fairseq("generate", data, "--required-batch-size-multiple 1 --path", teacher).texts
    assert fairseq("generate", data, "--task seq2seq --path", tmp_path / "old.pt").texts == stock
