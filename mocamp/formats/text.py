"""The one reader of users' text: plain lines, JSON, tables or XML, from a file or a pipe, compressed or not."""

import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat, zip_longest
from pathlib import Path

from mocamp.errors import InputError, first_line
from mocamp.formats.agreement import Languages
from mocamp.formats.languages import label_of_file, language_of
from mocamp.formats.readers.base import MAX_LINE_BYTES, Field, InputFile, Record
from mocamp.formats.readers.json_records import JSON_OPENING, read_json
from mocamp.formats.readers.markup import SGML_OPENING, XML_OPENING, read_sgml, read_xml, xml_languages
from mocamp.formats.readers.plain import read_plain
from mocamp.formats.readers.tables import opens_with_header, read_csv, read_tsv, read_unnamed_table
from mocamp.formats.streams import compressed_as_named, is_stream, label, open_to_read, uncompressed_name

Reader = Callable[[InputFile, Sequence[Field]], Iterator[Record]]

READERS: dict[str, Reader] = {
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".tsv": read_tsv,
    ".tab": read_tsv,
    ".csv": read_csv,
    ".tmx": read_xml,
    ".xml": read_xml,
    ".sgm": read_sgml,
    ".sgml": read_sgml,
}
_SPACES = re.compile("[\t\v\f\r\x1c-\x1e\x85\u2028\u2029]")  # a tab, and what some tools take for a line end
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def clean(text: str, where: str) -> str:
    """Give text as the models see it: LF for CRLF, a space for a tab or an odd line break, and nothing around it."""
    if found := _NOT_TEXT.search(text):
        raise InputError(f"{where} holds U+{ord(found[0]):04X}, which is not text; save it as UTF-8")
    if len(text) > MAX_LINE_BYTES:
        raise InputError(f"{where} is longer than {MAX_LINE_BYTES:,} characters; split it")
    return _SPACES.sub(" ", text.replace("\r\n", "\n")).lstrip("\ufeff").strip()


def one_line(text: str) -> str:
    """Make a model's output safe to write as one line of a file."""
    return _SPACES.sub(" ", text.replace("\n", " ").replace("\0", " ")).strip()


def read_texts(path: Path, field: Field | str) -> Iterator[str]:
    """Yield a plain file's lines, or one field of each record in a structured file."""
    return (texts[0] for texts in read_fields(path, [field]))


def read_fields(path: Path, fields: Sequence[Field | str]) -> Iterator[list[str]]:
    """Yield several fields of each record. A field that is given as a string is a default, which no flag chose."""
    wanted = [Field(field) if isinstance(field, str) else field for field in fields]
    with _opened(path) as file:
        for texts, where in _choose_reader(path, file, wanted)(file, wanted):
            yield [clean(text, where) for text in texts]


def read_pairs(paths: Sequence[Path], fields: Sequence[Field | str]) -> Iterator[Sequence[str]]:
    """Yield sources and targets from two aligned files, or from two fields of one structured file."""
    if len(paths) == 1:
        return _without_trailing_blanks(read_fields(paths[0], fields))
    return aligned(paths, [read_texts(path, field) for path, field in zip(paths, fields, strict=True)])


def aligned(paths: Sequence[Path], columns: Sequence[Iterator[str]]) -> Iterator[Sequence[str]]:
    """Zip files that must be equally long, apart from blank lines at their ends."""
    return _without_trailing_blanks(_zip_evenly(paths, columns))


def beside(paths: Sequence[Path], texts: Iterator[str], others: Iterator[str]) -> Iterator[Sequence[str]]:
    """Zip two files that must be equally long, keeping the blank lines that both have at their ends."""
    return _zip_evenly(paths, [texts, others])


def named_languages(paths: Sequence[Path], fields: Sequence[Field]) -> Languages:
    """Find what a corpus calls its two sides: in its XML, its fields (`translation.en`) or its files' names.

    The answer may be a label that is no language, such as `src`.
    """
    if len(paths) == 1:
        source, target = _declared_languages(paths[0], fields) or map(_language_of_field, fields)
    else:
        sides = zip(paths, fields, strict=True)
        source, target = (_language_of_field(field) or label_of_file(path) for path, field in sides)
    return source, target


def _language_of_field(field: Field) -> str | None:
    return language_of(field.name.rpartition(".")[2]) if field.chosen_as else None


def _declared_languages(path: Path, fields: Sequence[Field]) -> list[str | None] | None:
    if is_stream(path):  # looking into it would use it up
        return None
    with _opened(path) as file:
        return xml_languages(file, fields) if _choose_reader(path, file, fields) is read_xml else None


@contextmanager
def _opened(path: Path) -> Iterator[InputFile]:
    """Open and decompress a file, and turn any failure to read it into one line."""
    try:
        with open_to_read(path) as raw, compressed_as_named(path, raw, "rb") as file:
            yield InputFile(label(path), file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 raise it too, but without a number
            raise InputError(f"cannot read {label(path)}: {error.strerror}; check the path") from None
        raise InputError(f"{label(path)} is damaged ({first_line(error)}); compress or download it again") from None


def _choose_reader(path: Path, file: InputFile, fields: Sequence[Field]) -> Reader:
    """Tell a file's format from its first line, or else from its name, or else from the kind of flag given."""
    suffix = Path(uncompressed_name(path)).suffix.lower()
    flags = {field.chosen_as for field in fields}
    if JSON_OPENING.match(file.opening) and "column" not in flags:
        return read_json
    if SGML_OPENING.match(file.opening):
        return read_sgml
    if XML_OPENING.match(file.opening):
        return read_xml
    if suffix in READERS:
        return READERS[suffix]
    if "field" in flags:
        return read_json
    return read_unnamed_table if "column" in flags or opens_with_header(file) else read_plain


def _zip_evenly(paths: Sequence[Path], columns: Sequence[Iterator[str]]) -> Iterator[Sequence[str]]:
    """Zip the files until one ends. What is left of the others must be blank."""
    for shared_lines, row in enumerate(zip_longest(*columns)):
        if None in row:
            remainders = (chain([text], rest) for text, rest in zip(row, columns, strict=True))
            _check_equally_long(paths, [shared_lines + _count_to_last_text(rest) for rest in remainders])
            return
        yield row


def _count_to_last_text(lines: Iterator[str | None]) -> int:
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def _check_equally_long(paths: Sequence[Path], counts: Sequence[int]) -> None:
    for path, count in zip(paths, counts, strict=True):
        if count != counts[0]:
            raise InputError(
                f"{label(path)} has {count:,} lines but {label(paths[0])} has {counts[0]:,}; "
                "they must be aligned line by line"
            )


def _without_trailing_blanks(rows: Iterator[Sequence[str]]) -> Iterator[Sequence[str]]:
    """Hold back rows that are blank on every side, until a later row shows that they are not the last."""
    held_back = 0
    for row in rows:
        if any(row):
            yield from repeat([""] * len(row), held_back)
            yield row
            held_back = 0
        else:
            held_back += 1
