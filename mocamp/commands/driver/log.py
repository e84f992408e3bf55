"""Read the lines that `fairseq-train --log-format json` writes."""

import json
import re
from pathlib import Path
from typing import NamedTuple

_RECORD = re.compile(r"\| (train_inner|valid) \| (\{.*\})$")
_START = re.compile(r"the starting model has \S+ (\S+) on the validation set")
_WARNING = re.compile(r"\| WARNING \| mocamp\S* \| (.*)")


class Point(NamedTuple):
    """A training loss or a validation score."""

    is_validation: bool
    update: int
    value: float


def read_point(line: str, score: str) -> Point | None:
    """Read the point that a line holds, if any. `score` names the validation score."""
    if found := _START.search(line):
        return Point(True, 0, float(found[1]))
    if found := _RECORD.search(line):
        is_validation = found[1] == "valid"
        prefix, name = ("valid_", score) if is_validation else ("", "loss")
        try:
            record = json.loads(found[2])
            return Point(is_validation, int(float(record[f"{prefix}num_updates"])), float(record[prefix + name]))
        except (ValueError, KeyError, TypeError):  # such as a line that a kill cut short
            return None
    return None


def read_warning(line: str) -> str | None:
    """Read the warning of mocamp's that a line holds, if any."""
    found = _WARNING.search(line)
    return found[1] if found else None


def read_curve(log: Path, score: str, *, validation: bool) -> dict[int, float]:
    """Give a run's scores or its training losses by update. Where a restart repeated an update, the later counts."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines() if log.exists() else []
    points = filter(None, (read_point(line, score) for line in lines))
    return dict(sorted({one.update: one.value for one in points if one.is_validation == validation}.items()))
