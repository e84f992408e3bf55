"""The argument parser, and the flags that several commands share."""

from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from mocamp.formats.readers.base import Field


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
    """Add `--overwrite`."""
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def add_field_flags(parser: ArgumentParser, prefix: str, default: str) -> None:
    """Add a pair such as `--ref-field` and `--ref-column`. Either one stores a `Field`, as `args.ref_field`."""
    destination = f"{prefix}field".removeprefix("--").replace("-", "_")
    parser.set_defaults(**{destination: Field(default, flag_prefix=prefix)})
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        f"{prefix}field",
        type=partial(Field, chosen_as="field", flag_prefix=prefix),
        metavar="NAME",
        help=f"a JSON field such as translation.en, or a language in XML (default: {default})",
    )
    either.add_argument(
        f"{prefix}column",
        dest=destination,
        type=partial(Field, chosen_as="column", flag_prefix=prefix),
        metavar="COLUMN",
        help="a TSV or CSV column: its name in the header, or its number from 1 if there is no header",
    )


def add_prefix_flag(parser: ArgumentParser) -> None:
    """Add `--prefix`."""
    parser.add_argument("--prefix", metavar="TEXT", help='opens an imported model\'s sources, as in "summarize: "')


def add_choice_flags(parser: ArgumentParser) -> None:
    """Add the flags that choose an imported model's prefix and languages."""
    add_prefix_flag(parser)
    for side in ("source", "target"):
        parser.add_argument(f"--{side}-lang", metavar="CODE", help=f"the {side}'s language, for a multilingual model")


def add_tokenizer_flags(parser: ArgumentParser, use: str) -> None:
    """Add `--sentencepiece-model` and `--bpe-codes`, of which one may be given."""
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--sentencepiece-model", type=Path, metavar="FILE", help=use)
    either.add_argument("--bpe-codes", type=Path, metavar="FILE", help="the same, with subword-nmt's or fastBPE's")


def add_device_flag(parser: ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def positive_integer(text: str) -> int:
    """Parse a flag's value as a whole number above 0."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number above 0, not {text}")
    return int(text)
