import shutil

import pytest
import torch

from mocamp.formats.checkpoint import read_checkpoint, section
from tests.helpers import TINY_CMLM, logged, read_lines, write_lines
from tests.runner import fairseq, mocamp


def test_it_learns_and_keeps_the_highest_bleu(cmlm_run, cmlm):
    validations = logged((cmlm_run / "log").read_text(), "valid")
    scores = [record["bleu"] for record in validations]
    assert min(scores) < 50 < max(scores) == read_checkpoint(cmlm)["extra_state"]["val_loss"]
    assert validations[-1]["length_accuracy"] > 80


def test_every_pair_is_trained_and_validated_on(cmlm_run):
    log = (cmlm_run / "log").read_text()
    epoch = logged(log, "train")[0]
    assert epoch["bsz"] * epoch["num_updates"] == pytest.approx(1501, abs=0.05 * epoch["num_updates"])
    assert logged(log, "valid")[0]["bsz"] == 29


def test_validation_repeats_whatever_the_batch_size_or_seed(data, cmlm_run):
    during = logged((cmlm_run / "log").read_text(), "valid")[0]
    for flags in ("--task cmlm --batch-size 7 --seed 5", "--task cmlm"):
        (again,) = logged(fairseq("validate", data, "--path", cmlm_run / "checkpoint2.pt", flags).log, "valid")
        assert again["bleu"] == during["bleu"] and again["loss"] == pytest.approx(during["loss"], abs=0.002)


def test_the_shortest_command_has_working_defaults(data, tmp_path):
    flags = "--task cmlm --arch cmlm_tiny --max-update 1 --adam-eps 1e-6 --warmup-init-lr 1e-7 --save-dir"
    assert "length_accuracy" in fairseq("train", data, flags, tmp_path).log
    state = read_checkpoint(tmp_path / "checkpoint_last.pt")
    assert section(state, "optimizer")["adam_eps"] == 1e-6 and section(state, "dataset")["max_tokens"] == 2048
    assert section(state, "model")["share_all_embeddings"]


def test_separate_dictionaries_from_fairseq_preprocess(raw, cmlm, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    prefixes = [word for split in ("train", "valid", "test") for word in (f"--{split}pref", raw / split)]
    fairseq("preprocess", "-s en -t xx", "--destdir", data, *prefixes)
    flags = "--max-epoch 2 --warmup-updates 9 --eval-bleu --cmlm-post-norm --encoder-learned-pos --apply-bert-init"
    first, second = logged(fairseq("train", data, TINY_CMLM, flags, "--save-dir", run).log, "valid")
    assert second["loss"] < first["loss"] and "bleu" in second
    expected = fairseq("generate", data, "--task cmlm --path", run / "checkpoint_last.pt").texts
    mocamp("export", run / "checkpoint_last.pt", "--data", data, "--out", tmp_path / "model")
    assert mocamp("generate", tmp_path / "model", "--input", raw / "test.en").out.splitlines() == expected
    assert fairseq("train", data, TINY_CMLM, "--share-all-embeddings --no-save", check=False).refused("joined")
    assert fairseq("generate", data, "--task cmlm --path", cmlm, check=False).refused("another dictionary")


def test_long_lines_are_cut_for_validation_and_targets_can_fill_the_limit(raw, data, tmp_path):
    long, folder = " ".join(["kano"] * 299), tmp_path / "data"
    for language, line in (("en", "the dog"), ("xx", long)):
        write_lines(tmp_path / f"train.{language}", [line] * 3)
        write_lines(tmp_path / f"valid.{language}", [*read_lines(raw / f"valid.{language}")[:2], f"{long} {long}"])
    splits = [
        word
        for split in ("train", "valid")
        for word in (f"--{split}", tmp_path / f"{split}.en", tmp_path / f"{split}.xx")
    ]
    mocamp("prepare", *splits, "--tokenizer-from", data, "--out", folder)
    flags = "--max-source-positions 50 --max-target-positions 300 --max-update 8 --warmup-updates 1 --lr 0.02"
    log = fairseq(
        "train", folder, TINY_CMLM, flags, "--save-interval 9 --max-tokens-valid 100 --save-dir", tmp_path
    ).log
    assert "valid: cut 1 sources to 50 tokens" in log and "valid: cut 1 targets to 300 tokens" in log
    outcome = fairseq(
        "generate",
        folder,
        "--task cmlm --gen-subset train --iter-decode-with-beam 1 --path",
        tmp_path / "checkpoint_last.pt",
    )
    assert [len(text.split()) for text in outcome.texts] == [299] * 3


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--criterion cross_entropy", "--criterion cmlm"),
        ("--warmup-updates 0", "--warmup-updates"),
        ("--arch transformer", "--arch"),
        ("--encoder-attention-heads 5", "--encoder-attention-heads"),
        ("--encoder-layerdrop 0.1", "--encoder-layerdrop"),
        ("--eval-bleu-args '{\"iter_decode_max_iter\": 0}'", "--iter-decode-max-iter"),
        ("--eval-bleu-args '{\"pases\": 3}'", "cannot set pases"),
        ("--eval-bleu-args beam", "JSON"),
        ("--task translation --criterion cross_entropy", "--task cmlm"),
    ],
)
def test_bad_flags_get_one_line(data, tmp_path, flags, word):
    assert fairseq("train", data, TINY_CMLM, flags, "--save-dir", tmp_path, check=False).refused(word)


def test_another_dictionary_of_the_same_size_is_refused(data, cmlm, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    for path in other.glob("dict.*.txt"):
        write_lines(path, read_lines(path)[::-1])
    state = read_checkpoint(cmlm)
    torch.save({**state, "task_state": {}}, tmp_path / "bare.pt")  # the weights carry the proof too
    for path in (cmlm, tmp_path / "bare.pt"):
        assert fairseq("generate", other, "--task cmlm --path", path, check=False).refused("another dictionary")
    assert fairseq("validate", other, "--task cmlm --path", cmlm, check=False).refused("another dictionary")
    flags = ("--task cmlm --arch cmlm_tiny --save-dir", tmp_path, "--finetune-from-model", cmlm)
    assert fairseq("train", other, *flags, check=False).refused("another dictionary")
    assert mocamp("export", cmlm, "--data", other, "--out", tmp_path / "m", check=False).refused("another dictionary")


def test_a_cmlm_starts_from_its_teachers_weights_and_sizes(data, teacher, tmp_path):
    flags = "--task cmlm --arch cmlm_tiny --max-update 1 --lr 1e-7 --save-dir"
    fairseq("train", data, flags, tmp_path, "--finetune-from-model", teacher)
    start, ours = read_checkpoint(teacher)["model"], read_checkpoint(tmp_path / "checkpoint_last.pt")
    shared = start.keys() & ours["model"].keys()
    assert len(shared) > 70 and section(ours, "model")["dropout"] == 0.1
    torch.testing.assert_close(*({key: one[key] for key in shared} for one in (start, ours["model"])))
    assert 0.05 < ours["model"]["mask_embedding"].std() < 0.3
