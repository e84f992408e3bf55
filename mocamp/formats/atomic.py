"""Outputs appear whole or not at all, and replace nothing unless asked to."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mocamp.errors import InputError


def check_free(path: Path, overwrite: bool, contents: Sequence[str] | None = None) -> None:
    """Refuse a path in use. A folder is replaced only if all its files match the patterns in `contents`."""
    if not path.exists():
        return
    if path.is_dir() != (contents is not None):
        raise InputError(f"{path} is {'not ' * (contents is not None)}a folder; choose another output path")
    if contents is not None:
        entries = sorted(path.iterdir())
        if not entries:
            return
        for entry in entries:
            if not any(map(entry.match, contents)):
                raise InputError(f"{path} holds {entry.name}, which would be lost; choose a new or empty folder")
    if not overwrite:
        raise InputError(f"{path} exists; choose another path, or add --overwrite")


def _beside(path: Path, suffix: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{suffix}")


def _flush(path: Path) -> None:
    """Without this, a machine that goes down soon after the rename may be left with an empty file."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"cannot write {path}: {error.strerror}; free some space and run the command again") from None


@contextmanager
def new_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block succeeds."""
    if path.is_char_device() or path.is_fifo():
        yield path
        return
    check_free(path, overwrite)
    path = path.resolve()
    scratch = _beside(path, "partial")
    try:
        with _naming(path):
            yield scratch
            _flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path, contents: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """An empty scratch folder that becomes `path` if the block succeeds."""
    check_free(path, overwrite, contents)
    path = path.resolve()
    scratch, old = _beside(path, "partial"), _beside(path, "old")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        with _naming(path):
            yield scratch
            for file in scratch.iterdir():
                _flush(file)
        shutil.rmtree(old, ignore_errors=True)
        if path.exists():
            path.rename(old)
        scratch.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
