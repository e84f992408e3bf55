"""Checkpoints and model folders: damaged, foreign, hostile, and from earlier releases."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from fairseq.data import data_utils

import mocamp
from mocamp.formats.binarized import Binarized, binarized_writer
from mocamp.formats.checkpoint import read_checkpoint


@pytest.fixture
def model(cmlm_model, tmp_path):
    return shutil.copytree(cmlm_model, tmp_path / "model")


@pytest.mark.parametrize("name", ["model.pt", "mocamp.json", "dict.en.txt", "sentencepiece.model"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 45)])
def test_a_damaged_model_is_named(model, name, damage):
    damage(model / name)
    with pytest.raises(mocamp.InputError, match=str(model)):
        mocamp.load(model)


def test_a_newer_format_is_refused_by_name(model):
    (model / "mocamp.json").write_text(json.dumps({"format": 3, "anything": "else"}))
    with pytest.raises(mocamp.InputError, match="format 3"):
        mocamp.load(model)


def test_a_checkpoint_that_carries_code_is_refused(model, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {}, "cfg": Payload()}, model / "model.pt")
    with pytest.raises(mocamp.InputError, match="could run code"):
        mocamp.load(model)
    assert not (tmp_path / "ran").exists()


def test_the_counts_that_stock_eval_bleu_saves_are_allowed(teacher, tmp_path):
    torch.save({**read_checkpoint(teacher), "extra_state": [np.arange(4), np.float64(2)]}, tmp_path / "bleu.pt")
    assert read_checkpoint(tmp_path / "bleu.pt")["extra_state"][1] == 2


@pytest.mark.parametrize("vocabulary", [100, 70_000])
def test_fairseq_reads_our_binarized_files(tmp_path, vocabulary):
    rows = [[vocabulary - 1] * (index % 3) + [2] for index in range(70_000)]
    with binarized_writer(tmp_path / "x", vocabulary) as write:
        write(rows[:5])
        write(rows[5:])
    theirs, ours = data_utils.load_indexed_dataset(str(tmp_path / "x")), Binarized(tmp_path / "x")
    assert len(theirs) == len(ours) == len(rows)
    assert all(theirs[index].tolist() == ours[index] == rows[index] for index in (0, 5, 65_537, 69_999))
