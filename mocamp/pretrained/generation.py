"""Transformers' generation settings and our decoding settings, each from the other.

Their lengths count the decoder's start token, and their maximum counts a forced end-of-sentence too.
"""

from collections.abc import Mapping
from typing import Any

from mocamp.decoding import Decoding
from mocamp.families.candidates import DEFAULT_MAX_LEN
from mocamp.pretrained.weights import OriginalIds
from mocamp.symbols import BOS, EOS, PAD

BANS = ("bad_words_ids", "suppress_tokens")
CONVERTED = (
    *("num_beams", "length_penalty", "no_repeat_ngram_size", "early_stopping", "renormalize_logits", *BANS),
    *("min_length", "min_new_tokens", "max_length", "max_new_tokens", "forced_bos_token_id", "forced_eos_token_id"),
    *("bos_token_id", "pad_token_id", "eos_token_id", "decoder_start_token_id"),
)
WITHOUT_EFFECT = (
    *("transformers_version", "_from_model_config", "use_cache", "cache_implementation", "return_dict_in_generate"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits", "remove_invalid_values"),
    *("temperature", "top_k", "top_p", "typical_p"),  # only with do_sample, which is named
)
NEUTRAL_AT_ONE = ("repetition_penalty", "encoder_repetition_penalty", "num_beam_groups", "num_return_sequences")


def read_generation(given: Mapping[str, Any]) -> dict[str, Any]:
    """Convert Transformers' settings, with its defaults for those left out. The first token is the tokenizer's part."""
    forces_end = given.get("forced_eos_token_id") is not None
    settings = {
        "beam": given.get("num_beams", 1),
        "length_penalty": given.get("length_penalty", 1.0),
        "no_repeat_ngram": given.get("no_repeat_ngram_size", 0),
        "early_stopping": given.get("early_stopping") is True,
        "at_limit": "free" if forces_end else "cut",
        "min_len": given.get("min_new_tokens", max(given.get("min_length", 0) - 1, 0)),
    }
    if most := given.get("max_new_tokens") or given.get("max_length", 1) - 1:
        settings["max_len_b"] = most - forces_end
    return settings


def banned_ids(given: Mapping[str, Any]) -> list[list[int]]:
    """List the sequences of original ids that the settings forbid."""
    return [*given.get("bad_words_ids", []), *([index] for index in given.get("suppress_tokens", []))]


def unhonoured_on_import(given: Mapping[str, Any], ids: OriginalIds, *, hides_start: bool) -> list[str]:
    """Name the settings that our search cannot follow. `hides_start` says that a bias bans the start token."""
    names = [
        name
        for name, value in given.items()
        if name not in (*CONVERTED, *WITHOUT_EFFECT) and value and not (name in NEUTRAL_AT_ONE and value == 1)
    ]
    names += [name for name in ("eos_token_id", "forced_eos_token_id") if given.get(name) not in _spellings(ids[EOS])]
    if given.get("early_stopping") == "never":
        names.append("early_stopping")

    # The search bans padding and leaves the other words' scores alone. A bias shares out what its row would have had.
    bans, renormalizes = banned_ids(given), bool(given.get("renormalize_logits"))
    if any(ban != [ids[PAD]] and not (hides_start and ban == [ids[BOS]]) for ban in bans):
        names += [name for name in BANS if given.get(name)]
    search_bans = given.get("no_repeat_ngram_size") or read_generation(given)["min_len"] or [ids[PAD]] in bans
    if renormalizes and search_bans:
        names.append("renormalize_logits")
    named = [f"{name}={given[name]}" for name in names]
    return [*named, "renormalize_logits=False"] if hides_start and not renormalizes else named


def _spellings(token: int | None) -> tuple[Any, ...]:
    return None, token, [token]


def write_generation(decoding: Decoding, ids: OriginalIds, positions: int) -> dict[str, Any]:
    """Convert our settings for a decoder that has this many positions."""
    fixed = DEFAULT_MAX_LEN if decoding.max_len_b is None else decoding.max_len_b
    longest, forces_end = min(fixed + int(decoding.max_len_a * positions), positions - 1), decoding.at_limit != "cut"
    settings: dict[str, Any] = {
        "num_beams": decoding.beam,
        "no_repeat_ngram_size": decoding.no_repeat_ngram,
        "min_length": decoding.min_len + 1,
        "max_length": longest + 1 + forces_end,
        "forced_bos_token_id": None if decoding.opening is None else ids[decoding.opening],
        "forced_eos_token_id": ids[EOS] if forces_end else None,
        "suppress_tokens": None if ids[PAD] is None else [ids[PAD]],  # our search never writes it
    }
    if decoding.beam > 1:  # Transformers complains of these two in a greedy search
        settings.update(length_penalty=decoding.length_penalty, early_stopping=decoding.early_stopping)
    return {name: value for name, value in settings.items() if value is not None}


def unhonoured_on_export(decoding: Decoding) -> list[str]:
    """Name our settings that Transformers cannot follow."""
    departures = {
        "groups": decoding.groups > 1,
        "sampling": decoding.sampling,
        "fast": decoding.fast,
        "at_limit": decoding.at_limit == "score",
        "max_len_a": decoding.max_len_a,
        "max_len_b": decoding.max_len_b is None and not decoding.max_len_a,  # the limit then grows with the source
    }
    return [f"{name}={getattr(decoding, name)}" for name, departs in departures.items() if departs]
