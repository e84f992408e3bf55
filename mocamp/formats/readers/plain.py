"""Plain text, with one text on each line."""

from collections.abc import Iterator, Sequence

from mocamp.errors import InputError
from mocamp.formats.readers.base import Field, InputFile, Record

_LINES_THAT_SHOW_A_TABLE = 5


def read_plain(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Yield each line, and refuse a file whose first lines are all divided by tabs as a table's are."""
    field = fields[0]
    if len(fields) > 1:
        raise InputError(
            f"{file.name} is read as plain text, which holds one side only; "
            f"give a source and a target file, or choose columns with {field.flag_prefix}column"
        )
    tab_counts: list[int] = []
    for line, where in file.lines():
        if len(tab_counts) < _LINES_THAT_SHOW_A_TABLE and line.strip():
            tab_counts.append(line.strip().count("\t"))
            if len(tab_counts) == _LINES_THAT_SHOW_A_TABLE:
                _refuse_table(file, field, tab_counts)
        yield Record([line], where)
    _refuse_table(file, field, tab_counts)


def _refuse_table(file: InputFile, field: Field, tab_counts: Sequence[int]) -> None:
    if len(tab_counts) > 1 and min(tab_counts) == max(tab_counts) > 0:
        raise InputError(
            f"{file.name} has {tab_counts[0] + 1} columns divided by tabs; "
            f"choose one with {field.flag_prefix}column, or replace the tabs by spaces"
        )
