"""Outputs appear whole or not at all, replace nothing unless asked to, and never replace an input.

Each writer works in a hidden folder of its own beside the output, and moves its result into place at the end.
"""

import errno
import glob
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mocamp.errors import InputError
from mocamp.formats.streams import (
    STDIN,
    STDOUT,
    compressed_as_named,
    descriptor,
    is_compressed,
    is_stream,
    label,
    open_to_write,
)

Inputs = Iterable[Path | None]  # what a command reads; None stands for an optional input that was not given


@contextmanager
def open_output(path: Path, *, overwrite: bool, inputs: Inputs = ()) -> Iterator[BinaryIO]:
    """Open an output for writing. A stream gets the bytes as they come, and a file only if the block succeeds."""
    if is_stream(path):
        check_not_an_input(path, inputs)
        with open_to_write(path) as stream, compressed_as_named(path, stream, "wb") as file:
            yield file
    else:
        with new_file(path, overwrite=overwrite, inputs=inputs) as scratch, open(scratch, "wb") as file:
            yield file


@contextmanager
def new_file(path: Path, *, overwrite: bool, inputs: Inputs = ()) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds, compressed if the name asks for it."""
    check_not_an_input(path, inputs)
    if is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, "new"))
            with open_to_write(path) as stream:
                _copy_as_named(scratch, stream, path)
        return
    check_free(path, overwrite)
    destination = path.resolve()
    with _workspace(destination) as workspace:
        yield (scratch := workspace / "new")
        if is_compressed(path):
            with open(compressed := workspace / path.name, "wb") as file:
                _copy_as_named(scratch, file, path)
            scratch = compressed
        _flush(scratch)
        _keep_permissions(destination, scratch)
        try:
            os.link(scratch, destination)  # unlike a rename, this fails if another writer has finished first
        except OSError:
            check_free(path, overwrite)
            scratch.replace(destination)


@contextmanager
def new_folder(path: Path, replaceable: Collection[str], *, overwrite: bool, inputs: Inputs = ()) -> Iterator[Path]:
    """Yield an empty scratch folder that becomes `path` if the block succeeds.

    An existing folder is replaced only if `replaceable` names every file in it.
    """
    check_not_an_input(path, inputs)
    check_free(path, overwrite, replaceable)
    destination = path.resolve()
    with _workspace(destination) as workspace:
        (scratch := workspace / "new").mkdir()
        yield scratch
        for file in scratch.iterdir():
            _flush(file)
            _keep_permissions(destination / file.name, file)
        _keep_permissions(destination, scratch)
        check_free(path, overwrite, replaceable)  # files may have appeared in the meantime
        if overwrite and destination.exists():
            destination.rename(workspace / "old")
        scratch.rename(destination)


def check_free(path: Path, overwrite: bool, replaceable: Collection[str] | None = None) -> None:
    """Refuse an output path that is in use. For a folder, `replaceable` names the files that may be lost."""
    if not path.exists():
        return
    wants_folder = replaceable is not None
    if path.is_dir() != wants_folder:
        raise InputError(f"{path} is {'not a folder' if wants_folder else 'a folder'}; choose another output path")
    if replaceable is not None:
        names = {entry.name for entry in path.iterdir()}
        if not names:
            return
        if others := names.difference(replaceable):
            raise InputError(f"{path} holds {min(others)}, which would be lost; choose a new or empty folder")
    if not overwrite:
        raise InputError(f"{path} exists; choose another path, or add --overwrite")


def check_not_an_input(output: Path, inputs: Inputs) -> None:
    """Refuse an output that is one of the inputs under any name, or a folder that holds one."""
    replaced = _identity(output, STDOUT)
    if replaced is None:
        return
    for path in filter(None, inputs):
        if replaced in (_identity(path, STDIN), _identity(path.resolve().parent, STDIN)):
            raise InputError(f"writing {output} would destroy the input {label(path)}; choose another output path")


def _identity(path: Path, standard_descriptor: int) -> tuple[int, int] | None:
    """Identify a stored file or folder by its device and inode. A terminal, a pipe or a missing path gives None."""
    number = descriptor(path, standard_descriptor)
    try:
        status = os.stat(path if number is None else number)
    except OSError:
        return None
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_stored else None


@contextmanager
def _workspace(destination: Path) -> Iterator[Path]:
    """Yield a new hidden folder beside the destination, after clearing away those that killed writers left."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{destination.name[:40]}.partial.{socket.gethostname()}."
    for leftover in destination.parent.glob(f"{glob.escape(prefix)}*"):
        process = leftover.name.removeprefix(prefix).partition(".")[0]
        if process.isdecimal() and _has_ended(int(process)) and not (leftover / "old").exists():
            shutil.rmtree(leftover, ignore_errors=True)
    workspace = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}.", dir=destination.parent))
    try:
        yield workspace
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"cannot write {destination}: {error.strerror}; free some space and run the command again"
        ) from None
    finally:
        if (workspace / "old").exists() and not destination.exists():  # interrupted between the two renames
            (workspace / "old").rename(destination)
        shutil.rmtree(workspace, ignore_errors=True)


def _has_ended(process: int) -> bool:
    try:
        os.getpgid(process)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _copy_as_named(scratch: Path, destination: BinaryIO, name: Path) -> None:
    """Copy a file's bytes, through the compression that `name` asks for."""
    with open(scratch, "rb") as source, compressed_as_named(name, destination, "wb") as file:
        shutil.copyfileobj(source, file)


def _flush(path: Path) -> None:
    """Force a file to the disk, so that a machine which goes down after the rename is not left with an empty one."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def _keep_permissions(old: Path, new: Path) -> None:
    """Give a new file or folder the mode and the group of the one that it replaces, if there is one."""
    if old.exists():
        with suppress(PermissionError):  # only a member may give a file to a group
            os.chown(new, -1, old.stat().st_gid)
        with suppress(PermissionError):  # some file systems have no modes
            shutil.copymode(old, new)
