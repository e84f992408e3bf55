"""The argument parser, and the flags that several commands share."""

from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any, NoReturn


class StoreOnce(Action):
    """Store a flag's value, and refuse a second one. argparse would drop the first without a word."""

    was_given = False

    def __call__(self, parser: ArgumentParser, args: Namespace, value: Any, flag: str | None = None) -> None:
        if self.was_given:
            raise ArgumentError(self, "it is given twice, so leave one out")
        self.was_given = True
        setattr(args, self.dest, value)


class Parser(ArgumentParser):
    """A parser whose errors are one line, and whose flags cannot be repeated unless they add up."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, StoreOnce)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mocamp: error: {message}; see {self.prog} --help\n")


def add_out_flags(parser: ArgumentParser, metavar: str) -> None:
    """Add `--out` and `--overwrite`."""
    parser.add_argument("--out", type=Path, required=True, metavar=metavar)
    add_overwrite_flag(parser)


def add_overwrite_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def add_device_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def positive_integer(text: str) -> int:
    """Parse a flag's value as a whole number above 0."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number above 0, not {text}")
    return int(text)
