"""The flags of `--task moca`, and their checks."""

import math
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

from fairseq.dataclass import ChoiceEnum
from omegaconf import II

from mocamp.decoding import Decoding, parse_eval_arguments
from mocamp.errors import InputError
from mocamp.families.base import Family
from mocamp.formats.checkpoint import Checkpoint, section
from mocamp.metrics import METRICS
from mocamp.plugin.data import open_folder
from mocamp.plugin.flags import option, refuse
from mocamp.plugin.start import (
    NO_MODEL_TO_CALIBRATE,
    checkpoint_to_load,
    read_once,
    resumes_own_run,
    starts_from_teacher,
)
from mocamp.plugin.task import TextConfig
from mocamp.plugin.validation import metric_for
from mocamp.settings import check_range, flag

Search = ChoiceEnum(["beam", "diverse", "sampling"])
SEARCH_FLAGS = {
    "beam": "moca_candidates",
    "groups": "moca_diverse_groups",
    "diversity": "moca_diverse_strength",
    "length_penalty": "moca_lenpen",
    "no_repeat_ngram": "moca_no_repeat_ngram_size",
    "min_len": "moca_min_len",
    "max_len_a": "moca_max_len_a",
    "max_len_b": "moca_max_len_b",
}
# For each setting of a search or a score, the flag that a family without it refuses, and that flag's default.
FLAGS_BY_SETTING = {
    **{name: (SEARCH_FLAGS[name], None) for name in SEARCH_FLAGS if name != "beam"},
    "diversity": ("moca_diverse_strength", 1),
    "sampling": ("moca_search", "diverse"),
    "length_exponent": ("moca_length_exponent", 1),
    "position_weights": ("moca_position_weights", "constant"),
}
# The task's flags that decide what a validation score means.
MEASURING_FLAGS = (
    *("best_checkpoint_metric", "valid_subset", "eval_bleu_args", "eval_tokenized_bleu", "eval_bleu_detok"),
    *("eval_bleu_remove_bpe", "moca_bertscore_model", "moca_bertscore_layer"),
    *("valid_sample_size", "eval_bleu_tokenizer", "eval_comet_model"),
)
UPDATES, MOST_WARMUP = 2000, 100
SCHEDULE = {"max_tokens": 1024, "max_update": UPDATES, "save_interval_updates": 200, "keep_interval_updates": 1}
# Adam's steps do not follow the weights' size, and T5's weights and a narrow model's are larger than BART's.
RATE, T5_RATE, NARROW_RATE = 2e-5, 1.5e-4, 2e-4
NARROW = 256  # the greatest width that counts as narrow


@dataclass
class MocaConfig(TextConfig):
    moca_metric: str = option("rouge", "bleu (the default for translation), rouge, chrf, bertscore, comet or module:f")
    moca_bertscore_model: str | None = option(None, "the encoder for bertscore (default: by language)")
    moca_bertscore_layer: int | None = option(None, "its layer (default: the tuned one, for known models)")
    moca_momentum: float = option(0.99, "m: 1 keeps the generator fixed, and 0 makes it the trained model")
    moca_candidates: int = option(8, "K: candidates for each source")
    moca_search: Search = option("diverse", "how the shadow finds them")  # type: ignore[valid-type]
    moca_diverse_groups: int | None = option(None, "groups of the diverse search (default: K)")
    moca_diverse_strength: float = option(1.0, "its penalty for a word that an earlier group chose")
    moca_lenpen: float | None = option(None, "the search's length penalty (default: as in validation)")
    moca_no_repeat_ngram_size: int | None = option(None, "block repeats of this size (default: as in validation)")
    moca_min_len: int | None = option(None, "fewest tokens in a candidate (default: as in validation)")
    moca_max_len_a: float | None = option(None, "a candidate has at most a * source length + b tokens")
    moca_max_len_b: int | None = option(None, "(default for both: as in validation)")

    finetune_from_model: str | None = II("checkpoint.finetune_from_model")
    restore_file: str = II("checkpoint.restore_file")
    save_dir: str = II("checkpoint.save_dir")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")
    no_save: bool = II("checkpoint.no_save")


def calibration_defaults(args: Namespace, family: Family) -> dict[str, Any]:
    """Choose the schedule, the metric, and the options that this family is calibrated with."""
    options = {family.option_flag(name): value for name, value in family.calibration_options.items()}
    smoothing = family.training_defaults(args.arch, fine_tuning=True).get("label_smoothing", 0.1)
    schedule = {**SCHEDULE, **_default_decay(args), "lr": [_default_rate(args)]}
    return {**schedule, **options, "label_smoothing": smoothing, "moca_metric": _default_metric(args)}


