"""`mocamp calibrate`: a model and a corpus to a model that MoCa has calibrated."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mocamp.commands.driver.flags import CORPUS_HELP, add_driver_flags


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a Hugging Face folder or a model folder")
    parser.add_argument("--train", dest="corpus", type=Path, nargs="+", required=True, metavar="FILE", help=CORPUS_HELP)
    add_driver_flags(parser)
    parser.add_argument(
        "--metric", "--moca-metric", metavar="NAME", help="what to raise (default: bleu for translation, else rouge)"
    )


def run(args: Namespace) -> None:
    from mocamp.commands.driver.calibration import calibrate

    calibrate(args)
