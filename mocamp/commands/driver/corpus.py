"""The user's corpus: its size, and its division into training and validation pairs."""

import hashlib
import heapq
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from mocamp.commands.prepare import Preparation
from mocamp.errors import InputError
from mocamp.formats.atomic import new_folder
from mocamp.formats.folder import check_language_flags
from mocamp.formats.readers.base import Field
from mocamp.formats.readers.tables import read_csv, read_tsv
from mocamp.formats.streams import uncompressed_name
from mocamp.formats.text import READERS, read_fields

Pair = Sequence[str]  # a source and its target

ROWS_ABOVE_A_HEADER = 10  # at most
HELD_OUT_ONE_IN = 10  # at most


class Corpus:
    """Reads the pairs through, which finds their faults before any work. Only the validation pairs stay in memory."""

    def __init__(self, args: Namespace, *, sample_size: int) -> None:
        self.files = _files(args)
        self.is_held_out = not args.valid
        if self.is_held_out:
            count = sum(1 for _ in self._whole_pairs("train"))
            self.valid = _sample(self._whole_pairs("train"), min(sample_size, count // HELD_OUT_ONE_IN))
        else:
            self.valid = list(self._whole_pairs("valid"))
        self.sample = _sample(self.valid, sample_size)  # the pairs that the final table is measured on
        self._valid_sources = {source for source, _ in self.valid}
        self._measure_training_pairs()
        if not self.valid and args.valid:
            raise InputError(f"{args.valid[0]} holds no pair of texts; check --valid")
        if not self.valid or not self.pairs:
            raise InputError(
                f"{args.corpus[0]} holds too few different pairs; give at least {HELD_OUT_ONE_IN}, or add --valid FILE"
            )

    def training_pairs(self) -> Iterator[Pair]:
        """Yield the pairs to train on. A source that is held out is left out with all of its targets."""
        for pair in self._whole_pairs("train"):
            if not (self.is_held_out and pair[0] in self._valid_sources):
                yield pair

    def describe(self) -> list[str]:
        """Say how the pairs are used, and what is wrong with them."""
        origin = "held out" if self.is_held_out else "given"
        lines = [f"{self.pairs:,} pairs are for training, and {len(self.valid):,} are {origin} for validation."]
        if self.overlap:
            lines.append(
                f"Warning: {self.overlap:,} validation pairs have a source that is in the training set too, "
                "so the scores will be too high."
            )
        if blank := sum(not all(pair) for split in self.files.splits for pair in self.files.pairs(split)):
            lines.append(f"Pairs with an empty side are left out: {blank:,}.")
        return lines

    def write(self, folder: Path) -> None:
        """Write `train.jsonl`, `valid.jsonl` and `sample.jsonl` in a new folder."""
        splits = {"train": self.training_pairs(), "valid": iter(self.valid), "sample": iter(self.sample)}
        with new_folder(folder, (), overwrite=False) as scratch:
            for name, pairs in splits.items():
                records = ({"source": source, "target": target} for source, target in pairs)
                write_records(scratch / f"{name}.jsonl", records)

    def _whole_pairs(self, split: str) -> Iterator[Pair]:
        return filter(all, self.files.pairs(split))

    def _measure_training_pairs(self) -> None:
        digest, shared_sources = hashlib.sha256(json.dumps(self.valid).encode()), set()
        self.pairs, self.characters, self.alphabet = 0, 0, set[str]()
        for source, target in self.training_pairs():
            self.pairs += 1
            self.characters += len(source) + len(target)
            self.alphabet.update(source, target)
            digest.update(f"{source}\0{target}\0".encode())
            if source in self._valid_sources:
                shared_sources.add(source)
        self.overlap = sum(source in shared_sources for source, _ in self.valid)
        self.digest = digest.hexdigest()


def write_records(path: Path, records: Iterable[dict[str, str]]) -> None:
    """Write a file of JSON Lines."""
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def check_is_file(path: Path) -> None:
    """Refuse a missing input, and a pipe, which could not be read a second time."""
    if not path.is_file():
        raise InputError(f"{path} is {'not a regular file' if path.exists() else 'missing'}; check the path")


def _files(args: Namespace) -> Preparation:
    """Check the paths and the languages, and describe how the files are read."""
    splits = {"train": args.corpus, **({"valid": args.valid} if args.valid else {})}
    for paths in splits.values():
        if len(paths) > 2:
            raise InputError(f"{paths[2]} is a third file; give a source and a target file, or one that holds both")
        for path in paths:
            check_is_file(path)
    languages, fields = (args.source_lang, args.target_lang), (args.source_field, args.target_field)
    check_language_flags(languages)
    if len(args.corpus) == 1 and not any(field.chosen_as for field in fields) and _is_bare_table(args.corpus[0]):
        fields = (replace(fields[0], name="1", chosen_as="column"), replace(fields[1], name="2", chosen_as="column"))
    return Preparation(splits=splits, fields=fields, languages=languages)


def _is_bare_table(path: Path) -> bool:
    """Tell whether a file is a table of exactly two columns, without a header."""

    def first_rows(*numbers: str) -> list[Sequence[str]]:
        try:
            return list(islice(read_fields(path, [Field(number, "column") for number in numbers]), ROWS_ABOVE_A_HEADER))
        except InputError:
            return []

    if READERS.get(Path(uncompressed_name(path)).suffix.lower()) not in (read_tsv, read_csv):
        return False
    rows = first_rows("1", "2")
    has_header_under_a_title = any({cell.lower() for cell in row} == {"source", "target"} for row in rows)
    return bool(rows) and not has_header_under_a_title and not first_rows("3")


def _sample(pairs: Iterable[Pair], size: int) -> list[Pair]:
    """Choose up to `size` pairs with different sources. The choice is even, and the same on every call."""
    chosen = heapq.nsmallest(size, pairs, key=lambda pair: hashlib.sha256(pair[0].encode()).digest())
    return list({pair[0]: pair for pair in chosen}.values())
