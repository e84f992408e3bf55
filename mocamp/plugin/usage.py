"""What a fairseq command tells its user before any task is asked: our part of `--help`, and a missing `--arch`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence

from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models.transformer import TransformerModel
from fairseq.tasks import TASK_DATACLASS_REGISTRY

from mocamp.errors import InputError
from mocamp.families.registry import FAMILIES, known_architectures
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.model import add_building_flags, add_option_flags

TASKS = ("cmlm", "seq2seq", "moca")  # each has a criterion of the same name


@one_line_errors()
def prepare_parser(parser: ArgumentParser, words: Sequence[str] | None) -> None:
    """Add our flags to a parser that is about to print its help, and refuse to train without an architecture."""
    asked, trains = _first_look(words), parser.get_default("max_update") is not None
    if asked.task not in TASKS:
        parser.epilog = parser.epilog or f"For mocamp's flags, add --task and one of {', '.join(TASKS)} to --help."
    elif asked.help:
        _add_task_flags(parser, asked.task, trains=trains)
        if trains:
            _add_model_flags(parser)
    elif trains and not asked.arch:
        raise InputError(f"--task {asked.task} needs --arch; choose {known_architectures()}")


def _first_look(words: Sequence[str] | None) -> Namespace:
    """Read three flags of the command line, and leave any mistakes in it to fairseq's own parser."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--task", nargs="?")
    parser.add_argument("--arch", "-a", nargs="?")
    return parser.parse_known_args(words)[0]


def _add_task_flags(parser: ArgumentParser, task: str, *, trains: bool) -> None:
    """List the flags of a task, and for training those of its criterion."""
    group = parser.add_argument_group(f"mocamp: --task {task}")
    gen_parser_from_dataclass(group, TASK_DATACLASS_REGISTRY[task]())
    if trains:
        gen_parser_from_dataclass(group, CRITERION_DATACLASS_REGISTRY[task]())


def _add_model_flags(parser: ArgumentParser) -> None:
    """List the Transformer's sizes, and the options of every family."""
    group = parser.add_argument_group("mocamp: models", argument_default=SUPPRESS)
    TransformerModel.add_args(group)
    add_building_flags(group)
    for options_class in dict.fromkeys(family.options_class for family in FAMILIES):
        add_option_flags(group, options_class)
