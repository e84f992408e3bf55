"""Language codes, as they appear in folders and in the names of files and fields."""

import re
from pathlib import Path

from mocamp.formats.streams import uncompressed_name

# Three letters alone are not enough: `eng` cannot be told from `src`, `doc` or `sum`.
_CODE = re.compile(r"([a-z]{2})(?:[_-][A-Za-z]{2,4})?|([a-z]{3})_[A-Z][a-z]{3}")
_FORMAT_SUFFIX = re.compile(r"\.(txt|sgm|xml|jsonl?|[tc]sv)$")


def language_of(code: str) -> str | None:
    """Find the language in a code such as `de`, `pt_BR` or `deu_Latn`. A label such as `src` has none."""
    found = _CODE.fullmatch(code)
    return (found[1] or found[2]) if found else None


def are_two_languages(source: str, target: str) -> bool:
    """Tell whether both codes name a language, and not the same one."""
    return len({language_of(source), language_of(target)} - {None}) == 2


def label_of_file(path: Path) -> str:
    """Find the word that tells a corpus's two files apart: `de` in `train.de.gz` or `train_de.txt`, or `src`."""
    ending = _FORMAT_SUFFIX.sub("", uncompressed_name(path)).rpartition(".")[2]
    return ending if language_of(ending) else re.split("[_-]", ending)[-1]
