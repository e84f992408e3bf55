"""TSV and CSV. A column that is chosen by name implies a header, and one that is chosen by number implies none."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from mocamp.errors import InputError, first_line
from mocamp.formats.languages import language_of
from mocamp.formats.readers.base import MAX_LINE_BYTES, Field, InputFile, Record

Row = tuple[list[str], str]  # the cells, and their place for messages

_CSV_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 50
_USUAL_HEADINGS = {"source", "target", "src", "tgt", "text", "reference", "translation", "summary"}
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def read_unnamed_table(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Read a table whose name does not give its kind: as TSV if its first line has a tab, and otherwise as CSV."""
    return read_tsv(file, fields) if b"\t" in file.opening else read_csv(file, fields)


def opens_with_header(file: InputFile) -> bool:
    """Tell whether the first line is a header such as `id,source,target` or `en;de`."""
    headings = re.split("[,;\t]", file.opening.decode(errors="replace").replace('"', "").casefold())
    if len(headings) < 2 or any(" " in heading for heading in headings):
        return False
    return _names_languages(headings) or not _USUAL_HEADINGS.isdisjoint(headings)


def read_tsv(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Yield the chosen columns of a file that is divided by tabs.

    In a corpus a quotation mark is only text, so CSV's quoting applies only if the whole first row is quoted.
    """
    lines = (line for line, _ in file.lines(file.skip_blank_lines() + 1))
    if all(_QUOTED_CELL.fullmatch(cell) for cell in file.opening.decode(errors="replace").split("\t")):
        return _select(_parse(file.name, lines, "\t"), fields)
    rows = ((line.rstrip("\r\n").split("\t"), f"{file.name} row {number}") for number, line in enumerate(lines, 1))
    return _select((([_unquote(cell) for cell in cells], where) for cells, where in rows), fields)


def read_csv(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Yield the chosen columns of a CSV file, which spreadsheets divide by commas or by semicolons."""
    lines = (line for line, _ in file.lines(file.skip_blank_lines() + 1))
    csv.field_size_limit(MAX_LINE_BYTES)
    sample = list(islice(lines, _SAMPLE_LINES))
    delimiter = max(_CSV_DELIMITERS, key=lambda candidate: _even_rows(sample, candidate))
    return _select(_parse(file.name, chain(sample, lines), delimiter), fields)


def _even_rows(sample: Sequence[str], delimiter: str) -> int:
    """Count the rows that this delimiter divides into as many columns as the first."""
    try:
        widths = [len(cells) for cells in csv.reader(sample, delimiter=delimiter)]
    except csv.Error:
        return 0
    return widths.count(widths[0]) if widths and widths[0] > 1 else 0


def _parse(name: str, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    number = 0
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1):
            yield cells or [""], f"{name} row {number}"
    except csv.Error as error:
        raise InputError(f"{name} row {number + 1} is not valid CSV ({first_line(error)}); check its quotes") from None


def _unquote(cell: str) -> str:
    """Undo the quoting that spreadsheets and pandas give a TSV cell which holds a quotation mark."""
    if '""' in cell[1:-1] and _QUOTED_CELL.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _select(rows: Iterator[Row], fields: Sequence[Field]) -> Iterator[Record]:
    """Take the fields' columns from each row. All rows must be equally wide, or a text may have been cut in two."""
    first = next(rows, None)
    if first is None:
        return
    width = len(first[0])
    columns = [_find_column(first, field) for field in fields]
    if all(field.name.isdecimal() for field in fields):
        _refuse_header(first, columns, fields[0])
        rows = chain([first], rows)
    for cells, where in rows:
        if len(cells) == width:
            yield Record([cells[column] for column in columns], where)
        elif "".join(cells).strip():
            raise InputError(
                f"{where} has {len(cells)} columns but the first row has {width}; "
                "a text that holds the delimiter or a line break must be quoted, in a CSV file"
            )


def _find_column(first: Row, field: Field) -> int:
    cells, where = first
    if field.name.isdecimal() and 1 <= int(field.name) <= len(cells):
        return int(field.name) - 1
    headings = [cell.strip().casefold() for cell in cells]
    matches = headings.count(field.name.casefold())
    if matches == 1 and not field.name.isdecimal():
        return headings.index(field.name.casefold())
    raise InputError(
        f"{where} has {'more than one' if matches > 1 else 'no'} column {field.name!r} among "
        f"{[cell[:20] for cell in cells[:12]]}; give {field.flag_prefix}column a name from the header, "
        f"or a number from 1 to {len(cells)} if there is no header"
    )


def _names_languages(headings: Sequence[str]) -> bool:
    return len(set(map(language_of, headings)) - {None}) > 1


def _refuse_header(first: Row, columns: Sequence[int], field: Field) -> None:
    """Refuse to take a row such as `source, target` or `en, de` for text."""
    cells, where = first
    headings = [cell.strip().casefold() for cell in cells]
    if _names_languages(headings) or any(headings[column] in _USUAL_HEADINGS for column in columns):
        raise InputError(
            f"{where} looks like a header; give {field.flag_prefix}column a name, such as {cells[columns[0]]!r}"
        )
