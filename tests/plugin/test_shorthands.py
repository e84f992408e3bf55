"""Model folders for checkpoints, an `--arch` that is left out, and the presets of teachers."""

from pathlib import Path

import pytest

from mocamp.formats.checkpoint import read_checkpoint, section
from tests.runner import fairseq, parsed, refusal

pytestmark = pytest.mark.usefixtures("stored")


@pytest.mark.parametrize(
    ("command", "short", "long"),
    [
        ("generate", "--task cmlm --path model:model/model.pt", "--task cmlm --path model/model.pt:model/model.pt"),
        ("validate", "--task cmlm --path=model/", "--task cmlm --path model/model.pt"),
        (
            "train",
            "--task moca --finetune-from-model model",
            "--task moca -a cmlm_tiny --finetune-from-model model/model.pt",
        ),
        ("train", "--task cmlm --restore-file model", "--task cmlm -a cmlm_tiny --restore-file model/model.pt"),
        ("train", "--task cmlm --save-dir cmlm-run", "--task cmlm -a cmlm_tiny --save-dir cmlm-run"),
    ],
)
def test_a_short_command_means_the_long_one(command, short, long):
    assert parsed(command, "data", short) == parsed(command, "data", long)


def test_each_error_names_its_remedy():
    assert "--path cmlm-run/checkpoint_last.pt" in refusal("generate", "data --task cmlm --path cmlm-run")
    assert "mocamp export" in refusal("train", "data --task cmlm --finetune-from-model data")
    assert "add --finetune-from-model" in refusal("train", "data --task moca")
    assert "use --task cmlm" in refusal("train", "data --task seq2seq --finetune-from-model model")
    assert refusal("train", "data --task cmlm --arch cmlm_tiny --store-ema").endswith("leave it out")


def test_a_flag_wins_over_a_preset():
    args = parsed("train", "data --task seq2seq --arch teacher_big --decoder-embed-dim 64 --lr 0.1")
    assert (args.encoder_embed_dim, args.decoder_embed_dim, args.lr, args.max_update) == (1024, 64, [0.1], 300_000)
    assert args.share_decoder_input_output_embed and not args.share_all_embeddings


def test_a_presets_checkpoint_is_stock(stock_plugin):
    fairseq("train", "data --task seq2seq --arch teacher_tiny --max-update 1 --max-tokens 128 --disable-validation")
    model = section(read_checkpoint(Path("checkpoints/checkpoint_last.pt")), "model")
    assert (model["_name"], model["arch"], model["decoder_layers"]) == ("transformer", "transformer", 4)
    assert model["share_all_embeddings"] and model["decoder_normalize_before"] and model["decoder_embed_dim"] == 128
    flags = "--path checkpoints/checkpoint_last.pt --gen-subset valid --max-len-b 2 --required-batch-size-multiple 1"
    assert fairseq("generate", "data", flags, plugin=stock_plugin).texts

    assert parsed("train", "data --task seq2seq --arch teacher_tiny").share_all_embeddings  # it resumes
    start = "--finetune-from-model checkpoints/checkpoint_last.pt --save-dir student"
    assert "student's --arch: cmlm_tiny" in refusal("train", "data --task cmlm", start)


def test_a_folder_is_trained_and_validated_by_the_real_commands():
    fairseq("train", "data --task cmlm --finetune-from-model model --max-update 1 --max-tokens 128")
    assert Path("checkpoints/checkpoint_last.pt").exists()
    assert "valid_loss" in fairseq("validate", "data --task cmlm --path model").log
