"""`mocamp prepare`: raw text to a fairseq data folder."""

import json
import logging
import re
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mocamp.api.windows import windows
from mocamp.commands.helpers.flags import add_out_flags
from mocamp.commands.helpers.vocabulary import train_sentencepiece
from mocamp.decoding import check_range
from mocamp.errors import InputError
from mocamp.formats.atomic import new_folder
from mocamp.formats.dictionary import write_dictionary
from mocamp.formats.folder import DATA_FILES, LANGUAGE, Folder
from mocamp.formats.text import read_pairs
from mocamp.formats.tokenizers import SentencePiece, cut, open_sentencepiece, sentencepiece_symbols
from mocamp.symbols import SPECIAL_SYMBOLS

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Preparation:
    splits: Mapping[str, Sequence[Path]]  # two aligned files each, or one in JSON Lines
    fields: tuple[str, str] = ("source", "target")
    languages: tuple[str | None, str | None] = (None, None)
    limits: tuple[int, int] = (1024, 1024)
    vocab_size: int | None = None
    tokenizer_from: Path | None = None

    def pairs(self, split: str) -> Iterator[Sequence[str]]:
        return read_pairs(self.splits[split], self.fields)


class Tally:
    """What happened to which lines."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, what: str, number: int) -> None:
        self.counts[what] += 1
        if self.counts[what] <= 6:
            self.first[what].append(str(number) if self.counts[what] <= 5 else "...")

    def report(self, split: str) -> None:
        for what, count in self.counts.items():
            logger.warning(f"{split}: {what}: {count:,} (line {', '.join(self.first[what])})")


def add_flags(parser: ArgumentParser) -> None:
    for split in ("train", "valid", "test"):
        files = "a source and a target file, or one JSON Lines file; may be gzipped"
        parser.add_argument(f"--{split}", type=Path, nargs="+", required=split != "test", metavar="FILE", help=files)
    add_out_flags(parser, "DATA")
    parser.add_argument(
        "--tokenizer-from",
        type=Path,
        metavar="PATH",
        help="reuse that of a model or data folder, or a SentencePiece file",
    )
    parser.add_argument("--vocab-size", type=int, metavar="N", help="(default: by the corpus's size, up to 32,000)")
    for side in ("source", "target"):
        parser.add_argument(
            f"--{side}-field", default=side, metavar="NAME", help="in JSON Lines (default: %(default)s)"
        )
        parser.add_argument(f"--{side}-lang", metavar="CODE", help="(default: from the file's name)")
        parser.add_argument(
            f"--max-{side}-positions", type=int, default=1024, metavar="N", help="(default: %(default)s)"
        )


def run(args: Namespace) -> None:
    plan = Preparation(
        splits={split: paths for split in ("train", "valid", "test") if (paths := getattr(args, split))},
        fields=(args.source_field, args.target_field),
        languages=(args.source_lang, args.target_lang),
        limits=(args.max_source_positions, args.max_target_positions),
        vocab_size=args.vocab_size,
        tokenizer_from=args.tokenizer_from,
    )
    prepare(plan, args.out, overwrite=args.overwrite)


def prepare(plan: Preparation, out: Path, *, overwrite: bool = False) -> None:
    _check(plan)
    with new_folder(out, DATA_FILES, overwrite=overwrite) as scratch:
        for split in plan.splits.keys() - {"train"}:  # these are small, so find their faults first
            if not sum(1 for _ in plan.pairs(split)):
                raise InputError(f"{plan.splits[split][0]} is empty; the {split} split needs at least one line")
        folder = _with_tokenizer(plan, scratch)
        for split in plan.splits:
            _write_split(plan, folder, split)
    logger.info(f"wrote {out}: {folder.source_lang} to {folder.target_lang}, {len(folder.target.symbols):,} symbols")


def _check(plan: Preparation) -> None:
    for side, limit, language in zip(("source", "target"), plan.limits, plan.languages, strict=True):
        check_range(f"--max-{side}-positions", limit, 3, 2**16)
        if language is not None and not LANGUAGE.fullmatch(language):
            raise InputError(f"--{side}-lang may have only letters, digits and underscores, not {language!r}")
    if plan.vocab_size is not None:
        check_range("--vocab-size", plan.vocab_size, 1, 2**20)
        if plan.tokenizer_from:
            raise InputError("--vocab-size cannot change the tokenizer of --tokenizer-from; leave one out")
    for split, paths in plan.splits.items():
        if len(paths) > 2:
            raise InputError(f"--{split} takes a source file and a target file, or one JSON Lines file")
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is {'not a regular file' if path.exists() else 'missing'}; check --{split}")


def _languages(plan: Preparation, fallback: tuple[str, str]) -> tuple[str, str]:
    """As given, or else from names such as train.de.gz."""
    endings = [re.search(r"\.([a-z]{2})(?:\.txt)?(?:\.gz)?$", path.name) for path in plan.splits["train"]]
    codes = [ending[1] for ending in endings if ending and ending[1] != "gz"]
    guess = codes if len(set(codes)) == 2 else fallback
    source, target = plan.languages[0] or guess[0], plan.languages[1] or guess[1]
    if source == target:
        raise InputError(f"--source-lang and --target-lang name files, so they must differ; both are {source}")
    return source, target


def _with_tokenizer(plan: Preparation, scratch: Path) -> Folder:
    """Write the tokenizer, the dictionaries and the settings."""
    origin = plan.tokenizer_from
    if origin is not None and origin.is_dir():
        lender = Folder.open(origin)
        lent = (lender.source_lang, lender.target_lang)
        source, target = _languages(plan, lent)
        dictionaries = {source: lender.source.symbols, target: lender.target.symbols}
        if (target, source) == lent:
            dictionaries = {target: lender.source.symbols, source: lender.target.symbols}
        folder = replace(
            lender, path=scratch, source_lang=source, target_lang=target, tokenizer_path=lender.source.path
        )
    else:
        source, target = _languages(plan, ("src", "tgt"))
        model = origin or scratch / str(SentencePiece.file)
        if origin is None:
            texts = (text for pair in plan.pairs("train") if all(pair) for text in pair)
            train_sentencepiece(texts, model, plan.vocab_size)
        pieces = sentencepiece_symbols(open_sentencepiece(model))
        words = [piece for piece in pieces if piece not in SPECIAL_SYMBOLS and piece.split() == [piece]]
        dictionaries = {language: [*SPECIAL_SYMBOLS, *words] for language in (source, target)}
        folder = Folder(
            path=scratch, source_lang=source, target_lang=target, tokenizer=SentencePiece.kind, tokenizer_path=model
        )
    for language, symbols in dictionaries.items():
        write_dictionary(folder.dictionary(language), symbols)
    folder.save(scratch)
    return folder


def _write_split(plan: Preparation, folder: Folder, split: str) -> None:
    """Only training loses pairs. The other splits keep every line, cut if need be, beside its untouched text."""
    from mocamp.formats.binarized import binarized_writer

    tally, number, kept, training = Tally(), 0, 0, split == "train"
    sides = ((folder.source_lang, folder.source), (folder.target_lang, folder.target))
    with ExitStack() as stack:
        writers = [
            stack.enter_context(binarized_writer(folder.binarized(split, lang), len(tokenizer.symbols)))
            for lang, tokenizer in sides
        ]
        raw = None if training else stack.enter_context(open(folder.raw(split), "w", encoding="utf-8", newline="\n"))
        for window in windows(plan.pairs(split), lambda pair: len(pair[0]) + len(pair[1])):
            sources = folder.source.encode([pair[0] for pair in window])
            targets = folder.target.encode([pair[1] for pair in window])
            rows = []
            for pair, source, target in zip(window, sources, targets, strict=True):
                number += 1
                if training and not all(pair):
                    tally.add("dropped pairs with an empty side", number)
                elif training and len(target) > plan.limits[1]:
                    tally.add(f"dropped pairs with a target over {plan.limits[1]:,} tokens", number)
                else:
                    for side, ids, limit in zip(("sources", "targets"), (source, target), plan.limits, strict=True):
                        if len(ids) > limit:
                            tally.add(f"cut {side} to {limit:,} tokens", number)
                    rows.append((cut(source, plan.limits[0]), cut(target, plan.limits[1])))
                if raw is not None:
                    raw.write(json.dumps({"source": pair[0], "target": pair[1]}, ensure_ascii=False) + "\n")
            for column, write in enumerate(writers):
                write([row[column] for row in rows])
            kept += len(rows)
    logger.info(f"{split}: kept {kept:,} of {number:,} pairs")
    tally.report(split)
    if not kept:
        raise InputError(f"no {split} pair is left from {plan.splits[split][0]}; check the files, fields and limits")
