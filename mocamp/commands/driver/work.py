"""The folder beside the output that holds each stage's result, so that the same command can carry on."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mocamp.errors import InputError
from mocamp.formats.atomic import check_free, new_file

RECORD, LOCK = "request.json", ".lock"


def work_folder(out: Path) -> Path:
    """Check that the output is free, and name its work folder."""
    check_free(out, False, ())
    work = Path(f"{out.resolve()}.work")
    if ":" in str(work):
        raise InputError(f"fairseq cannot read a path with a colon, as in {work}; choose another --out")
    if work.exists() and not (work / RECORD).exists() and (not work.is_dir() or _results(work)):
        raise InputError(f"{work} is not mocamp's, and is where the work would go; move it, or choose another --out")
    return work


@contextmanager
def claimed(work: Path, request: Mapping[str, Any]) -> Iterator[None]:
    """Hold the work folder, and refuse one whose results were made for another request."""
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another command is working in {work}; wait for it, or choose another --out") from None
    with lock:
        if _results(work):
            _check_same_request(work, request)
        else:
            with new_file(work / RECORD, overwrite=True) as scratch:
                scratch.write_text(json.dumps(request, indent=2), encoding="utf-8")
        yield


def _results(work: Path) -> list[Path]:
    return [path for path in work.glob("[!.]*") if path.name != RECORD]


def _check_same_request(work: Path, request: Mapping[str, Any]) -> None:
    try:
        earlier = dict(json.loads((work / RECORD).read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{work / RECORD} is damaged; delete {work}, or choose another --out") from None
    for name, value in request.items():
        if earlier.get(name) != value:
            raise InputError(f"{work} was begun with another {name}; give the same, or delete it to start again")
