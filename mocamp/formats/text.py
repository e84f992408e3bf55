"""The one reader of users' text: lines or JSON Lines, plain or gzipped."""

import gzip
import json
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mocamp.errors import InputError, first_line

STANDARD_STREAM = Path("-")
MAX_LINE_BYTES = 2**20
_SPACES = re.compile("[\t\v\f\r\x1c-\x1e\x85\u2028\u2029]")  # a tab, and what some tools take for a line end
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def clean(text: str, where: str) -> str:
    """Text as the models see it: LF for CRLF, a space for a tab or an odd line break, and nothing around it."""
    if found := _NOT_TEXT.search(text):
        raise InputError(f"{where} holds U+{ord(found[0]):04X}, which is not text; save it as UTF-8")
    return _SPACES.sub(" ", text.replace("\r\n", "\n")).lstrip("\ufeff").strip()


def one_line(text: str) -> str:
    """A model's output, safe to write as one line of a file."""
    return _SPACES.sub(" ", text.replace("\n", " ").replace("\0", " ")).strip()


def is_json_lines(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


def label(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else str(path)


def _open(path: Path) -> AbstractContextManager[Any]:
    if path == STANDARD_STREAM:
        # Not sys.stdin.buffer: a thread that waits on that one holds a lock which Python needs to exit.
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb")


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line with its place, for messages. Only LF ends a line."""
    name, number = label(path), 0
    try:
        with _open(path) as file:
            while raw := file.readline(MAX_LINE_BYTES + 1):
                number += 1
                where = f"{name} line {number}"
                if number == 1 and not raw.endswith(b"\n") and raw.count(b"\r") > 1:
                    raise InputError(f"{name} seems to end its lines with CR alone; save it with LF or CRLF")
                if len(raw) > MAX_LINE_BYTES:
                    raise InputError(f"{where} is longer than {MAX_LINE_BYTES:,} bytes; put one text on each line")
                yield raw.decode("utf-8-sig" if number == 1 else "utf-8"), where
    except UnicodeDecodeError:
        raise InputError(f"{name} line {number} is not UTF-8; save the file as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged at line {number + 1} ({first_line(error)}); gzip it again") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}; check the path") from None


def read_texts(path: Path, field: str, *, json_lines: bool = False) -> Iterator[str]:
    """One text for each line. In JSON Lines, it is the named field."""
    if json_lines or is_json_lines(path):
        return (row[0] for row in read_fields(path, [field]))
    return (clean(line, where) for line, where in _lines(path))


def read_fields(path: Path, fields: Sequence[str]) -> Iterator[list[str]]:
    """The named strings of each JSON object. Blank lines hold no record."""
    for line, where in _lines(path):
        if not line.strip():
            continue
        try:
            row = json.loads(line.lstrip("\ufeff"), strict=False)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{where} is not a JSON object; JSON Lines has one whole object on each line")
        for field in fields:
            if field not in row:
                raise InputError(f"{where} has no field {field!r}; name one of {list(row)[:12]} with the field flag")
            if not isinstance(row[field], str):
                raise InputError(f"{where} has {json.dumps(row[field])[:40]} as {field!r}; it must be a string")
        yield [clean(row[field], where) for field in fields]


def aligned(paths: Sequence[Path], columns: Sequence[Iterator[str]]) -> Iterator[Sequence[str]]:
    """Zip files that must be equally long."""
    for number, row in enumerate(zip_longest(*columns)):
        if None in row:
            counts = [
                number + (text is not None) + sum(1 for _ in rest) for text, rest in zip(row, columns, strict=True)
            ]
            odd = next(index for index, count in enumerate(counts) if count != counts[0])
            raise InputError(
                f"{label(paths[odd])} has {counts[odd]:,} lines but {label(paths[0])} has {counts[0]:,}; "
                "they must be aligned line by line"
            )
        yield row


def read_pairs(paths: Sequence[Path], fields: Sequence[str]) -> Iterator[Sequence[str]]:
    """Sources and targets from two aligned files, or from two fields of one JSON Lines file."""
    if len(paths) == 1:
        return read_fields(paths[0], fields)
    return aligned(paths, [read_texts(path, field) for path, field in zip(paths, fields, strict=True)])
