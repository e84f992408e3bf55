"""Let a task choose defaults for fairseq's own flags, and check them before any work starts."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.registry import REGISTRIES

from mocamp.errors import InputError
from mocamp.formats.architecture import flag
from mocamp.plugin.compat import one_line_errors


def steer(
    parser: ArgumentParser, defaults: Callable[[Namespace], dict[str, Any]], check: Callable[[Namespace], None]
) -> None:
    """fairseq parses once more after it has shown the task its parser. Take over that parse.

    `defaults` sees a first reading of the command line. What the user typed always wins over it.
    """
    parse = parser.parse_known_args

    @one_line_errors()
    def steered(args: Sequence[str] | None = None, namespace: None = None) -> tuple[Namespace, list[str]]:
        chosen = defaults(parse(args)[0])
        parsed = parse(args, Namespace(**chosen))[0]
        for name in ("criterion", "optimizer", "lr_scheduler"):
            # fairseq added the flags of its own defaults for these, and ours may differ.
            config = REGISTRIES[name]["dataclass_registry"].get(getattr(parsed, name, None))
            if config is not None:
                gen_parser_from_dataclass(parser, config())
        parsed, rest = parse(args, Namespace(**chosen))
        check(parsed)
        return parsed, rest

    parser.parse_known_args = steered  # type: ignore[method-assign,assignment]


def is_training(args: Namespace) -> bool:
    return hasattr(args, "max_update")


def schedule(args: Namespace, *, lr: float, warmup: int, max_tokens: int, max_update: int = 0) -> dict[str, Any]:
    """Defaults for Adam with warm-up and inverse square root decay."""
    chosen = {
        "optimizer": "adam",
        "adam_betas": "(0.9, 0.98)",
        "lr": [lr],
        "lr_scheduler": "inverse_sqrt",
        "warmup_updates": warmup,
        "clip_norm": 1.0,
    }
    if args.batch_size is None:
        chosen["max_tokens"] = max_tokens
    if not args.max_epoch:
        chosen["max_update"] = max_update
    return chosen


def refuse(args: Namespace, harmless: dict[str, tuple[Any, ...]], reason: str) -> None:
    """Refuse each flag that is set to something other than its harmless values."""
    for name, values in harmless.items():
        if getattr(args, name, values[0]) not in values:
            raise InputError(f"{flag(name)} {reason}")
