"""`mocamp generate`: a stream of lines through a model."""

from __future__ import annotations

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tqdm import tqdm

from mocamp.api.windows import prompt_windows, windows
from mocamp.commands.decoding_flags import add_decoding_flags, decoding_changes
from mocamp.commands.helpers.flags import add_device_flag, add_overwrite_flag
from mocamp.commands.helpers.trace import format_trace, wants_colour
from mocamp.formats.atomic import new_file
from mocamp.formats.text import STANDARD_STREAM, label, one_line, read_texts

if TYPE_CHECKING:
    from mocamp.api.model import Result

logger = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--input", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--output", type=Path, default="-", metavar="FILE", help="(default: standard output)")
    add_overwrite_flag(parser)
    parser.add_argument("--field", metavar="NAME", help="read this field of JSON Lines (default for .jsonl: source)")
    parser.add_argument("--nbest", type=int, metavar="N", help="write N candidates with scores, as JSON Lines")
    parser.add_argument("--trace", action="store_true", help="show a CMLM's passes on standard error")
    add_device_flag(parser)
    add_decoding_flags(parser)


def run(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("field", "nbest", "trace", "device", "overwrite")}
    generate(args.model, args.input, args.output, settings=decoding_changes(args), **options)


def generate(
    model_path: Path,
    source: Path,
    output: Path,
    *,
    field: str | None,
    nbest: int | None,
    trace: bool,
    device: str | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """With `nbest`, each line of output is a JSON object. A trace goes to standard error."""
    from mocamp.api.model import Model

    def texts() -> Iterator[str]:

        return read_texts(source, field or "source", json_lines=field is not None)

    with _open_output(output, overwrite) as out:
        # A file is read through once first, so that a bad line is found before the slow part.
        is_stream = source == STANDARD_STREAM or source.is_fifo() or source.is_char_device()
        total = None if is_stream else sum(1 for _ in texts())
        model = Model.open(model_path, device=device)
        decoding = model.decoding(nbest=1 if nbest is None else nbest, trace=trace, **settings)
        quiet = trace or out.isatty() or not sys.stderr.isatty()
        with tqdm(total=total, unit="line", disable=quiet) as progress:
            number = 0
            for window in prompt_windows(texts()) if is_stream else windows(texts()):
                for result in model.decode(window, decoding, nbest=nbest or 1, trace=trace):
                    number += 1
                    for note in result.notes:
                        logger.warning(f"{label(source)} line {number}: {note}")
                    if trace:
                        out.flush()
                        passes = result.candidates[0].passes
                        sys.stderr.write(format_trace(passes, model.folder.target.marks, wants_colour(sys.stderr)))
                    out.write(f"{_as_json(number, result) if nbest else one_line(result.text)}\n".encode())
                out.flush()
                progress.update(len(window))


def _as_json(number: int, result: Result) -> str:
    candidates = [{"text": one.text, "score": round(one.score, 6)} for one in result.candidates]
    line = json.dumps({"line": number, "text": result.text, "candidates": candidates}, ensure_ascii=False)
    return line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


@contextmanager
def _open_output(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
    else:
        with new_file(path, overwrite=overwrite) as scratch, open(scratch, "wb") as file:
            yield file
