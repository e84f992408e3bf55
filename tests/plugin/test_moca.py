import json

import pytest
import torch
from fairseq.optim.amp_optimizer import AMPOptimizer

from mocamp.families.registry import family_of
from mocamp.formats.checkpoint import read_checkpoint
from mocamp.formats.trained import open_trained
from mocamp.moca.shadow import Shadow
from mocamp.plugin.moca_task import MocaTask
from mocamp.plugin.model import model_class
from tests.helpers import MOCA, logged, random_network, scramble, shadow, weights
from tests.runner import fairseq, mocamp, parsed


@pytest.fixture
def calibrate(data, teacher, tmp_path):
    def run(*flags, name="run", **options):
        start = ("--finetune-from-model", teacher, "--save-dir", tmp_path / name)
        return fairseq("train", data, MOCA, "--batch-size 8", *start, *flags, **options)

    return run


@pytest.mark.parametrize("arch", ["transformer", "cmlm_tiny"])
def test_ranking_raises_its_metric_beyond_a_likelihood_control(calibrate, cmlm_run, arch):
    """These young models gain BLEU from any training, so only a metric unlike likelihood shows what ranking adds."""

    def final_score(name, flags):
        start = ["--finetune-from-model", cmlm_run / "checkpoint4.pt"] if arch == "cmlm_tiny" else []
        common = f"--arch {arch} --moca-metric tests.helpers:brevity --moca-margin 0.5 --lr 0.003 --max-update 15"
        return logged(calibrate(common, *start, flags, name=name).log, "valid")[-1]["metric"]

    # With so large a weight, the same batches and steps follow the likelihood alone.
    assert final_score("ranked", "") > final_score("control", "--moca-likelihood-weight 1e6") + 1


@pytest.mark.parametrize(
    ("changes", "rate"), [({}, 2e-4), ({"encoder_embed_dim": 768}, 2e-5), ({"encoder_rms_norm": True}, 1.5e-4)]
)
def test_the_default_rate_follows_the_start_and_its_dropout_is_off(data, teacher_model, tmp_path, changes, rate):
    state = read_checkpoint(teacher_model / "model.pt")
    vars(state["args"]).update(changes, dropout=0.3, attention_dropout=0.1)
    torch.save(state, tmp_path / "start.pt")
    flags = (data, "--task moca --finetune-from-model", tmp_path / "start.pt", "--save-dir", tmp_path / "run")
    args = parsed("train", *flags)
    assert (args.lr, args.dropout, args.attention_dropout, args.moca_candidates) == ([rate], 0, 0, 8)
    assert parsed("train", *flags, "--dropout 0.2").dropout == 0.2


@pytest.mark.parametrize(
    ("flags", "schedule"),
    [
        ("", ("polynomial_decay", 100, 2000)),
        ("--max-update 120", ("polynomial_decay", 6, 120)),
        ("--max-epoch 3", ("inverse_sqrt", 100, None)),
    ],
)
def test_the_default_rate_falls_to_zero_if_the_last_update_is_known(data, teacher, tmp_path, flags, schedule):
    args = parsed("train", data, "--task moca --finetune-from-model", teacher, "--save-dir", tmp_path, flags)
    assert (args.lr_scheduler, args.warmup_updates, getattr(args, "total_num_update", None)) == schedule


def test_the_best_checkpoint_is_stock_and_decodes_to_its_score(calibrate, data, raw, stock_plugin, tmp_path):
    outcome = calibrate("--moca-metric bleu --lr 0.001 --max-update 60 --log-interval 30 --batch-size 16")
    best = tmp_path / "run/checkpoint_best.pt"
    state = read_checkpoint(best)["task_state"]
    assert state["best"] > state["start"] + 1 and "calibration finished" in outcome.log
    record = logged(outcome.log, "train_inner")[-1]
    assert record["best_candidate"] > record["mean_candidate"] and 1 < record["distinct"] <= 4
    assert record["pair_accuracy"] > 50 and record["rank_loss"] > 0
    assert record["loss"] == pytest.approx(record["rank_loss"] + 12 / 7 * record["likelihood_loss"], abs=0.002)

    flags = "--gen-subset valid --max-len-b 20 --required-batch-size-multiple 1 --post-process sentencepiece --path"
    stock = fairseq("generate", data, flags, best, plugin=stock_plugin).texts
    assert fairseq("generate", data, "--task moca", flags, best).texts == stock
    report = mocamp("score --json --ref", raw / "valid.xx", stdin="\n".join(stock))
    assert round(json.loads(report.out)["bleu"], 2) == state["best"]


def test_the_shadow_moves_once_for_each_update(calibrate, teacher, tmp_path):
    keep_all = "--save-interval-updates 1 --keep-interval-updates 9"
    calibrate("--update-freq 2 --moca-momentum 0.8 --lr 0.01 --max-update 3", keep_all)
    steps = [weights(tmp_path / f"run/checkpoint_1_{update}.pt") for update in (1, 2, 3)]
    assert torch.equal(steps[2]["encoder.embed_tokens.weight"], steps[2]["decoder.output_projection.weight"])
    for name, weight in shadow(tmp_path / "run/checkpoint_last.pt").items():
        moved = sum(0.2 * 0.8 ** (2 - index) * step[name] for index, step in enumerate(steps))
        torch.testing.assert_close(weight, 0.8**3 * weights(teacher)[name] + moved)
    assert not torch.allclose(steps[1]["decoder.layer_norm.bias"], steps[2]["decoder.layer_norm.bias"])