def _default_decay(args: Namespace) -> dict[str, Any]:
    """Let the rate fall to zero at the last update, if that is known, so that late batches do not sway the model."""
    if args.max_epoch and not args.max_update:
        return {"warmup_updates": MOST_WARMUP}
    updates = args.max_update or UPDATES
    warmup = min(math.ceil(updates / 20), MOST_WARMUP)
    return {"lr_scheduler": "polynomial_decay", "total_num_update": updates, "warmup_updates": warmup}


def _default_rate(args: Namespace) -> float:
    """Choose the peak learning rate by the kind of the starting model."""
    start = checkpoint_to_load(args)
    model = section(read_once(start), "model") if start else {}
    if model.get("encoder_rms_norm"):
        return T5_RATE
    return NARROW_RATE if model.get("encoder_embed_dim", math.inf) <= NARROW else RATE


def _default_metric(args: Namespace) -> str:
    """Keep a resumed run's metric. A new one ranks translations by BLEU, and anything else by ROUGE."""
    start = checkpoint_to_load(args)
    if start is not None and resumes_own_run(args):
        stored = section(read_once(start), "task").get("moca_metric")
        if stored in METRICS:
            return str(stored)
    return "bleu" if open_folder(args).splits_sentences else "rouge"


def check_calibration_flags(args: Namespace, family: Family) -> None:
    """Refuse a calibration that cannot run, or whose scores could not be held against its start."""
    start = checkpoint_to_load(args)
    if start is None:
        raise InputError(NO_MODEL_TO_CALIBRATE)
    if starts_from_teacher(args):
        raise InputError(
            f"{start} is not {family.description}; train one from it with --task {family.task}, and calibrate that"
        )
    if args.moca_metric not in METRICS and ":" not in args.moca_metric:
        raise InputError(f"--moca-metric must be {', '.join(METRICS)} or module:function, not {args.moca_metric}")
    is_own_score = args.best_checkpoint_metric == "metric" and args.moca_metric not in METRICS
    if args.disable_validation or not (is_own_score or metric_for(args.best_checkpoint_metric)):
        culprit = "--disable-validation" if args.disable_validation else "--best-checkpoint-metric"
        raise InputError(f"only a decoded metric shows whether MoCa helps; leave out {culprit}")
    refuse(vars(args), {"max_valid_steps": (None,)}, "would score only part of what the start was scored on")
    check_range("--moca-momentum", args.moca_momentum, 0.0, 1.0)
    check_range("--moca-candidates", args.moca_candidates, 2, 128)

    own_settings = (*family.decoding_settings, *family.score_settings)
    foreign = {name: (default,) for setting, (name, default) in FLAGS_BY_SETTING.items() if setting not in own_settings}
    refuse(vars(args), foreign, f"does not apply to this model, which is {family.description}")
    candidate_decoding(family, Decoding(), args)
    if resumes_own_run(args) and "start" in (read_once(start).get("task_state") or {}):
        _check_measured_alike(args, family, read_once(start))


def _check_measured_alike(args: Namespace, family: Family, resumed: Checkpoint) -> None:
    """Refuse to carry on with flags that would change what a validation score means."""
    stored = {**section(resumed, "model"), **section(resumed, "task")}
    names = [*MEASURING_FLAGS, *map(family.option_flag, family.calibration_options)]
    if args.best_checkpoint_metric == "metric":
        names.append("moca_metric")
    for name in names:
        before, now = stored.get(name), getattr(args, name)
        same = parse_eval_arguments(before) == parse_eval_arguments(now) if name == "eval_bleu_args" else before == now
        if name in stored and not same:
            raise InputError(
                f"{args.save_dir} was validated with {flag(name)} {before}, and its scores would not compare; "
                "keep that, or choose another --save-dir"
            )


def candidate_decoding(family: Family, base: Decoding, cfg: Any) -> Decoding:
    """Change validation's decoding settings to those that find the candidates."""
    changes = {name: getattr(cfg, theirs) for name, theirs in SEARCH_FLAGS.items()}
    kind = str(cfg.moca_search)
    if kind != "diverse" and changes["groups"] is not None:
        raise InputError("--moca-diverse-groups needs --moca-search diverse")
    changes["groups"] = (changes["groups"] or changes["beam"]) if kind == "diverse" else 1
    decoding = replace(base.updated(changes, lambda name: flag(SEARCH_FLAGS[name])), sampling=kind == "sampling")
    return replace(decoding, **{family.width_setting: cfg.moca_candidates}) if family.width_setting else decoding
