"""JSON Lines, and JSON arrays."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mocamp.errors import InputError, first_line
from mocamp.formats.readers.base import Field, InputFile, Record, decode_utf8

# An object's first key, a whole array of strings, or only the brackets that open an indented document.
JSON_OPENING = re.compile(rb'(\[\s*)?\{\s*"[^"]*"\s*:|\["[^"].*"\]$|(\[|\{|\[\s*\{)$')
_MISSING = object()


def read_json(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Yield the fields of each object. An array may hold plain strings instead, if one text is wanted."""
    skipped = file.skip_blank_lines()
    items = _array_items(file) if file.opening.startswith(b"[") else _line_items(file, skipped + 1)
    for item, where in items:
        if isinstance(item, dict):
            yield Record([_text_of(item, field, where) for field in fields], where)
        elif isinstance(item, str) and len(fields) == 1 and not fields[0].chosen_as:
            yield Record([item], where)
        else:
            raise InputError(f"{where} is not a JSON object; each record must be an object with named fields")


def _array_items(file: InputFile) -> Iterator[tuple[Any, str]]:
    text = decode_utf8(b"".join(file.blocks()), file.name)
    try:
        items = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.name} is not one JSON array ({first_line(error)}); mend it") from None
    for number, item in enumerate(items, 1):
        yield item, f"{file.name} item {number}"


def _line_items(file: InputFile, first_number: int) -> Iterator[tuple[Any, str]]:
    """Parse each line that is not blank."""
    for line, where in file.lines(first_number):
        if line.strip():
            try:
                item = json.loads(line, strict=False)
            except (ValueError, RecursionError):
                raise InputError(
                    f"{where} is not a JSON object; a file that is named or flagged as JSON must have "
                    "one whole object on each line, or one array of objects"
                ) from None
            yield item, where


def _text_of(record: dict[str, Any], field: Field, where: str) -> str:
    value = record[field.name] if field.name in record else _follow(record, field.name.split("."))
    if value is _MISSING:
        raise InputError(
            f"{where} has no field {field.name!r}; name one of {_field_names(record)[:12]} "
            f"with {field.flag_prefix}field"
        )
    if not isinstance(value, str):
        raise InputError(f"{where} has {json.dumps(value)[:40]} as {field.name!r}; it must be a string")
    return value


def _follow(value: Any, steps: Sequence[str]) -> Any:
    """Walk into nested objects by key, and into arrays by a position counted from 0."""
    for step in steps:
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value


def _field_names(record: dict[str, Any]) -> list[str]:
    """List a record's fields, with those one level down as `translation.en`."""
    names = []
    for key, value in record.items():
        names += [f"{key}.{inner}" for inner in value] if isinstance(value, dict) else [key]
    return names
