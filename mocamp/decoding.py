"""Decoding settings, shared by the fairseq commands, the `mocamp` command and the Python API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from mocamp.errors import InputError

RANGES: dict[str, tuple[float, float]] = {
    "passes": (1, 1024),
    "lengths": (1, 128),
    "beam": (1, 128),
    "groups": (1, 128),
    "diversity": (0.0, 1e4),
    "length_penalty": (-10.0, 10.0),
    "no_repeat_ngram": (0, 100),
    "min_len": (0, 100_000),
    "max_len_a": (0.0, 1000.0),
    "max_len_b": (0, 100_000),
}


def check_range(label: str, value: Any, low: float, high: float) -> None:
    """Refuse a value outside low..high. Whole bounds ask for a whole number."""
    whole = isinstance(low, int)
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float) or not low <= value <= high:
        raise InputError(f"{label} must be a {'whole ' * whole}number from {low:g} to {high:g}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How to search. Lengths count tokens without the end-of-sentence."""

    # Mask-Predict
    passes: int = 10
    lengths: int = 5
    fast: bool = False
    # Beam search
    beam: int = 5
    groups: int = 1
    diversity: float = 0.5
    sampling: bool = False
    length_penalty: float = 1.0
    no_repeat_ngram: int = 0
    force_bos: bool = False
    # Both. An output has at most max_len_a * source length + max_len_b tokens.
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int | None = None  # None: see `length_limits`

    def updated(self, changes: Mapping[str, Any], spell: Callable[[str], str] = str) -> "Decoding":
        """A copy with the changes that are not None. `spell` gives a setting's name as the user typed it."""
        known = [field.name for field in fields(self)]
        changes = {name: value for name, value in changes.items() if value is not None}
        for name, value in changes.items():
            if name not in known:
                raise InputError(f"{name} is not a decoding setting; choose from {', '.join(known)}")
            if name in RANGES:
                check_range(spell(name), value, *RANGES[name])
        result = replace(self, **changes)
        if result.beam % result.groups:
            raise InputError(f"{spell('groups')} {result.groups} must divide {spell('beam')} {result.beam}")
        if result.max_len_b is not None and not result.max_len_a and result.max_len_b < max(result.min_len, 1):
            raise InputError(
                f"{spell('max_len_b')} {result.max_len_b} is below {spell('min_len')} {max(result.min_len, 1)}"
            )
        return result


MASK_PREDICT_ONLY = ("passes", "lengths", "fast")
BEAM_SEARCH_ONLY = ("beam", "groups", "diversity", "sampling", "length_penalty", "no_repeat_ngram", "force_bos")
