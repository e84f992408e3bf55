"""Decoding settings under the names that fairseq's flags and `--eval-bleu-args` give them."""

import json
from collections.abc import Mapping
from typing import Any

from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.formats.architecture import flag

UNSET = -1  # fairseq's integer fields cannot hold None
FAIRSEQ_NAMES = {
    "passes": "iter_decode_max_iter",
    "lengths": "iter_decode_with_beam",
    "beam": "beam",
    "groups": "diverse_beam_groups",
    "diversity": "diverse_beam_strength",
    "sampling": "sampling",
    "length_penalty": "lenpen",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "min_len": "min_len",
    "max_len_a": "max_len_a",
    "max_len_b": "max_len_b",
    "fast": "cmlm_fast",
}


def from_fairseq(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among `options`, under our names."""
    ours = {name: options[theirs] for name, theirs in FAIRSEQ_NAMES.items() if options.get(theirs) is not None}
    return {name: value for name, value in ours.items() if value != UNSET or name not in ("groups", "max_len_b")}


def with_fairseq(decoding: Decoding, options: Mapping[str, Any]) -> Decoding:
    return decoding.updated(from_fairseq(options), lambda name: flag(FAIRSEQ_NAMES[name]))


def parse_eval_arguments(text: str | None) -> dict[str, Any]:
    try:
        options = json.loads(text or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise InputError(f"""--eval-bleu-args must be a JSON object such as '{{"beam": 5}}', not {text}""")
    return options
