"""Paths that are more than plain files: `-`, descriptors such as /dev/stdout, pipes, and compressed files."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

STANDARD_STREAM = Path("-")
STDIN, STDOUT = 0, 1
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_MOST_LINKS = 40  # the system gives up on a longer chain of symbolic links


def label(path: Path) -> str:
    """Name an input in a message."""
    return "standard input" if path == STANDARD_STREAM else str(path)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def uncompressed_name(path: Path) -> str:
    """Drop `.gz`, `.xz` or `.bz2` from a file's name."""
    return path.stem if is_compressed(path) else path.name


def compressed_as_named(path: Path, file: BinaryIO, mode: str) -> AbstractContextManager[BinaryIO]:
    """Wrap an open file in the compression that its name asks for, if any."""
    return COMPRESSIONS[path.suffix.lower()](file, mode) if is_compressed(path) else nullcontext(file)


def descriptor(path: Path, standard: int) -> int | None:
    """Find the open descriptor that a path such as /dev/stdout or /dev/fd/3 stands for. `-` stands for `standard`."""
    if path == STANDARD_STREAM:
        return standard
    descriptor_folders = ("/dev/fd", f"/proc/{os.getpid()}/fd")
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) in descriptor_folders:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Tell whether a path can be read only once, and written only in place."""
    return descriptor(path, STDIN) is not None or path.is_fifo() or path.is_char_device()


def open_to_read(path: Path) -> BinaryIO:
    """Open a file or a stream for its bytes."""
    number = descriptor(path, STDIN)
    # Not sys.stdin.buffer: a thread that waits on that one holds a lock which Python needs to exit.
    return open(path, "rb") if number is None else open(number, "rb", closefd=False)


def open_to_write(path: Path) -> BinaryIO:
    """Open a stream where it stands. Opening /dev/stdout by its name would empty a log behind it."""
    number = descriptor(path, STDOUT)
    return open(path, "wb") if number is None else open(number, "wb", closefd=False)
