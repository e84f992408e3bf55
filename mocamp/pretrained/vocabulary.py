"""Read a Hugging Face tokenizer: its symbols, its special ids, and the tokens that it puts around a text."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mocamp.errors import InputError
from mocamp.formats.agreement import Languages
from mocamp.formats.imported import (
    SOURCE_LANGUAGE,
    TARGET_LANGUAGE,
    TEXT,
    Imported,
    find_language_token,
    language_code,
    language_tokens,
)
from mocamp.symbols import SPECIAL_SYMBOLS

logger = logging.getLogger(__name__)


def original_tokens(tokenizer: Any) -> dict[int, str]:
    """List a tokenizer's tokens by id. M2M100 keeps those of its languages apart."""
    vocabulary = {**tokenizer.get_vocab(), **getattr(tokenizer, "lang_token_to_id", {})}
    return {index: token for token, index in vocabulary.items()}


def special_ids(config: Any, tokens: Mapping[int, str], start: int | None) -> list[int | None]:
    """Choose the original rows that become <s>, <pad>, </s> and <unk>. None asks for a new row.

    T5, PEGASUS and Marian have no <s>, and start decoding from their padding. That row becomes our <s>.
    """
    pad, eos = config.pad_token_id, config.eos_token_id
    named = {token: index for index, token in tokens.items() if token in SPECIAL_SYMBOLS}
    if not isinstance(eos, int) or pad is None or "<unk>" not in named or len({pad, eos, named["<unk>"]}) < 3:
        raise InputError("the model must have one padding token, one end token and an <unk>, to be imported")
    last = config.vocab_size - 1
    spare = None if last in tokens else last
    opening = [pad, spare] if start == pad else [named.get("<s>", spare), pad]
    return [*opening, eos, named["<unk>"]]


def our_symbols(tokens: Mapping[int, str], ids: list[int | None]) -> list[str]:
    """Name each of our ids. A dictionary's file cannot hold whitespace, so that is written as its code point."""
    words = [tokens.get(index) or f"madeupword{index}" for index in ids[len(SPECIAL_SYMBOLS) :] if index is not None]
    return [*SPECIAL_SYMBOLS, *(re.sub(r"\s", lambda space: f"<U+{ord(space[0]):04X}>", word) for word in words)]


def tidies_spaces(tokenizer: Any) -> bool:
    """Find out whether decoding drops a space before punctuation. That depends on the kind and on the version."""
    ids = tokenizer("a . b", add_special_tokens=False).input_ids
    return bool(tokenizer.decode(ids) != tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def with_frames(
    imported: Imported, tokenizer: Any, symbols: Mapping[int | None, str], generation: Mapping[str, Any]
) -> Imported:
    """Add the symbols around a source, which the tokenizer shows, and around a target, which generation forces.

    `symbols` are our names for the original ids.
    """
    around = [symbols[index] for index in tokenizer("").input_ids]
    if "</s>" not in around:
        raise InputError("the model's tokenizer adds no end token to a text; save it with one that does")
    end = around.index("</s>")
    forced = generation.get("forced_bos_token_id")
    opening = [] if forced is None else [symbols[forced]]
    source_frame = " ".join([*around[:end], TEXT, *around[end:]])
    return replace(imported, source_frame=source_frame, target_frame=" ".join([*opening, TEXT, "</s>"]))


def with_languages(
    imported: Imported, tokenizer: Any, symbols: list[str], start_symbol: str | None, asked: Languages
) -> Imported:
    """Find where a multilingual model reads its language tokens, and choose them: as asked, or as it was saved."""
    tokens = language_tokens(symbols)
    if not tokens:
        return imported
    source, target = asked
    saved_source = next(filter(language_code, imported.source_frame.split()), None)
    if saved_source is None:  # Marian names only the target's language, at the head of the source
        target = target or tokenizer.init_kwargs.get("target_code")
        if target is None:
            logger.warning(f"the model has language tokens such as {next(iter(tokens))}; choose with --target-lang")
        token = find_language_token(target, tokens, "target") if target else None
        return replace(imported, source_frame=f"{TARGET_LANGUAGE} {imported.source_frame}", target_token=token)

    forced = imported.target_frame.split()[0]
    target = target or language_code(forced) or language_code(start_symbol) or getattr(tokenizer, "tgt_lang", None)
    if target is None:
        raise InputError(f"the model writes many languages; add --target-lang, such as {next(iter(tokens))}")
    # The first mBART closes a source with its language, and starts its decoder from the target's.
    closes_source = imported.source_frame.endswith(saved_source)
    starts_from_language = imported.model_type == "mbart" and closes_source and not language_code(forced)
    return replace(
        imported,
        source_frame=imported.source_frame.replace(saved_source, SOURCE_LANGUAGE),
        target_frame=f"{TEXT} </s>" if starts_from_language else f"{TARGET_LANGUAGE} {TEXT} </s>",
        source_token=find_language_token(source, tokens, "source") if source else saved_source,
        target_token=find_language_token(target, tokens, "target"),
    )
