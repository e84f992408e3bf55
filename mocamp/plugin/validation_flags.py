"""The flags that say what validation decodes and how it is scored, with their defaults and checks."""

import sys
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from omegaconf import II

from mocamp.errors import InputError
from mocamp.formats.checkpoint import section
from mocamp.plugin.flags import option
from mocamp.plugin.generation import DecodingConfig
from mocamp.plugin.start import checkpoint_to_load, read_once, resumes_own_run

SAMPLE_SIZE = 4000  # more than any of the WMT recipe's validation sets has
BATCH_TOKENS = 4096


@dataclass
class ValidationConfig(DecodingConfig):
    valid_sample_size: int = option(SAMPLE_SIZE, "training validates on at most this many pairs of a split (0: all)")
    eval_bleu_tokenizer: str | None = option(None, "sacreBLEU's, moses or moses-compound (default: by language)")
    eval_comet_model: str | None = option(None, "a name or a folder (default: Unbabel/wmt22-comet-da)")

    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")
    valid_subset: str = II("dataset.valid_subset")
    max_tokens_valid: int | None = II("dataset.max_tokens_valid")
    batch_size_valid: int | None = II("dataset.batch_size_valid")


def validation_defaults(args: Namespace, training_tokens: int | None) -> dict[str, Any]:
    """Give validation a batch size of its own, and keep a resumed run's sample."""
    tokens = args.max_tokens_valid or max(BATCH_TOKENS, training_tokens or 0)
    # fairseq would fill an empty --batch-size-valid with --batch-size, so it gets a limit that no batch can pass.
    chosen = {"max_tokens_valid": tokens, "batch_size_valid": tokens}
    start = checkpoint_to_load(args)
    if start is not None and resumes_own_run(args):
        # A run that does not record a sample was validated on every pair.
        chosen["valid_sample_size"] = section(read_once(start), "task").get("valid_sample_size", 0)
    return chosen


def check_validation_flags(args: Namespace) -> None:
    """Refuse validation flags that are out of range, or that contradict each other."""
    if args.valid_sample_size < 0:
        raise InputError(f"--valid-sample-size must be a number of pairs, or 0 for all, not {args.valid_sample_size}")
    if args.eval_tokenized_bleu and args.eval_bleu_tokenizer:
        raise InputError("--eval-tokenized-bleu means --eval-bleu-tokenizer none; leave one of them out")


def check_user_named(flag: str, name: str) -> None:
    """Refuse a module or a model that only a checkpoint names, since loading it could run anyone's code."""
    if not any(word.endswith(name) for word in sys.argv):
        raise InputError(f"the checkpoint asks to import {name}; if you trust it, add {flag} {name}")
