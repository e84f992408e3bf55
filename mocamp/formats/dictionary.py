"""fairseq's `dict.LANG.txt`."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from mocamp.errors import InputError, first_line
from mocamp.symbols import SPECIAL_SYMBOLS


def read_dictionary(path: Path) -> list[str]:
    """The symbols in order of id, the special ones included."""
    try:
        lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the dictionary {path} ({first_line(error)}); restore it") from None
    symbols = list(SPECIAL_SYMBOLS)
    for number, line in enumerate(lines, 1):
        symbol, _, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
        if not count.isdigit():
            raise InputError(f"{path} line {number} is not a symbol and a count; restore the dictionary")
        symbols.append(symbol)
    return symbols


def write_dictionary(path: Path, symbols: Sequence[str]) -> None:
    lines = (f"{symbol} 1\n" for symbol in symbols[len(SPECIAL_SYMBOLS) :])
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


def fingerprint(symbols: Sequence[str]) -> int:
    """Tells dictionaries apart. It is small enough that averaging checkpoints, which sums it, keeps it whole."""
    return int.from_bytes(hashlib.sha256("\n".join(symbols).encode()).digest()[:6], "big")
