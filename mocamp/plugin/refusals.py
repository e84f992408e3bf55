"""The flags of fairseq's commands that would fail late, or do nothing, in any of our tasks.

The flags of a search are checked in `generation`, a model's in `formats.architecture`, and MoCa's in `moca_flags`.
"""

import ast
import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from fairseq.tasks.translation import TranslationConfig

from mocamp.errors import InputError
from mocamp.families.base import Family
from mocamp.families.registry import FAMILIES
from mocamp.formats.architecture import LIMITS, carried_settings
from mocamp.formats.checkpoint import section
from mocamp.plugin.flags import Harmless, is_generating, is_interactive, is_training, refuse
from mocamp.plugin.generation import OWN_DECODING_FLAGS
from mocamp.plugin.ranks import WHOLE_COPIES
from mocamp.plugin.start import checkpoints_to_decode, read_once
from mocamp.settings import declared, flag

NEVER_SUPPORTED: Harmless = {
    **WHOLE_COPIES,
    "checkpoint_shard_count": (1,),
    "quantization_config_path": (None,),  # it rebuilds fairseq's own modules
    "use_plasma_view": (False,),
    "load_alignments": (False,),  # no loss of ours reads them
    "num_batch_buckets": (0,),  # it pads the texts, and our rows are packed
}
NOT_FOR_TRAINING: Harmless = {
    "sentence_avg": (False,),
    "write_checkpoints_asynchronously": (False,),
    "store_ema": (False,),  # it fails on a checkpoint without an average, and decays tied weights several times
    "continue_once": (None,),
}
ONLY_FOR_RESUMING: Harmless = {
    "restore_file": ("checkpoint_last.pt",),
    **{f"reset_{part}": (False,) for part in ("optimizer", "lr_scheduler", "meters", "dataloader")},
}


def check_stock_flags(args: Namespace, task: str, family: Family) -> None:
    """Refuse what this command cannot honour."""
    refuse(vars(args), NEVER_SUPPORTED, f"is not supported by --task {task}")
    if is_training(args):
        _check_training(args, task)
    else:
        _check_model_overrides(args.model_overrides, family)
    if is_generating(args):
        _check_generation(args)
    else:
        _check_validation(args)
    if is_interactive(args):
        refuse(vars(args), {"num_shards": (1,)}, "is for fairseq-generate")
    else:
        refuse(vars(args), {"folder_tokenizer": (False,)}, "is for fairseq-interactive")


def check_unknown_words(words: Sequence[str], family: Family) -> None:
    """Explain a flag that only another family has. fairseq would call it unrecognized."""
    given = {word.partition("=")[0] for word in words}
    for other in FAMILIES:
        foreign = given & {flag(str(one.fairseq)) for one in declared(other.options_class).values()}
        if foreign and other.options_class is not family.options_class:
            raise InputError(
                f"{min(foreign)} applies only to {other.description}, and this model is {family.description}; "
                "leave it out"
            )


def _check_training(args: Namespace, task: str) -> None:
    if args.criterion != task:
        raise InputError(f"--task {task} needs --criterion {task}, not {args.criterion}")
    if args.lr_scheduler == "inverse_sqrt" and args.warmup_updates < 1:
        raise InputError("--warmup-updates must be 1 or more; for a constant rate, add --lr-scheduler fixed")
    if args.ddp_backend in ("fully_sharded", "slowmo"):
        raise InputError(f"--ddp-backend {args.ddp_backend} is not supported; use pytorch_ddp or legacy_ddp")
    refuse(vars(args), NOT_FOR_TRAINING, f"is not supported by --task {task}")
    if args.fp16 or args.memory_efficient_fp16:
        refuse(vars(args), {"amp": (False,)}, "cannot be combined with --fp16; choose one")
    if args.finetune_from_model:
        refuse(vars(args), ONLY_FOR_RESUMING, "cannot be combined with --finetune-from-model; leave one out")


def _check_validation(args: Namespace) -> None:
    """Check `fairseq-train` and `fairseq-validate`, which decode by `--eval-bleu-args` alone."""
    unused = {**{name: (one.default,) for name, one in OWN_DECODING_FLAGS.items()}, "cmlm_gold_length": (False,)}
    refuse(vars(args), unused, "is for fairseq-generate; validation takes its settings from --eval-bleu-args")
    if not is_training(args) and len(checkpoints_to_decode(args)) > 1:
        raise InputError("--path must name one checkpoint for fairseq-validate")
    _parse_mapping("--eval-bleu-detok-args", args.eval_bleu_detok_args, json.loads)


def _check_generation(args: Namespace) -> None:
    stored = section(read_once(checkpoints_to_decode(args)[0]), "model")
    own_limits = {name: (getattr(TranslationConfig, name), stored.get(name)) for name in LIMITS}
    refuse(vars(args), own_limits, "is the model's own when it decodes; change it with --model-overrides")


def _check_model_overrides(text: str, family: Family) -> None:
    changeable = [*carried_settings(family), *LIMITS, "data"]
    unknown = sorted(map(str, _parse_mapping("--model-overrides", text, ast.literal_eval).keys() - changeable))
    if unknown:
        raise InputError(f"--model-overrides cannot set {unknown[0]}; choose from {', '.join(changeable)}")


def _parse_mapping(name: str, text: str, parse: Any) -> dict[Any, Any]:
    try:
        mapping = parse(text)
    except (ValueError, SyntaxError):
        mapping = None
    if not isinstance(mapping, dict):
        raise InputError(f"""{name} must be written like '{{"name": 1}}', not {text}""")
    return mapping
