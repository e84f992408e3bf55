"""`mocamp distill`: rewrite the training targets with a teacher's output.

The work is cut into numbered parts, each saved whole in OUT.parts. Any process skips the parts that exist, a
shard takes every Nth, and whoever finds them all there builds OUT.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
import shutil
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from tqdm import tqdm

from mocamp.api.windows import windows
from mocamp.commands.decoding_flags import add_decoding_flags, decoding_changes
from mocamp.commands.helpers.flags import add_device_flag, add_field_flags, add_out_flags
from mocamp.errors import InputError
from mocamp.formats.agreement import check_not_reversed
from mocamp.formats.atomic import check_free, check_not_an_input, new_file, new_folder
from mocamp.formats.folder import DATA_FILES, SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.formats.languages import label_of_file
from mocamp.formats.ownership import data_files
from mocamp.formats.readers.base import Field
from mocamp.formats.text import read_texts
from mocamp.formats.tokenizers import cut
from mocamp.symbols import EOS

if TYPE_CHECKING:
    from mocamp.formats.binarized import Binarized

logger = logging.getLogger(__name__)

PART_TOKENS = 2**15
SOURCE_FIELD = Field("source", flag_prefix="--extra-")


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--teacher", type=Path, required=True, metavar="CKPT", help="a checkpoint or a model folder")
    add_out_flags(parser, "DATA2")
    parser.add_argument("--extra", type=Path, metavar="FILE", help="more sources for the teacher, as raw text")
    add_field_flags(parser, "--extra-", "source")
    parser.add_argument("--shard", type=_shard, default=(1, 1), metavar="I/N", help="do share I of N, counted from 1")
    add_device_flag(parser)
    add_decoding_flags(parser)


def run(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("extra", "extra_field", "shard", "device", "overwrite")}
    options.update(ensemble=args.ensemble, reranker=args.reranker)
    distill(args.data, args.teacher, args.out, settings=decoding_changes(args), **options)


def _shard(text: str) -> tuple[int, int]:
    """Parse the value of `--shard`."""
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ArgumentTypeError(f"must be I/N with I from 1 to N, not {text}")
    return int(found[1]), int(found[2])


def distill(
    data: Path,
    teacher: Path,
    out: Path,
    *,
    ensemble: Sequence[Path] = (),
    reranker: Path | None = None,
    extra: Path | None = None,
    extra_field: Field = SOURCE_FIELD,
    shard: tuple[int, int] = (1, 1),
    device: str | None = None,
    overwrite: bool = False,
    settings: dict[str, Any] | None = None,
) -> None:
    """Write `data` to `out` with the teacher's outputs as its training targets.

    `extra` holds more sources as raw text. `shard` is (I, N), counted from 1.
    """
    from mocamp.commands.helpers.teacher import Teacher
    from mocamp.formats.binarized import Binarized

    others = [*ensemble, *filter(None, [reranker])]
    check_not_an_input(out, [data, teacher, *others, extra])
    check_free(out, overwrite, data_files(out))
    folder = Folder.open(data)
    teachers = Teacher([teacher, *ensemble], reranker, folder, device, settings or {})
    prefix = folder.binarized("train", folder.source_lang)
    sources = Binarized(prefix)
    record = {"teacher": _digest(teacher), "sources": _digest(Path(f"{prefix}.bin")), **asdict(teachers.decoding)}
    if teachers.own_folder and teachers.own_folder.imported:
        record["imported"] = asdict(teachers.own_folder.imported)
    if others:
        record.update(others=[_digest(path) for path in others], reranks=reranker is not None)
    if extra is not None:
        extra_field = replace(extra_field, language=folder.source_lang)
        _check_extra(extra, extra_field, folder)
        record["extra"] = _digest(extra)
        if extra_field.chosen_as:
            record["extra_field"] = extra_field.name

    work = out.resolve().with_name(f"{out.resolve().name}.parts")
    _claim(work, record)
    if extra is not None:
        prefix = work / "sources" / prefix.name
        _write_all_sources(
            sources,
            _encode_extra(extra, extra_field, folder, teachers.ensemble.source_limit),
            prefix,
            len(folder.source.symbols),
        )
        sources = Binarized(prefix)
    size = max(PART_TOKENS * len(sources) // len(sources.tokens), 1)
    parts = {
        work / f"{start // size:06}.json": range(start, min(start + size, len(sources)))
        for start in range(0, len(sources), size)
    }
    mine = list(parts)[shard[0] - 1 :: shard[1]]
    done, total = (sum(len(parts[p]) for p in paths) for paths in (filter(Path.exists, mine), mine))
    with tqdm(total=total, initial=done, unit="line", mininterval=0.1 if sys.stderr.isatty() else 60) as progress:
        for path in mine:
            if not path.exists():
                found = teachers.targets([sources[row] for row in parts[path]])
                with new_file(path, overwrite=True) as scratch:
                    scratch.write_text(json.dumps(found), encoding="utf-8")
                progress.update(len(found))

    with FileLock(work / "lock"):
        if not (work / "settings.json").exists():
            return  # another shard has built the folder
        if missing := sum(not path.exists() for path in parts):
            logger.info(f"this shard is done; the last to finish the other {missing} parts in {work} will write {out}")
            return
        _assemble(folder, prefix, list(parts), out, overwrite)
        (work / "settings.json").unlink()
    shutil.rmtree(work, ignore_errors=True)


def _check_extra(extra: Path, field: Field, folder: Folder) -> None:
    """Read the extra sources through once, so that a fault in them is found before any decoding."""
    if not extra.is_file():
        raise InputError(f"{extra} is {'not a regular file' if extra.exists() else 'missing'}; check --extra")
    check_not_reversed(f"--extra {extra}", (label_of_file(extra), None), str(folder.path), folder.languages)
    if not sum(map(bool, read_texts(extra, field))):
        raise InputError(f"{extra} has no text; check --extra")


def _digest(path: Path) -> str:
    """Hash a file's contents."""
    digest = hashlib.sha256()
    with open(path / WEIGHTS_FILE if path.is_dir() else path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _claim(work: Path, settings: dict[str, Any]) -> None:
    """Record the settings in a new work folder, or check that an earlier one was begun with the same."""
    work.mkdir(parents=True, exist_ok=True)
    record = work / "settings.json"
    with FileLock(work / "lock"):
        if not record.exists():
            if others := sorted(set(work.glob("[!.]*")) - {work / "lock"}):  # the folder is deleted at the end
                raise InputError(f"{work} holds {others[0].name}, which would be lost; move it, or change --out")
            with new_file(record, overwrite=True) as scratch:
                scratch.write_text(json.dumps(settings), encoding="utf-8")
        if record.read_text(encoding="utf-8") != json.dumps(settings):
            raise InputError(f"{work} was begun with another teacher, data or settings; use those, or delete it")


def _encode_extra(path: Path, field: Field, folder: Folder, limit: int) -> Iterator[list[list[int]]]:
    """Tokenize, window by window, the lines that are not blank, cut to what the teacher reads."""
    long = 0
    for window in windows(filter(None, read_texts(path, field))):
        rows = folder.source.encode(window)
        long += sum(len(row) > limit for row in rows)
        yield [cut(row, limit) for row in rows]
    if long:
        logger.warning(f"cut {long:,} lines of {path} to {limit:,} tokens")


def _write_all_sources(sources: Binarized, more: Iterator[list[list[int]]], prefix: Path, vocabulary: int) -> None:
    """Write the data's sources and the extra ones at `prefix`, unless another shard already has."""
    from mocamp.formats.binarized import binarized_writer

    with FileLock(prefix.parent.with_name("lock")):
        if not prefix.parent.exists():
            with (
                new_folder(prefix.parent, (), overwrite=False) as scratch,
                binarized_writer(scratch / prefix.name, vocabulary) as write,
            ):
                for rows in chain(windows(sources[row] for row in range(len(sources))), more):
                    write(rows)


def _assemble(folder: Folder, sources: Path, parts: list[Path], out: Path, overwrite: bool) -> None:
    """Build the new data folder: a copy of the old one, with the parts as its training targets."""
    from mocamp.formats.binarized import binarized_writer

    targets, count, capped = folder.binarized("train", folder.target_lang), 0, []
    with new_folder(out, data_files(out), overwrite=overwrite) as scratch:
        for path in folder.path.iterdir():
            if any(map(path.match, DATA_FILES)) and path.with_suffix("") != targets:
                shutil.copyfile(
                    sources.with_name(path.name) if path.stem == sources.name else path, scratch / path.name
                )
        if not (scratch / SETTINGS_FILE).exists():  # a folder from fairseq-preprocess has none to copy
            folder.save(scratch)
        with binarized_writer(scratch / targets.name, len(folder.target.symbols)) as write:
            for path in parts:
                try:
                    rows = json.loads(path.read_text(encoding="utf-8"))
                except ValueError:
                    raise InputError(f"{path} is damaged; delete it and run the command again") from None
                write([[*ids, EOS] for ids, _ in rows])
                capped += [count + index + 1 for index, (_, at_cap) in enumerate(rows) if at_cap]
                count += len(rows)
    if capped:
        logger.warning(f"{len(capped):,} outputs reached the length cap, first at training pairs {capped[:5]}")
    logger.info(f"wrote {out}: {count:,} training targets from the teacher")
