"""The decoding flags of `generate`, `distill` and `import`. They derive from `Decoding`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mocamp.decoding import SETTINGS
from mocamp.settings import flag


def add_decoding_flags(parser: ArgumentParser) -> None:
    """Add a flag for each decoding setting, and those that name more models."""
    group = parser.add_argument_group("decoding", "The defaults are the model's.")
    add_setting_flags(group, (name for name, one in SETTINGS.items() if one.has_flag))
    more: dict[str, Any] = {"type": Path, "metavar": "MODEL"}
    group.add_argument("--ensemble", nargs="+", action="extend", default=[], help="decode with these too", **more)
    group.add_argument("--reranker", help="an autoregressive model that chooses among the candidates", **more)


def add_setting_flags(group: Any, names: Iterable[str]) -> None:
    """Add the flags of these decoding settings."""
    for name in names:
        one = SETTINGS[name]
        if one.kind is bool:
            group.add_argument(flag(name), action="store_true", default=None, help=one.help)
        else:
            group.add_argument(flag(name), type=one.kind, metavar="N" if one.kind is int else "X", help=one.help)


def decoding_changes(args: Namespace) -> dict[str, Any]:
    """Collect the settings that the user gave, under the Python API's names."""
    return {name: getattr(args, name) for name in SETTINGS if getattr(args, name, None) is not None}
