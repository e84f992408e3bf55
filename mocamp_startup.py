"""Mend two of fairseq's modules as they are imported, so that it runs on Python 3.14 and with torch 2.16.

Both faults strike while fairseq is being imported, which is before it loads any plugin. So `mocamp_startup.pth` runs
this module whenever Python starts. It lies outside the package, and its imports wait until fairseq is imported, so that
it does not slow down other programs. `tests/test_startup.py` shows each fault without it.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # importing this from `typing` would take milliseconds
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


def run_with_optional_flags(run_module: Callable[[Any], None], module: Any) -> None:
    """Make fairseq parse a flag of the type `X | None` as an X. It knows such a type only by an older spelling."""
    from types import NoneType
    from typing import get_args

    run_module(module)
    stock_interpret_type = module.interpret_dc_type

    def interpret_type(field_type: Any) -> Any:
        members = get_args(field_type)
        return members[0] if NoneType in members else stock_interpret_type(field_type)

    module.interpret_dc_type = interpret_type


def run_without_torchscript(run_module: Callable[[Any], None], module: Any) -> None:
    """Leave the module's functions as plain Python. It compiles them with `torch.jit.script`, which torch removed."""
    from unittest.mock import patch

    with patch("torch.jit.script", lambda function: function, create=True):
        run_module(module)


MENDS = {"fairseq.dataclass.utils": run_with_optional_flags, "fairseq.models.model_utils": run_without_torchscript}


class MendingFinder:
    """An import hook that finds a faulty module where Python would, and has its mend run it."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name not in MENDS:
            return None
        from functools import partial
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path, target)
        if spec is not None:
            spec.loader.exec_module = partial(MENDS[name], spec.loader.exec_module)
        return spec


sys.meta_path.insert(0, MendingFinder)
