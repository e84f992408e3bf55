"""The one error that users are meant to see."""

from importlib import import_module
from types import ModuleType

NO_FINITE_SCORE = "the model gives no finite score; its weights are damaged, or overflow half precision"


class InputError(ValueError):
    """A file, flag or argument cannot be used. The message is one line that says what to do."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f'this needs {error.name}: run pip install ".[{extra}]" in the mocamp checkout') from None
