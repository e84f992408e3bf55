"""Importing this registers mocamp's tasks, models and criterions with fairseq."""

from mocamp.families.base import Family
from mocamp.families.registry import FAMILIES, register_family
from mocamp.plugin import criterion, likelihood_tasks, moca_criterion, moca_task  # noqa: F401
from mocamp.plugin.model import register_architectures
from mocamp.plugin.patches import allow_fairseq_checkpoints, look_before_parsing, read_old_files, upgrade_old_layouts
from mocamp.plugin.usage import prepare_parser

__all__ = ["add_family"]


def add_family(family: Family) -> None:
    """Make one more family known to mocamp, and its architectures to fairseq."""
    register_family(family)
    register_architectures(family)


allow_fairseq_checkpoints()
read_old_files()
upgrade_old_layouts()
look_before_parsing(prepare_parser)
for _family in FAMILIES:
    register_architectures(_family)
