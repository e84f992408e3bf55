"""`mocamp generate`: a stream of lines through a model."""

from __future__ import annotations

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tqdm import tqdm

from mocamp.api.windows import prompt_windows, windows
from mocamp.commands.decoding_flags import add_decoding_flags, decoding_changes
from mocamp.commands.helpers.flags import add_choice_flags, add_device_flag, add_field_flags, add_overwrite_flag
from mocamp.commands.helpers.trace import format_trace, wants_colour
from mocamp.errors import InputError
from mocamp.formats.agreement import Languages, is_reversed
from mocamp.formats.atomic import open_output
from mocamp.formats.folder import Folder
from mocamp.formats.languages import label_of_file
from mocamp.formats.ownership import model_files
from mocamp.formats.readers.base import Field
from mocamp.formats.streams import is_stream, label
from mocamp.formats.text import beside, one_line, read_texts

if TYPE_CHECKING:
    from mocamp.api.model import Model
    from mocamp.api.results import Result
    from mocamp.decoding import Decoding

logger = logging.getLogger(__name__)

GIVEN_FLAGS = {
    "starts": "begin each output with its line of this file",
    "drafts": "fill each ___ in these drafts of the outputs, with a CMLM",
    "score": "write the model's score for each of these outputs, and search for none",
}


class GivenFile(NamedTuple):
    """A file that holds all or part of each output."""

    flag: str  # one of `GIVEN_FLAGS`
    path: Path
    field: Field


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--input", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--output", type=Path, default="-", metavar="FILE", help="(default: standard output)")
    add_overwrite_flag(parser)
    add_field_flags(parser, "--", "source")
    parser.add_argument("--nbest", type=int, metavar="N", help="write N candidates with scores, as JSON Lines")
    parser.add_argument("--trace", action="store_true", help="show a parallel model's passes on standard error")
    one_of = parser.add_mutually_exclusive_group()
    for name, description in GIVEN_FLAGS.items():
        one_of.add_argument(f"--{name}", type=Path, metavar="FILE", help=description)
    add_field_flags(parser, "--given-", "target")
    add_choice_flags(parser)
    add_device_flag(parser)
    add_decoding_flags(parser)


def run(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("field", "nbest", "trace", "device", "overwrite", "reranker")}
    options.update(languages=(args.source_lang, args.target_lang), prefix=args.prefix, given=_given_file(args))
    generate([args.model, *args.ensemble], args.input, args.output, settings=decoding_changes(args), **options)


def _given_file(args: Namespace) -> GivenFile | None:
    """Find the file that one of `GIVEN_FLAGS` names, and refuse flags that do not go with it."""
    name = next((name for name in GIVEN_FLAGS if getattr(args, name) is not None), None)
    if name is None:
        if args.given_field.chosen_as:
            raise InputError(f"--given-{args.given_field.chosen_as} needs a file; add --starts, --drafts or --score")
        return None
    path = getattr(args, name)
    if path == args.input and is_stream(path):
        raise InputError(f"--input and --{name} cannot both read {label(path)}; give one of them a file")
    if name == "score" and (args.nbest is not None or args.trace):
        raise InputError("--score searches for nothing; leave out --nbest and --trace")
    return GivenFile(name, path, args.given_field)


def generate(
    models: list[Path],
    source: Path,
    output: Path,
    *,
    reranker: Path | None,
    field: Field,
    nbest: int | None,
    trace: bool,
    device: str | None,
    overwrite: bool,
    languages: Languages,
    prefix: str | None,
    settings: dict[str, Any],
    given: GivenFile | None = None,
) -> None:
    """Write a line for each text of `source`: its output, or with `nbest` a JSON object. A trace goes to stderr."""
    from mocamp.api.model import Model

    folders = [*models, *filter(None, [reranker])]
    inputs = [
        source,
        given.path if given else None,
        *(folder / name for folder in folders for name in model_files(folder)),
    ]
    with open_output(output, overwrite=overwrite, inputs=inputs) as out:
        model = Model.open(*models, reranker=reranker, device=device, languages=languages, prefix=prefix)
        _warn_if_already_translated(source, model.folder)
        field = replace(field, language=model.folder.source_lang)
        # A file is read through once first, so that a bad line is found before the slow part.
        total = None if is_stream(source) else sum(1 for _ in read_texts(source, field))
        decoding = model.decoding(nbest=1 if nbest is None else nbest, trace=trace, **settings)
        wanted: dict[str, Any] = {"nbest": nbest or 1, "trace": trace}
        batches: Iterator[list[Result]]
        if given is None:
            group = prompt_windows if is_stream(source) else windows
            batches = (model.decode(window, decoding, **wanted) for window in group(read_texts(source, field)))
        else:
            batches = _decode_given(model, source, field, given, decoding, wanted)
        quiet = trace or out.isatty() or not sys.stderr.isatty()
        with tqdm(total=total, unit="line", disable=quiet) as progress:
            number = 0
            for results in batches:
                for result in results:
                    number += 1
                    for note in result.notes:
                        logger.warning(f"{label(source)} line {number}: {note}")
                    if trace:
                        out.flush()
                        passes = result.candidates[0].passes
                        sys.stderr.write(format_trace(passes, model.folder.target.marks, wants_colour(sys.stderr)))
                    if given and given.flag == "score":
                        line = f"{result.candidates[0].score:.6f}"
                    else:
                        line = _as_json(number, result) if nbest else one_line(result.text)
                    out.write(f"{line}\n".encode())
                out.flush()
                progress.update(len(results))


def _decode_given(
    model: Model, source: Path, field: Field, given: GivenFile, decoding: Decoding, wanted: dict[str, Any]
) -> Iterator[list[Result]]:
    """Decode the sources together with the given file, a window at a time."""
    from mocamp.api.given import pair_size
    from mocamp.families.base import Ability

    ability = {"starts": Ability.FORCE_START, "drafts": Ability.FILL_BLANKS, "score": Ability.SCORE_PAIRS}[given.flag]
    model.ensemble.require(ability)
    paths, fields = [source, given.path], [field, replace(given.field, language=model.folder.target_lang)]

    def read() -> Iterator[Any]:
        return beside(paths, *map(read_texts, paths, fields))

    if not any(map(is_stream, paths)):  # find a bad or a missing line before the slow part
        sum(1 for _ in read())
    for window in windows(read(), pair_size):
        yield model.decode_given(window, ability, decoding, **wanted)


def _warn_if_already_translated(source: Path, folder: Folder) -> None:
    """Point out an input whose name, such as `test.de`, ends in the model's target language."""
    if is_reversed((label_of_file(source), None), (folder.source_lang, folder.target_lang)):
        logger.warning(
            f"{source} is named as a target; the model goes from {folder.source_lang} to {folder.target_lang}"
        )


def _as_json(number: int, result: Result) -> str:
    """Format a result as one JSON line, escaping the characters that some tools take for a line end."""
    candidates = [{"text": one.text, "score": round(one.score, 6)} for one in result.candidates]
    line = json.dumps({"line": number, "text": result.text, "candidates": candidates}, ensure_ascii=False)
    return line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})
