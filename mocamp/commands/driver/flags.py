"""The flags that `train` and `calibrate` share, and those that they pass on to `fairseq-train`."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

from mocamp.commands.helpers.flags import add_device_flag, add_field_flags, add_prefix_flag, positive_integer
from mocamp.errors import InputError

CORPUS_HELP = "a source and a target file, or one JSON, TSV, CSV, TMX or XML file; may be compressed"
# With any of these, a stage would not find its checkpoints or read its log.
RESERVED = (
    *("--arch", "--criterion", "--finetune-from-model", "--restore-file", "--save-dir", "--checkpoint-suffix"),
    *("--no-save", "--no-last-checkpoints", "--disable-validation", "--log-format", "--user-dir"),
)


def add_driver_flags(parser: ArgumentParser) -> None:
    """Add the shared flags. Any flag that the parser does not know ends up in `args.fairseq_flags`."""
    parser.allow_abbrev = False
    parser.epilog = "Any other flag is passed on to each fairseq-train. The same command carries on after a stop."
    parser.set_defaults(fairseq_flags=[])
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL", help="a new folder; work goes in MODEL.work"
    )
    parser.add_argument("--valid", type=Path, nargs="+", metavar="FILE", help="(default: held out from the corpus)")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=_minutes, metavar="N", help="shorten the training to about this time")
    length.add_argument("--max-update", type=positive_integer, metavar="N", help="(default: by the corpus's size)")
    parser.add_argument("--dry-run", action="store_true", help="print the plan and its commands, and train nothing")
    add_device_flag(parser)
    parser.add_argument("--cpu", dest="device", action="store_const", const="cpu", help="the same as --device cpu")
    for side in ("source", "target"):
        add_field_flags(parser, f"--{side}-", side)
        parser.add_argument(f"--{side}-lang", metavar="CODE", help="(default: from the file's or the field's name)")
    parser.add_argument("--task", help="a Hugging Face model's task, such as T5's summarization")
    add_prefix_flag(parser)


def _minutes(text: str) -> float:
    """Parse the value of `--minutes`."""
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def check_fairseq_flags(words: Sequence[str]) -> None:
    """Refuse a stray word, and a flag that only the driver may choose."""
    if words and not words[0].startswith("--"):
        raise InputError(f"{words[0]} belongs to no flag; put the files first, and fairseq's flags last")
    for word in words:
        if (name := word.partition("=")[0]) in RESERVED:
            raise InputError(f"this command chooses {name}; leave it out, or edit the commands that --dry-run prints")


def last_value(words: Sequence[str], flag: str) -> str | None:
    """Find the value that fairseq would take for a flag, which is the last one given."""
    value = None
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word == flag:
            value = following
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
    return value