def test_an_amp_overflow_leaves_the_shadow_alone():
    network = random_network("transformer")
    model, task = scramble(model_class(family_of(network))(network.config), 0), MocaTask.__new__(MocaTask)
    task.shadow, optimizer = Shadow(model, 0.0), AMPOptimizer.__new__(AMPOptimizer)
    optimizer._grad_scaler, optimizer.fp32_optimizer = (
        torch.amp.GradScaler("cpu"),
        torch.optim.SGD(model.parameters(), 1),
    )
    scramble(model, 1)
    for factor, moves in ((torch.inf, False), (1.0, True)):
        model.zero_grad()
        optimizer.backward(factor * model.encoder.embed_tokens.weight.sum())
        task.optimizer_step(optimizer, model, 0)
        assert torch.equal(task.shadow.network.encoder.embed_tokens.weight, model.encoder.embed_tokens.weight) == moves


@pytest.mark.parametrize("exported", [False, True])
def test_a_wrecked_run_says_so_and_keeps_the_start(calibrate, data, teacher, teacher_model, exported, tmp_path):
    start, best = teacher_model / "model.pt" if exported else teacher, tmp_path / "run/checkpoint_best.pt"
    outcome = calibrate("--lr 0.3 --moca-likelihood-weight 0 --max-update 3 --finetune-from-model", start)
    assert "calibration ended below its start" in outcome.log
    torch.testing.assert_close(weights(best), weights(start))
    assert open_trained(best, data)[2].decoding == {"max_len_b": 20}


@pytest.mark.parametrize(
    "flags",
    [
        "--moca-search beam --moca-metric chrf --moca-no-repeat-ngram-size 2",
        "--moca-search sampling --moca-position-weights late --checkpoint-activations --best-checkpoint-metric rouge1",
    ],
)
def test_other_searches_and_metrics(calibrate, flags):
    log = calibrate(flags, "--max-update 2").log
    assert (
        logged(log, "train")[0]["distinct"] > 1
        and logged(log, "valid")[0]["chrf" if "chrf" in flags else "rouge1"] > 20
    )


def test_a_metric_of_ones_own_is_never_imported_on_a_checkpoints_word(calibrate, data, tmp_path):
    name = "nltk.metrics.distance:jaro_similarity"
    assert 0.5 < logged(calibrate(f"--moca-metric {name} --max-update 1").log, "valid")[0]["metric"] < 1
    validate = (data, "--task moca --path", tmp_path / "run/checkpoint_last.pt")
    assert fairseq("validate", *validate, check=False).refused("if you trust it")
    assert "metric" in logged(fairseq("validate", *validate, f"--moca-metric {name}").log, "valid")[0]


@pytest.mark.parametrize(
    "flags",
    [
        "--moca-momentum 1.5",
        "--moca-candidates 1",
        "--moca-metric meteor",
        "--moca-margin -1",
        "--moca-diverse-groups 3",
        "--best-checkpoint-metric loss",
        "--disable-validation",
        "--encoder-layers 3",
    ],
)
def test_bad_flags_get_one_line(calibrate, flags):
    assert calibrate(flags, check=False).refused(flags.split()[0])


def test_without_a_start_it_refuses(data, tmp_path):
    assert fairseq("train", data, MOCA, "--save-dir", tmp_path, check=False).refused("--finetune-from-model")


def test_a_calibrated_cmlm_decodes_to_its_best_score(calibrate, data, raw, cmlm_run, tmp_path):
    flags = """--arch cmlm_tiny --moca-metric bleu --lr 0.002 --max-update 30"""
    flags += """ --eval-bleu-args '{"iter_decode_max_iter": 2}'"""
    log = calibrate(flags, "--finetune-from-model", cmlm_run / "checkpoint4.pt").log
    state = read_checkpoint(tmp_path / "run/checkpoint_best.pt")["task_state"]
    assert state["best"] > state["start"] and logged(log, "train")[0]["distinct"] == 4
    mocamp("export", tmp_path / "run/checkpoint_best.pt", "--data", data, "--out", tmp_path / "model")
    texts = mocamp("generate", tmp_path / "model", "--input", raw / "valid.en").out
    report = mocamp("score --json --ref", raw / "valid.xx", stdin=texts)
    assert round(json.loads(report.out)["bleu"], 2) == state["best"]


@pytest.mark.parametrize("flags", ["--moca-search beam", "--moca-lenpen 2", "--moca-length-exponent 2"])
def test_a_cmlm_refuses_the_flags_of_a_beam_search(calibrate, cmlm, flags):
    assert calibrate("--arch cmlm_tiny --finetune-from-model", cmlm, flags, check=False).refused(flags.split()[0])


def test_a_cmlm_refuses_to_validate_with_a_beam(calibrate, cmlm):
    flags = ("--arch cmlm_tiny --finetune-from-model", cmlm, """--eval-bleu-args '{"beam": 3}'""")
    assert calibrate(*flags, check=False).refused("--beam has no effect")


def test_a_mask_bias_masks_more_of_a_cmlms_references_and_is_refused_otherwise(calibrate, cmlm, tmp_path):
    def likelihood(bias):
        flags = f"--arch cmlm_tiny --cmlm-mask-bias {bias} --max-update 1 --save-dir {tmp_path / str(bias)}"
        return logged(calibrate(flags, "--finetune-from-model", cmlm).log, "train")[0]["likelihood_loss"]

    assert likelihood(50) > 1.3 * likelihood(1)
    assert calibrate("--cmlm-mask-bias 2", check=False).refused("only to a CMLM")


def test_a_teacher_is_not_calibrated_as_a_cmlm(calibrate):
    assert calibrate("--arch cmlm_tiny", check=False).refused("is not a CMLM")
