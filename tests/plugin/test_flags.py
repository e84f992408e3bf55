"""Each flag of fairseq's commands works, or is refused by name before any work."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import mocamp as api
from mocamp.decoding import Decoding, parse_eval_arguments
from mocamp.families.registry import family_named_by
from mocamp.plugin.generation import read_validation_options
from tests.helpers import logged, weights
from tests.runner import ROOT, fairseq, parsed, refusal

pytestmark = pytest.mark.usefixtures("stored")

TRAIN = "data --task cmlm --arch cmlm_tiny"
DECODE = "data --task cmlm --path model/model.pt"


@pytest.mark.parametrize(
    ("command", "words", "expected"),
    [
        ("train", "--task moca", ["--moca-momentum", "--moca-margin", "--cmlm-mask-bias", "--encoder-layers"]),
        ("train", "--task cmlm --arch cmlm_tiny", ["--label-smoothing", "--cmlm-length-score", "--eval-bleu-args"]),
        ("train", "", ["For mocamp's flags"]),
        ("generate", "--task cmlm", ["--cmlm-fast", "--cmlm-gold-length"]),
        ("interactive", "--task seq2seq", ["--folder-tokenizer"]),
        ("validate", "--task moca", ["--moca-metric"]),
    ],
)
def test_help_lists_our_flags(command, words, expected, capsys):
    with pytest.raises(SystemExit, match="0"):
        parsed(command, words, "--help")
    printed = capsys.readouterr().out
    assert [flag for flag in expected if flag not in printed] == []


def test_training_needs_an_architecture():
    assert "needs --arch" in refusal("train", "data --task cmlm")


def test_hydra_is_refused_by_name():
    config = {
        "common": {"user_dir": str(ROOT / "mocamp"), "cpu": True},
        "task": {"_name": "cmlm", "data": str(Path("data").resolve())},
        "criterion": {"_name": "cmlm"},
        "model": {"_name": "cmlm_tiny"},
        "dataset": {"batch_size": 8},
    }
    Path("run.yaml").write_text(json.dumps(config))
    # Python 3.14 checks each flag's help, and hydra fails that check before it could reach the plugin.
    unchecked = "import argparse; argparse.ArgumentParser._check_help = lambda *_: None"
    program = f"{unchecked}; from fairseq_cli.hydra_train import cli_main; cli_main()"
    command = [sys.executable, "-c", program, "--config-dir", ".", "--config-name", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "error: fairseq-hydra-train cannot run" in done.stderr and "Traceback" not in done.stderr


def test_the_last_of_a_repeated_flag_wins_over_the_first_and_over_our_default():
    args = parsed("train", TRAIN, "--lr 0.1 --max-update 5 --lr 0.2 --max-update 7 --arch cmlm_small")
    assert (args.lr, args.max_update, args.encoder_embed_dim) == ([0.2], 7, 512)


@pytest.mark.parametrize(
    "flags",
    [
        "--store-ema",
        "--num-batch-buckets 4",
        "--load-alignments",
        "--quantization-config-path pq.yaml",
        "--memory-efficient-bf16",
        "--cpu-offload",
        "--use-plasma-view",
        "--checkpoint-shard-count 2",
        "--continue-once model/model.pt",
        "--sentence-avg",
        "--amp --fp16",
        "--reset-optimizer --finetune-from-model model/model.pt",
        "--restore-file model/model.pt --finetune-from-model model/model.pt",
        "--best-checkpoint-metric accuracy",
        "--eval-bleu-detok-args en",
        "--cmlm-fast",
        "--cmlm-gold-length",
        "--aligned-glance 0.5",
        "--folder-tokenizer",
    ],
)
def test_training_refuses(flags):
    assert flags.split()[0] in refusal("train", TRAIN, flags)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("generate", "--num-batch-buckets 4"),
        ("generate", "--pipeline-model-parallel"),
        ("generate", "--beam-mt 2"),
        ("generate", "--lm-weight 0.5"),
        ("generate", "--aligned-blank-penalty 1"),
        ("generate", "--max-source-positions 50"),
        ("generate", "--model-overrides beam"),
        ("generate", """--model-overrides '{"beam": 2}'"""),
        ("generate", "--folder-tokenizer"),
        ("interactive", "--num-shards 2"),
        ("interactive", "--constraints"),
        ("validate", "--cmlm-fast"),
        ("validate", "--path model/model.pt:model/model.pt"),
    ],
)
def test_decoding_refuses(command, flags):
    assert flags.split()[0] in refusal(command, DECODE, flags)


def test_model_overrides_change_a_models_option():
    plain, changed = (
        fairseq("generate", DECODE, "--gen-subset valid --model-overrides", f'"{overrides}"').lines("H")
        for overrides in ({}, {"cmlm_length_score": 5.0})
    )
    assert all(float(changed[index][0][0]) < float(plain[index][0][0]) for index in plain)


def test_fine_tuning_can_lower_the_source_limit_and_truncate_to_it():
    tune = (TRAIN, "--max-epoch 1 --batch-size 12 --best-checkpoint-metric ppl --finetune-from-model")
    fairseq("train", *tune, "model/model.pt --save-dir first")
    log = fairseq("train", *tune, "first/checkpoint_best.pt --max-source-positions 4 --truncate-source").log
    assert logged(log, "train")[0]["bsz"] == 12
    assert weights(Path("checkpoints/checkpoint_best.pt"))["habits.longest"].any()


def test_interactive_takes_raw_text_and_gives_raw_text():
    expected = json.loads(Path("expected.json").read_text())
    untidy = [source.replace(" ", "\xa0", 1) for source in expected]
    found = fairseq("interactive", "model --task cmlm --path model/model.pt", stdin="\n".join(untidy)).lines("D")
    assert [fields[0][1] for fields in found.values()] == list(expected.values())


def test_only_interactive_takes_the_folders_tokenizer_and_only_if_no_other_is_named():
    assert parsed("interactive", DECODE).folder_tokenizer
    assert not parsed("interactive", DECODE, "--tokenizer space").folder_tokenizer
    assert not parsed("generate", DECODE).folder_tokenizer


@pytest.mark.parametrize("text", ['{"passes": 3, "lengths": 2}', '{"iter_decode_max_iter": 3, "lengths": 2}'])
def test_json_takes_either_spelling(text):
    parsed("train", TRAIN, f"--eval-bleu-args '{text}'")
    family, expected = family_named_by("cmlm_tiny"), Decoding(passes=3, lengths=2)
    assert read_validation_options(family, Decoding(), parse_eval_arguments(text)) == expected
    change_settings(decoding=json.loads(text))
    assert api.load("model").decoding() == expected
    assert parsed("generate", "model --task cmlm --path model/model.pt").iter_decode_max_iter == 3


def test_both_spellings_at_once_are_refused():
    assert "one setting" in refusal("train", TRAIN, """--eval-bleu-args '{"passes": 3, "iter_decode_max_iter": 4}'""")


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"decoding": {"passes": "4"}}, "passes"),
        ({"decoding": {"passes": 2.5}}, "passes"),
        ({"decoding": {"passes": True}}, "passes"),
        ({"decoding": {"fast": "false"}}, "fast"),
        ({"decoding": {"pases": 4}}, "pases"),
        ({"decoding": [4]}, "decoding"),
        ({"moses": "no"}, "moses"),
        ({"split_sentences": 0}, "split_sentences"),
        ({"tokenizer": "bpe"}, "tokenizer"),
        ({"source_lang": "../en"}, "language"),
    ],
)
def test_the_settings_file_is_type_checked(settings, word):
    change_settings(**settings)
    with pytest.raises(api.InputError, match=rf"mocamp\.json .*{word}"):
        api.load("model")


def change_settings(**changes):
    path = Path("model/mocamp.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize("task", ["cmlm", "seq2seq"])
def test_validating_an_exported_model_keeps_every_sentence(task, data, cmlm_model, teacher_model):
    path = (cmlm_model if task == "cmlm" else teacher_model) / "model.pt"
    (record,) = logged(fairseq("validate", data, f"--task {task} --path", path).log, "valid")
    assert record["bsz"] == 29
