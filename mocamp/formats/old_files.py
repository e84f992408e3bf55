"""The file format of torch before 1.6, which fairseq's published models have. torch 2.16 opens it only unsafely.

A file is five pickles: a magic number, a version, facts about the machine, the content, and the keys of its storages.
Each storage then follows as a count and raw numbers. Every pickle goes through torch's restricted unpickler.
"""

import os
from typing import Any, BinaryIO

import torch
from torch._weights_only_unpickler import Unpickler
from torch.serialization import MAGIC_NUMBER

COUNT_BYTES = 8


class _Reader(Unpickler):
    """An unpickler that gives each storage an empty buffer, since its numbers come later in the file."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.buffers: dict[str, bytearray] = {}
        self.bytes_left = os.fstat(file.fileno()).st_size

    def persistent_load(self, pid: Any) -> torch.TypedStorage:
        _, storage_type, key, _device, count, view = pid
        if key not in self.buffers:
            size = count * storage_type.dtype.itemsize
            self.bytes_left -= size
            if self.bytes_left < 0 or view is not None:
                raise ValueError("a storage is not within the file")
            self.buffers[key] = bytearray(size)
        buffer = self.buffers[key]
        raw = torch.frombuffer(buffer, dtype=torch.uint8) if buffer else torch.empty(0, dtype=torch.uint8)
        return torch.TypedStorage(wrap_storage=raw.untyped_storage(), dtype=storage_type.dtype, _internal=True)


def load_old_file(file: BinaryIO) -> Any:
    """Read a file onto the CPU, without running anything in it."""
    reader = _Reader(file)
    if reader.load() != MAGIC_NUMBER:
        raise ValueError("torch did not write this file")
    _version, _machine, content, keys = (reader.load() for _ in range(4))
    for key in keys:
        buffer = reader.buffers.pop(key)
        file.seek(COUNT_BYTES, os.SEEK_CUR)
        if file.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
            raise ValueError("the file ends within a storage")
    if reader.buffers:
        raise ValueError("a storage is missing")
    return content
