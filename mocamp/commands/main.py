"""The entry point: parse the arguments, run a command, and turn a failure into one line."""

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from mocamp import __version__
from mocamp.commands.helpers.flags import Parser
from mocamp.errors import InputError

# Each command's module in this package, and what it does. `import` is a keyword, so its module has an underscore.
COMMANDS = {
    "demo": "run train and calibrate on a generated toy corpus",
    "train": "turn a corpus into a fast translator",
    "calibrate": "calibrate a trained or pretrained model on a corpus",
    "prepare": "tokenize raw text into a fairseq data folder",
    "distill": "rewrite the training targets with a teacher's output",
    "average": "average checkpoints",
    "export": "write a self-contained model folder",
    "import_": "turn a Hugging Face or fairseq model into a model folder",
    "generate": "write one output for each text",
    "score": "compute BLEU, chrF, ROUGE or BERTScore",
    "sweep": "measure quality against speed, and recommend a setting",
}


def parse(words: Sequence[str]) -> Namespace:
    """Parse a command line, importing only the module of the command that it names."""
    parser = Parser(prog="mocamp", description="The steps around fairseq-train, from raw text to a score.")
    parser.add_argument("--version", action="version", version=f"mocamp {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_name, summary in COMMANDS.items():
        name = module_name.removesuffix("_")
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in words[:1]:
            command = import_module(f"mocamp.commands.{module_name}")
            command.add_flags(subparser)
            subparser.set_defaults(run=command.run)
    args, unknown_words = parser.parse_known_args(words)
    if "fairseq_flags" in args:  # the command passes them on to fairseq-train
        args.fairseq_flags = unknown_words
    elif unknown_words:
        parser.error(f"unrecognized arguments: {' '.join(unknown_words)}")
    return args


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command that the arguments name."""
    args = parse(sys.argv[1:] if argv is None else argv)
    logger, handler = logging.getLogger("mocamp"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except InputError as error:
        sys.exit(f"mocamp: error: {error}")
    except OSError as error:
        sys.exit(f"mocamp: error: {error.filename or 'the output'}: {error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
