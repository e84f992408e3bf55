"""Check that a tokenizer splits text as it was split for training. Another would silently spoil the output."""

from pathlib import Path

from mocamp.errors import InputError
from mocamp.formats.binarized import Binarized
from mocamp.formats.folder import Folder
from mocamp.symbols import UNK

LEAST_COVERAGE = 0.9  # the share of the dictionary that the right tokenizer can produce
MOST_NEW_UNKNOWNS = 0.05


def tokenizer_fits(folder: Folder) -> bool:
    """Say whether a folder's tokenizer can produce its source dictionary, and its validation data if it has any."""
    return folder.source.coverage() >= LEAST_COVERAGE and _new_unknowns(folder) <= MOST_NEW_UNKNOWNS


def check_tokenizer_fits(folder: Folder, origin: Path) -> None:
    """Refuse a tokenizer that the user named for the dictionary in `origin`, if it does not fit."""
    if not tokenizer_fits(folder):
        raise InputError(f"{folder.tokenizer_path} does not match {origin}'s dictionary; give the one that made it")


def _new_unknowns(folder: Folder) -> float:
    """Measure the share of validation tokens that become unknown when the tokenizer splits their text again."""
    prefix, source = folder.binarized("valid", folder.source_lang), folder.source
    if not Path(f"{prefix}.idx").exists():
        return 0.0
    rows = Binarized(prefix)
    texts = [source.decode(rows[index]) for index in range(min(len(rows), 200)) if UNK not in rows[index]]
    again = [index for row in source.encode(texts) for index in row]
    return again.count(UNK) / max(len(again), 1)
