"""`mocamp prepare`: raw text to a fairseq data folder."""

import json
import logging
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mocamp.api.windows import windows
from mocamp.commands.helpers.flags import add_field_flags, add_out_flags, add_prefix_flag
from mocamp.commands.helpers.vocabulary import train_sentencepiece
from mocamp.errors import InputError
from mocamp.formats.agreement import Languages, check_direction, check_not_reversed, is_reversed
from mocamp.formats.atomic import new_folder
from mocamp.formats.dictionary import write_dictionary
from mocamp.formats.folder import UNNAMED_LANGUAGES, Folder, check_language_flags
from mocamp.formats.imported import language_tokens
from mocamp.formats.languages import are_two_languages, language_of
from mocamp.formats.ownership import SPLITS, data_files
from mocamp.formats.readers.base import Field
from mocamp.formats.text import named_languages, read_pairs
from mocamp.formats.tokenizers import SentencePiece, cut, open_sentencepiece, sentencepiece_symbols
from mocamp.settings import check_range
from mocamp.symbols import SPECIAL_SYMBOLS

logger = logging.getLogger(__name__)

LINES_TO_QUOTE = 5


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What to read, and how to tokenize it. Each pair of values is the source's and the target's."""

    splits: Mapping[str, Sequence[Path]]  # two aligned files each, or one structured file
    fields: tuple[Field, Field] = (Field("source"), Field("target"))
    languages: Languages = (None, None)
    limits: tuple[int, int] = (1024, 1024)
    vocab_size: int | None = None
    tokenizer_from: Path | None = None
    prefix: str | None = None  # in place of the one that an imported tokenizer has

    def pairs(self, split: str) -> Iterator[Sequence[str]]:
        """Read a split's sources and targets."""
        return read_pairs(self.splits[split], self._fields_with_languages())

    def named_languages(self, split: str) -> Languages:
        """Find what a split's own files and fields call its two sides."""
        return named_languages(self.splits[split], self._fields_with_languages())

    def describe(self, split: str) -> str:
        """Name a split in a message, as the user typed it."""
        return " ".join([f"--{split}", *map(str, self.splits[split])])

    def _fields_with_languages(self) -> list[Field]:
        return [replace(field, language=code) for field, code in zip(self.fields, self.languages, strict=True)]


