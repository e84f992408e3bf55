"""Show a sentence being refined, pass by pass."""

import os
import unicodedata
from collections.abc import Sequence
from typing import TextIO

from mocamp.formats.tokenizers import SPACE_MARK

_CHANGED, _CONFIRMED, _PLAIN = "\033[1;33m", "\033[36m", "\033[0m"


def wants_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and (stream.isatty() or bool(os.environ.get("FORCE_COLOR")))


def format_trace(passes: Sequence[Sequence[tuple[str, bool]]], marks: str | None, colour: bool) -> str:
    """A line for each pass that predicts anything.

    In colour, a predicted piece is yellow if it changed and cyan if not. Without, it is in brackets.
    """
    lines, before = [], [""] * len(passes[0]) if passes else []
    for number, pieces in enumerate(passes, 1):
        if not any(predicted for _, predicted in pieces):
            continue
        parts = []
        for (piece, predicted), old in zip(pieces, before, strict=True):
            gap = " " if piece.startswith(SPACE_MARK) or marks != SPACE_MARK else ""
            text = "".join(c for c in piece.lstrip(SPACE_MARK) if unicodedata.category(c) != "Cc")
            if predicted and colour:
                text = f"{_CONFIRMED if piece == old else _CHANGED}{text}{_PLAIN}"
            elif predicted and number > 1:
                text = f"[{text}]"
            parts.append(gap + text)
        lines.append(f"pass {number:<2} {''.join(parts).strip()}\n")
        before = [piece for piece, _ in pieces]
    return "".join(lines)
