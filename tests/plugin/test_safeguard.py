"""The start and every validation are measured alike, and only a better model replaces `checkpoint_best.pt`."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

from mocamp.commands.export import export
from mocamp.formats.checkpoint import read_checkpoint, section, set_arguments
from tests.faults import report_checkpoint_reads, script_scores
from tests.helpers import weights
from tests.runner import fairseq, parsed, refusal

pytestmark = pytest.mark.usefixtures("stored")

MOCA = "data --task moca --arch cmlm_tiny --moca-candidates 2 --batch-size 2 --warmup-updates 1 --lr 0.01"
START = "--finetune-from-model model/model.pt"
EACH_UPDATE = "--save-interval-updates 1 --keep-interval-updates 9"
BEST = Path("checkpoints/checkpoint_best.pt")


def calibrate(flags, *scores):
    """Calibrate the stored CMLM. With `scores`, the start gets the first, and each validation the next."""
    return fairseq("train", MOCA, flags, prelude=partial(script_scores, *scores) if scores else None).log


def best_update():
    return read_checkpoint(BEST)["optimizer_history"][-1]["num_updates"]


def test_only_a_higher_score_replaces_the_best_whatever_is_reset_or_restored():
    calibrate(f"{START} {EACH_UPDATE} --max-update 4 --keep-best-checkpoints 2", 10, 10, 20, 20, 15)
    assert best_update() == 2
    kept = [float(path.stem.rpartition("_")[2]) for path in Path("checkpoints").glob("checkpoint.best_*")]
    assert kept and {round(score) for score in kept} == {20}

    before = BEST.read_bytes()
    for flags in (
        "--reset-meters --max-update 5",
        "--restore-file checkpoints/checkpoint_1_1.pt --max-update 2",
        "--reset-optimizer --max-update 1",
    ):
        log = calibrate(f"{EACH_UPDATE} {flags}", 0, 19)
        assert BEST.read_bytes() == before and "went from 10.00 to 19.00; checkpoint_best.pt has 20.00" in log, flags


def test_a_validation_without_a_checkpoint_raises_no_bar():
    flags = "--batch-size 6 --validate-interval-updates 3 --validate-interval 9 --max-update 5"
    calibrate(f"{START} {flags}", 10, 30, 20)  # the second epoch is saved unscored, at update 4
    assert best_update() == 5


def test_an_earlier_best_in_the_folder_stays_if_the_start_is_worse():
    BEST.parent.mkdir()
    shutil.copyfile("model/model.pt", BEST)
    calibrate("--finetune-from-model cmlm-run/checkpoint_last.pt --max-update 1")
    assert BEST.read_bytes() == Path("model/model.pt").read_bytes()


def test_an_unchanged_model_gains_nothing_from_the_switch_of_its_length_score(data, cmlm_run):
    start = cmlm_run / "checkpoint2.pt"
    flags = f"{MOCA.removeprefix('data')} --lr 1e-12 --max-update 1 --batch-size-valid 29 --finetune-from-model"
    log = fairseq("train", data, flags, start, prelude=report_checkpoint_reads).log
    switched = float(re.search(r"the starting model has bleu (\S+)", log)[1])
    as_stored = float(re.search(r"options stored in it, has bleu (\S+)", log)[1])
    assert switched != as_stored and "+0.00 against the starting model" in log
    assert best_update() == 0 and section(read_checkpoint(BEST), "model")["cmlm_length_score"] == (switched > as_stored)
    torch.testing.assert_close(weights(BEST), weights(start))
    assert log.count(f"mocamp reads {start}") == 1


def test_a_resumed_run_must_be_measured_as_it_began():
    calibrate(f"""{START} --max-update 1 --eval-bleu-args '{{"passes": 2}}'""")
    again = f"""{MOCA} {START} --max-update 2 --eval-bleu-args '{{"iter_decode_max_iter": 2}}'"""
    parsed("train", again)
    for flags in (
        """--eval-bleu-args '{"passes": 3}'""",
        "--best-checkpoint-metric chrf",
        "--valid-subset train",
        "--eval-tokenized-bleu",
        "--cmlm-length-score 2",
    ):
        assert flags.split()[0] in refusal("train", again, flags)

    settings = Path("data/mocamp.json")
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "decoding": {"lengths": 1}}))
    assert fairseq("train", again, check=False).refused("other decoding settings")


def test_a_partial_validation_is_refused():
    assert "--max-valid-steps" in refusal("train", MOCA, START, "--max-valid-steps 1")


def test_the_mask_bias_is_inherited_also_through_an_export():
    state = read_checkpoint(Path("cmlm-run/checkpoint_last.pt"))
    set_arguments(state, "model", {"cmlm_mask_bias": 3.0})
    torch.save(state, "biased.pt")
    export(Path("biased.pt"), Path("data"), Path("biased"))
    for start in ("biased.pt", "biased/model.pt"):
        assert parsed("train", MOCA, "--finetune-from-model", start).cmlm_mask_bias == 3
    assert parsed("train", MOCA, "--finetune-from-model biased.pt --cmlm-mask-bias 2").cmlm_mask_bias == 2


def test_translations_are_ranked_by_bleu_and_summaries_by_rouge():
    args = parsed("train", MOCA, START)
    assert (args.moca_metric, args.best_checkpoint_metric) == ("bleu", "bleu")
    settings = Path("data/mocamp.json")
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "split_sentences": False}))
    assert parsed("train", MOCA, START).moca_metric == "rouge"


def test_a_resumed_run_keeps_its_metric():
    assert parsed("train", "data --task moca --arch transformer --save-dir moca-run").moca_metric == "chrf"
