"""Where fairseq's versions and habits need smoothing over."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from typing import Any

from mocamp.errors import InputError


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End a fairseq command with our message. fairseq would print a traceback, or replace the message with its own."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"mocamp: error: {error}") from None


def option(default: Any, description: str) -> Any:
    """A config field, which fairseq turns into a flag."""
    return field(default=default, metadata={"help": description})
