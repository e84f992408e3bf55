"""What the readers share: an open file, the field to take from it, and the record that they yield."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, Literal, NamedTuple

from mocamp.errors import InputError

MAX_LINE_BYTES = 2**20


@dataclass(frozen=True)
class Field:
    """Which text to take from each record of a structured file."""

    name: str  # a JSON field, a column's name or number, or a language
    chosen_as: Literal["field", "column"] | None = None  # the kind of flag that gave the name; None for a default
    flag_prefix: str = "--"  # such as `--ref-`, so that a message can name the flag to use
    language: str | None = None  # the language that the text should be in, if the command knows it


class Record(NamedTuple):
    texts: list[str]  # one for each field
    where: str  # such as "train.tsv line 7", for messages


class InputFile:
    """An open file or pipe, whose first line can be looked at before a reader is chosen."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self._file = name, file
        self._first_line = self._read_line()

    @property
    def opening(self) -> bytes:
        """Give the first line, without a byte order mark or space around it."""
        return self._first_line.removeprefix(codecs.BOM_UTF8).strip()

    def skip_blank_lines(self) -> int:
        """Move on to the first line that is not blank, and count the lines before it."""
        skipped = 0
        while self._first_line and not self.opening:
            self._first_line = self._read_line()
            skipped += 1
        return skipped

    def blocks(self) -> Iterator[bytes]:
        """Yield the bytes, however long the lines are."""
        return chain([self._first_line], iter(lambda: self._file.read(2**16), b""))

    def lines(self, first_number: int = 1) -> Iterator[tuple[str, str]]:
        """Yield each line with its place for messages. Only LF ends a line."""
        raw, number = self._first_line, first_number
        if not raw.endswith(b"\n") and raw.count(b"\r") > 1:
            raise InputError(f"{self.name} seems to end its lines with CR alone; save it with LF or CRLF")
        while raw:
            where = f"{self.name} line {number}"
            if len(raw) > MAX_LINE_BYTES:
                raise InputError(f"{where} is longer than {MAX_LINE_BYTES:,} bytes; put one text on each line")
            yield decode_utf8(raw, where), where
            raw, number = self._read_line(), number + 1

    def _read_line(self) -> bytes:
        return self._file.readline(MAX_LINE_BYTES + 1)


def decode_utf8(raw: bytes, where: str) -> str:
    """Turn bytes into text, dropping a byte order mark."""
    try:
        return raw.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8; save the file as UTF-8") from None
