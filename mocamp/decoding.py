"""Decoding settings, shared by the fairseq commands, the `mocamp` command, `mocamp.json` and the Python API."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mocamp.errors import InputError
from mocamp.settings import check_values, declared, flag, setting
from mocamp.symbols import BOS

UNSET = -1  # what fairseq's integer flags hold in place of None


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How to search. Each family reads some of these. Lengths count tokens without the end-of-sentence.

    At the length limit, fairseq adds an end-of-sentence and scores it. Transformers either forces one, which is then
    free, or cuts the output without one.
    """

    # fmt: off
    passes: int = setting(10, "the passes of a parallel model", within=(1, 1024), fairseq="iter_decode_max_iter")
    lengths: int = setting(5, "the lengths that a CMLM tries", within=(1, 128), fairseq="iter_decode_with_beam")
    fast: bool = setting(False, "trade a little exactness for speed", fairseq="cmlm_fast")
    blank_penalty: float | None = setting(
        None, "lengthen an alignment model's output", within=(0, 10), fairseq="aligned_blank_penalty")
    beam: int = setting(5, "the beam of an autoregressive model", within=(1, 128), fairseq="beam")
    groups: int = setting(1, "diverse beam groups", within=(1, 128), fairseq="diverse_beam_groups", has_flag=False)
    diversity: float = setting(0.5, "their penalty", within=(0, 1e4), fairseq="diverse_beam_strength", has_flag=False)
    sampling: bool = setting(False, "draw each word at random", fairseq="sampling", has_flag=False)
    length_penalty: float = setting(1.0, "divide a score by length to this power", within=(-10, 10), fairseq="lenpen")
    no_repeat_ngram: int = setting(0, "repeat no n-gram of this size", within=(0, 100), fairseq="no_repeat_ngram_size")
    force_bos: bool = setting(False, "open each output with <s>", has_flag=False)
    first_token: int | None = setting(
        None, "open each output with this id, such as a language's", within=(0, 2**24), has_flag=False)
    early_stopping: bool = setting(
        True, "stop once a beam's worth of outputs has ended, though a better one may follow", has_flag=False)
    at_limit: str = setting(
        "score", "how an output ends at the length limit", choices=("score", "free", "cut"), has_flag=False)
    min_len: int = setting(1, "the fewest tokens in an output", within=(0, 100_000), fairseq="min_len")
    max_len_a: float = setting(0.0, "A in the most tokens, A * source + B", within=(0, 1000), fairseq="max_len_a")
    max_len_b: int | None = setting(None, "B in the most tokens", within=(0, 100_000), fairseq="max_len_b")
    # fmt: on

    @property
    def opening(self) -> int | None:
        """The id that every output must open with, if there is one. It counts as certain."""
        return BOS if self.force_bos and self.first_token is None else self.first_token

    def updated(self, changes: Mapping[str, Any], spell: Callable[[str], str] = str) -> "Decoding":
        """Copy the settings with the changes that are not None. `spell` gives a name as the user typed it."""
        changes = {name: value for name, value in changes.items() if value is not None}
        for name in changes:
            if name not in SETTINGS:
                raise InputError(f"{name} is not a decoding setting; choose from {', '.join(SETTINGS)}")
        check_values(Decoding, changes, spell)
        result = replace(self, **changes)
        if result.beam % result.groups:
            raise InputError(f"{spell('groups')} {result.groups} must divide {spell('beam')} {result.beam}")
        shortest = max(result.min_len, 1)
        if result.max_len_b is not None and not result.max_len_a and result.max_len_b < shortest:
            raise InputError(f"{spell('max_len_b')} {result.max_len_b} is below {spell('min_len')} {shortest}")
        return result


SETTINGS = declared(Decoding)
FAIRSEQ_NAMES = {name: one.fairseq for name, one in SETTINGS.items() if one.fairseq}
PLAIN_NAMES = {theirs: ours for ours, theirs in FAIRSEQ_NAMES.items()}


def fairseq_flag(name: str) -> str:
    """Spell a decoding setting as the flag of fairseq's commands."""
    return flag(FAIRSEQ_NAMES.get(name, name))


def with_plain_names(options: Mapping[str, Any]) -> dict[str, Any]:
    """Rename fairseq's spellings to the plain ones, and leave out what is unset. Other keys stay as they are."""
    renamed: dict[str, Any] = {}
    for key, value in options.items():
        name = PLAIN_NAMES.get(key, key)
        if value is None or (value == UNSET and name in ("groups", "max_len_b")):
            continue
        if name in renamed:
            raise InputError(f"{name} and {FAIRSEQ_NAMES[name]} are one setting; give only one of them")
        renamed[name] = value
    return renamed


def parse_eval_arguments(text: str | None) -> dict[str, Any]:
    """Read `--eval-bleu-args`, and give its settings their plain names."""
    try:
        options = json.loads(text or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise InputError(f"""--eval-bleu-args must be a JSON object such as '{{"beam": 5}}', not {text}""")
    return with_plain_names(options)
