"""What happens to a fairseq command before any task is asked: our part of `--help`, and the words that we add."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence

from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models.transformer import TransformerModel
from fairseq.tasks import TASK_DATACLASS_REGISTRY

from mocamp.families.registry import FAMILIES
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.model import add_building_flags, add_option_flags
from mocamp.plugin.shorthands import CHECKPOINT_FLAGS, starting_architecture, weights_in_folders
from mocamp.settings import flag

TASKS = ("cmlm", "seq2seq", "moca")  # each has a criterion of the same name


@one_line_errors()
def prepare_parser(parser: ArgumentParser, words: Sequence[str] | None) -> list[str]:
    """Add our flags to a parser that is about to print its help, and spell out the `shorthands` in its words."""
    words = list(sys.argv[1:] if words is None else words)
    asked, trains = _first_look(parser, words), parser.get_default("max_update") is not None
    added = {} if asked.help else weights_in_folders(asked)
    vars(asked).update(added)
    if asked.task not in TASKS:
        parser.epilog = parser.epilog or f"For mocamp's flags, add --task and one of {', '.join(TASKS)} to --help."
    elif asked.help:
        _add_task_flags(parser, asked.task, trains=trains)
        if trains:
            _add_model_flags(parser)
    elif trains and not asked.arch:
        added["arch"] = starting_architecture(asked)
    return [*words, *(f"{flag(name)}={value}" for name, value in added.items())]  # the last of a repeated flag wins


def _first_look(command: ArgumentParser, words: Sequence[str]) -> Namespace:
    """Read a few flags of the command line, and leave any mistakes in it to the command's own parser."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for name in (*CHECKPOINT_FLAGS, "save_dir", "checkpoint_suffix"):
        default = command.get_default(name)
        parser.add_argument(flag(name), nargs="?", default=default, const=default)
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
