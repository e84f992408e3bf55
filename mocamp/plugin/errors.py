"""How bad input ends a fairseq command."""

from collections.abc import Iterator
from contextlib import contextmanager

from mocamp.errors import InputError


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End a fairseq command with our message. fairseq would print a traceback, or replace the message with its own."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"mocamp: error: {error}") from None
