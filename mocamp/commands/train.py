"""`mocamp train`: a corpus to a one-pass translator."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mocamp.commands.driver.flags import CORPUS_HELP, add_driver_flags
from mocamp.commands.helpers.flags import add_field_flags, positive_integer


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("corpus", type=Path, nargs="+", metavar="CORPUS", help=CORPUS_HELP)
    add_driver_flags(parser)
    parser.add_argument("--teacher", metavar="MODEL", help="a folder or a hub name, in place of training a teacher")
    parser.add_argument("--extra", type=Path, metavar="FILE", help="untranslated text, which the teacher translates")
    add_field_flags(parser, "--extra-", "source")
    parser.add_argument("--vocab-size", type=positive_integer, metavar="N", help="(default: by the corpus's size)")


def run(args: Namespace) -> None:
    from mocamp.commands.driver.translator import train

    train(args)
