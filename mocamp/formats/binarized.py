"""fairseq's memory-mapped datasets. Its own builder keeps every length in memory, and takes seconds to import."""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mocamp.errors import InputError

_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype code, count; then int32 lengths, then int64 byte offsets
_MAGIC = b"MMIDIDX\x00\x00"
_LEGACY_HEADER = struct.Struct("<8s5Q")  # magic, version, dtype code, bytes for an id, count, count of sizes
_LEGACY_MAGIC = b"TNTIDX\x00\x00"
_DTYPES: dict[int, type[np.integer]] = {4: np.int32, 5: np.int64, 8: np.uint16, 9: np.uint32}
_LENGTH_BYTES = 4
_BLOCK = 2**16


@contextmanager
def binarized_writer(prefix: Path, vocabulary: int) -> Iterator[Callable[[Sequence[Sequence[int]]], None]]:
    """Yield a function that appends rows of ids, and finish the index when the block ends."""
    code = 8 if vocabulary < 2**16 else 4
    dtype, count = np.dtype(_DTYPES[code]), 0
    with open(f"{prefix}.bin", "wb") as data, open(f"{prefix}.idx", "w+b") as index:
        index.seek(_HEADER.size)

        def append(rows: Sequence[Sequence[int]]) -> None:
            nonlocal count
            data.write(np.fromiter(chain.from_iterable(rows), dtype).tobytes())
            index.write(np.fromiter(map(len, rows), np.int32).tobytes())
            count += len(rows)

        yield append
        _append_offsets(index, count, dtype.itemsize)
        index.seek(0)
        index.write(_HEADER.pack(_MAGIC, 1, code, count))


def _append_offsets(index: BinaryIO, count: int, bytes_per_id: int) -> None:
    """Read the rows' lengths back a block at a time, and write where each row begins."""
    offset = 0
    for start in range(0, count, _BLOCK):
        index.seek(_HEADER.size + _LENGTH_BYTES * start)
        lengths = np.frombuffer(index.read(_LENGTH_BYTES * min(_BLOCK, count - start)), np.int32)
        sizes = lengths.astype(np.int64) * bytes_per_id
        index.seek(0, os.SEEK_END)
        index.write((offset + sizes.cumsum() - sizes).tobytes())
        offset += int(sizes.sum())


class Binarized:
    """A stored dataset, read as a list of rows of ids. It may also be one of `--dataset-impl lazy` or `cached`."""

    def __init__(self, prefix: Path) -> None:
        try:
            index = np.memmap(f"{prefix}.idx", mode="r").data
            is_legacy = index[: len(_LEGACY_MAGIC)] == _LEGACY_MAGIC
            dtype, self.sizes, self.offsets = _read_legacy_index(index) if is_legacy else _read_index(index)
            self.tokens = np.memmap(f"{prefix}.bin", dtype, mode="r")
            self.first_id = 1 if is_legacy else 0  # the legacy format counts from 1, as Lua did
            whole = self.sizes.sum() == len(self.tokens)
        except (OSError, ValueError, KeyError, struct.error):
            whole = False
        if not whole:
            raise InputError(f"{prefix}.idx and .bin are missing, damaged or not mmap datasets; prepare the data again")

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: int) -> list[int]:
        start = self.offsets[row] // self.tokens.itemsize
        return list((self.tokens[start : start + self.sizes[row]] - self.first_id).tolist())


def _read_index(index: memoryview) -> tuple[type[np.integer], np.ndarray, np.ndarray]:
    """Read the ids' type, each row's length, and the byte at which it starts."""
    magic, _, code, count = _HEADER.unpack_from(index)
    if magic != _MAGIC:
        raise ValueError("not an index")
    sizes = np.frombuffer(index, np.int32, count, _HEADER.size)
    return _DTYPES[code], sizes, np.frombuffer(index, np.int64, count, _HEADER.size + _LENGTH_BYTES * count)


def _read_legacy_index(index: memoryview) -> tuple[type[np.integer], np.ndarray, np.ndarray]:
    """Read the same from the older format, whose second table holds the id at which each row starts."""
    _, _, code, id_bytes, count, _ = _LEGACY_HEADER.unpack_from(index)
    starts = np.frombuffer(index, np.int64, count + 1, _LEGACY_HEADER.size + 8 * (count + 1))
    return _DTYPES[code], np.diff(starts), starts[:-1] * id_bytes
