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
    """A stored dataset, read as a list of rows of ids."""

    def __init__(self, prefix: Path) -> None:
        try:
            index = np.memmap(f"{prefix}.idx", mode="r")
            magic, _, code, count = _HEADER.unpack_from(index.data)
            self.tokens = np.memmap(f"{prefix}.bin", _DTYPES[code], mode="r")
            self.sizes = np.frombuffer(index.data, np.int32, count, _HEADER.size)
            self.offsets = np.frombuffer(index.data, np.int64, count, _HEADER.size + _LENGTH_BYTES * count)
            whole = magic == _MAGIC and self.sizes.sum() == len(self.tokens)
        except (OSError, ValueError, KeyError, struct.error):
            whole = False
        if not whole:
            raise InputError(f"{prefix}.idx and .bin are missing, damaged or not mmap datasets; prepare the data again")

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: int) -> list[int]:
        start = self.offsets[row] // self.tokens.itemsize
        return list(self.tokens[start : start + self.sizes[row]].tolist())
