"""fairseq's `dict.LANG.txt`: a symbol and a count on each line."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from mocamp.errors import InputError, first_line
from mocamp.symbols import SPECIAL_SYMBOLS

_REPEATED = " #fairseq:overwrite"  # fairseq refuses a symbol's second line without this ending


def read_dictionary(path: Path) -> list[str]:
    """Read the symbols in order of id, the special ones included."""
    try:
        lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the dictionary {path} ({first_line(error)}); restore it") from None
    symbols = list(SPECIAL_SYMBOLS)
    for number, line in enumerate(lines, 1):
        try:
            symbol, count = line.rstrip().removesuffix(_REPEATED).rsplit(" ", 1)
            float(count)  # any number will do: a dictionary made from SentencePiece's .vocab has its scores here
        except ValueError:
            raise InputError(f"{path} line {number} is not a symbol and a count; restore the dictionary") from None
        symbols.append(symbol)
    return symbols


def write_dictionary(path: Path, symbols: Sequence[str]) -> None:
    """Write the symbols that follow the special ones, each with a count of 1."""
    lines, seen = [], set(SPECIAL_SYMBOLS)
    for symbol in symbols[len(SPECIAL_SYMBOLS) :]:
        lines.append(f"{symbol} 1{_REPEATED if symbol in seen else ''}\n")
        seen.add(symbol)
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


def fingerprint(symbols: Sequence[str]) -> int:
    """Hash a dictionary to a number so small that averaging checkpoints, which sums it, keeps it whole."""
    return int.from_bytes(hashlib.sha256("\n".join(symbols).encode()).digest()[:6], "big")