class Losses:
    """Counts the pairs that were dropped or cut, and remembers the first lines of each kind."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first_lines: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, kind: str, line: int) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= LINES_TO_QUOTE:
            self.first_lines[kind].append(line)

    def report(self, split: str) -> None:
        for kind, count in self.counts.items():
            lines = ", ".join(map(str, self.first_lines[kind])) + (", ..." if count > LINES_TO_QUOTE else "")
            logger.warning(f"{split}: {kind}: {count:,} (line {lines})")


def add_flags(parser: ArgumentParser) -> None:
    for split in SPLITS:
        files = "a source and a target file, or one JSON, TSV, CSV, TMX or XML file; may be compressed"
        parser.add_argument(f"--{split}", type=Path, nargs="+", required=split != "test", metavar="FILE", help=files)
    add_out_flags(parser, "DATA")
    parser.add_argument(
        "--tokenizer-from",
        type=Path,
        metavar="PATH",
        help="reuse that of a model or data folder, or a SentencePiece file",
    )
    add_prefix_flag(parser)
    parser.add_argument("--vocab-size", type=int, metavar="N", help="(default: by the corpus's size, up to 32,000)")
    for side in ("source", "target"):
        add_field_flags(parser, f"--{side}-", side)
        parser.add_argument(f"--{side}-lang", metavar="CODE", help="(default: from the file's or the field's name)")
        parser.add_argument(
            f"--max-{side}-positions", type=int, default=1024, metavar="N", help="(default: %(default)s)"
        )


def run(args: Namespace) -> None:
    plan = Preparation(
        splits={split: paths for split in SPLITS if (paths := getattr(args, split))},
        fields=(args.source_field, args.target_field),
        languages=(args.source_lang, args.target_lang),
        limits=(args.max_source_positions, args.max_target_positions),
        vocab_size=args.vocab_size,
        tokenizer_from=args.tokenizer_from,
        prefix=args.prefix,
    )
    prepare(plan, args.out, overwrite=args.overwrite)


def prepare(plan: Preparation, out: Path, *, overwrite: bool = False) -> None:
    """Write a data folder with a tokenizer, dictionaries and every split."""
    _check_flags(plan)
    origin = plan.tokenizer_from
    lender = Folder.open(origin) if origin is not None and origin.is_dir() else None
    languages = checked_languages(plan, lender)
    plan = replace(plan, languages=languages)
    if plan.prefix is not None and not (lender and lender.imported):
        raise InputError("--prefix needs --tokenizer-from with a folder from mocamp import")
    if lender:
        lender = lender.with_choices(_languages_with_tokens(lender, languages), plan.prefix)
    inputs = [origin, *(path for paths in plan.splits.values() for path in paths)]
    with new_folder(out, data_files(out), overwrite=overwrite, inputs=inputs) as scratch:
        for split in plan.splits.keys() - {"train"}:  # these are small, so find their faults first
            if not sum(1 for _ in plan.pairs(split)):
                raise InputError(f"{plan.splits[split][0]} is empty; the {split} split needs at least one line")
        folder = _borrow_tokenizer(lender, languages, scratch) if lender else _make_tokenizer(plan, languages, scratch)
        folder.save(scratch)
        for split in plan.splits:
            _write_split(plan, folder, split)
    logger.info(f"wrote {out}: {folder.source_lang} to {folder.target_lang}, {len(folder.target.symbols):,} symbols")


def checked_languages(plan: Preparation, lender: Folder | None) -> tuple[str, str]:
    """Choose the two languages, and refuse splits that contradict them. `lender` is the tokenizer's folder."""
    languages = _choose_languages(plan, lender.languages if lender else UNNAMED_LANGUAGES)
    _check_directions(plan, languages)
    return languages


def _check_flags(plan: Preparation) -> None:
    """Refuse values and paths that cannot work, before any file is read."""
    for side, limit in zip(("source", "target"), plan.limits, strict=True):
        check_range(f"--max-{side}-positions", limit, 3, 2**16)
    check_language_flags(plan.languages)
    if plan.vocab_size is not None:
        check_range("--vocab-size", plan.vocab_size, 1, 2**20)
        if plan.tokenizer_from:
            raise InputError("--vocab-size cannot change the tokenizer of --tokenizer-from; leave one out")
    for split, paths in plan.splits.items():
        if len(paths) > 2:
            raise InputError(f"--{split} takes a source file and a target file, or one file that holds both")
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is {'not a regular file' if path.exists() else 'missing'}; check --{split}")


def _choose_languages(plan: Preparation, fallback: tuple[str, str]) -> tuple[str, str]:
    """Take each language from its flag, or else from names such as `train.de.gz`, or else from the fallback."""
    named_source, named_target = (language_of(name or "") for name in plan.named_languages("train"))
    if named_source and named_target and are_two_languages(named_source, named_target):
        fallback = (named_source, named_target)
    elif is_reversed(plan.languages, fallback):  # one flag is enough to use a borrowed tokenizer the other way round
        fallback = (fallback[1], fallback[0])
    return plan.languages[0] or fallback[0], plan.languages[1] or fallback[1]


def _check_directions(plan: Preparation, languages: tuple[str, str]) -> None:
    """Refuse a split whose files are in the other order than the language flags or the training files."""
    in_training = plan.named_languages("train")
    sides = zip(("source", "target"), plan.languages, strict=True)
    flags = " ".join(f"--{side}-lang {code}" for side, code in sides if code)
    for split in plan.splits:
        named = plan.named_languages(split)
        check_not_reversed(plan.describe(split), named, flags, plan.languages)
        check_direction(plan.describe(split), named, plan.describe("train"), in_training)
    if languages[0] == languages[1]:
        raise InputError(f"--source-lang and --target-lang name files, so they must differ; both are {languages[0]}")


