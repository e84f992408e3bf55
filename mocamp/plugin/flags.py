"""Our own flags in fairseq's terms, and the defaults that we give to fairseq's training flags."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from mocamp.errors import InputError
from mocamp.settings import flag

Harmless = Mapping[str, tuple[Any, ...]]  # flags, each with the values that ask for nothing

ADAM = {"optimizer": "adam", "adam_betas": "(0.9, 0.98)", "lr_scheduler": "inverse_sqrt", "clip_norm": 1.0}


def option(default: Any, description: str, alias: str | None = None) -> Any:
    """Declare a config field, which fairseq turns into a flag. `alias` is a second spelling of it."""
    return field(default=default, metadata={"help": description, "argparse_alias": alias})


def is_training(args: Namespace) -> bool:
    return hasattr(args, "max_update")


def is_generating(args: Namespace) -> bool:
    """Say whether the command is `fairseq-generate` or `fairseq-interactive`."""
    return hasattr(args, "beam")


def is_interactive(args: Namespace) -> bool:
    return hasattr(args, "buffer_size")


def with_adam(args: Namespace, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Add Adam's defaults to these, and leave out a limit that the user has given in other terms."""
    chosen = {**ADAM, **defaults}
    if args.batch_size is not None:
        chosen.pop("max_tokens", None)
    if args.max_epoch:
        chosen.pop("max_update", None)
    return chosen


def refuse(given: Mapping[str, Any], harmless: Harmless, reason: str) -> None:
    """Refuse each flag that is set to anything but its harmless values. A `reason` may end in its own remedy."""
    remedy = "" if ";" in reason else "; leave it out"
    for name, values in harmless.items():
        if given.get(name, values[0]) not in values:
            raise InputError(f"{flag(name)} {reason}{remedy}")