def _languages_with_tokens(lender: Folder, languages: tuple[str, str]) -> Languages:
    """Pick the codes whose tokens a multilingual tokenizer must take. A label such as `src` keeps the lender's."""
    if lender.imported is None or lender.imported.target_token is None:
        return None, None
    tokens = language_tokens(lender.target.symbols)
    source, target = (code if code in tokens or language_of(code) else None for code in languages)
    return source, target


def _borrow_tokenizer(lender: Folder, languages: tuple[str, str], scratch: Path) -> Folder:
    """Write another folder's dictionaries, each for its own language, and describe a folder with its tokenizer."""
    dictionaries = [lender.source.symbols, lender.target.symbols]
    if is_reversed(languages, lender.languages):
        dictionaries.reverse()
    source, target = languages
    folder = replace(lender, path=scratch, source_lang=source, target_lang=target, tokenizer_path=lender.source.path)
    for language, symbols in zip(languages, dictionaries, strict=True):
        write_dictionary(folder.dictionary(language), symbols)
    return folder


def _make_tokenizer(plan: Preparation, languages: tuple[str, str], scratch: Path) -> Folder:
    """Train a SentencePiece model unless one was given, and write its pieces as both dictionaries."""
    model = plan.tokenizer_from or scratch / str(SentencePiece.file)
    if plan.tokenizer_from is None:
        texts = (text for pair in plan.pairs("train") if all(pair) for text in pair)
        train_sentencepiece(texts, model, plan.vocab_size)
    pieces = sentencepiece_symbols(open_sentencepiece(model))
    words = [piece for piece in pieces if piece not in SPECIAL_SYMBOLS and piece.split() == [piece]]
    source, target = languages
    folder = Folder(
        path=scratch, source_lang=source, target_lang=target, tokenizer=SentencePiece.kind, tokenizer_path=model
    )
    for language in languages:
        write_dictionary(folder.dictionary(language), [*SPECIAL_SYMBOLS, *words])
    return folder


def _write_split(plan: Preparation, folder: Folder, split: str) -> None:
    """Tokenize a split. Only training loses pairs; the others keep every line, and its untouched text too."""
    from mocamp.formats.binarized import binarized_writer

    is_training = split == "train"
    source_limit, target_limit = plan.limits
    losses, line, kept = Losses(), 0, 0
    with (
        binarized_writer(folder.binarized(split, folder.source_lang), len(folder.source.symbols)) as write_sources,
        binarized_writer(folder.binarized(split, folder.target_lang), len(folder.target.symbols)) as write_targets,
    ):
        for window in windows(plan.pairs(split), lambda pair: len(pair[0]) + len(pair[1])):
            sources = folder.source.encode([pair[0] for pair in window])
            targets = folder.target.encode([pair[1] for pair in window])
            kept_sources, kept_targets = [], []
            for pair, source, target in zip(window, sources, targets, strict=True):
                line += 1
                if is_training and not all(pair):
                    losses.add("dropped pairs with an empty side", line)
                elif is_training and len(target) > target_limit:
                    losses.add(f"dropped pairs with a target over {target_limit:,} tokens", line)
                else:
                    if len(source) > source_limit:
                        losses.add(f"cut sources to {source_limit:,} tokens", line)
                    if len(target) > target_limit:
                        losses.add(f"cut targets to {target_limit:,} tokens", line)
                    kept_sources.append(cut(source, source_limit))
                    kept_targets.append(cut(target, target_limit))
            write_sources(kept_sources)
            write_targets(kept_targets)
            kept += len(kept_sources)
    if not is_training:
        _write_untouched_text(plan.pairs(split), folder.raw(split))
    logger.info(f"{split}: kept {kept:,} of {line:,} pairs")
    losses.report(split)
    if not kept:
        raise InputError(f"no {split} pair is left from {plan.splits[split][0]}; check the files, fields and limits")


def _write_untouched_text(pairs: Iterator[Sequence[str]], path: Path) -> None:
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        for source, target in pairs:
            file.write(json.dumps({"source": source, "target": target}, ensure_ascii=False) + "\n")
