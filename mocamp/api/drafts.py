"""Turn what a user has written of an output, as its start or as a draft with blanks, into ids."""

import re
import textwrap

from mocamp.errors import InputError
from mocamp.families.hypothesis import Row
from mocamp.formats.tokenizers import Tokenizer

MOST_BLANKS = 64
_BLANK = re.compile(r"_{3,}(?:\s+_{3,})*")  # blanks with only space between them are one


def start_ids(start: str, target: Tokenizer, most_tokens: int) -> Row:
    """Tokenize the start of an output, and refuse one that the model has no room for."""
    ids = _open_ended(start, target)
    _check_room(start, len(ids), most_tokens)
    return ids


def draft_parts(draft: str, target: Tokenizer, most_tokens: int) -> list[Row]:
    """Tokenize the text before, between and after a draft's blanks. The first part and the last may be empty."""
    first, *others = (part.rstrip() for part in _BLANK.split(draft))
    if len(others) > MOST_BLANKS:
        raise InputError(f"the draft {_quoted(draft)} has more than {MOST_BLANKS} blanks; split it into sentences")
    parts = [_open_ended(first, target), *(_after_a_word(part, target) for part in others)]
    _check_room(draft, sum(map(len, parts)) + len(others), most_tokens)
    return parts


def _open_ended(text: str, target: Tokenizer) -> Row:
    """Tokenize a text as a target begins, with any language token, but without an end."""
    return target.encode([text])[0][: -len(target.suffix)]


def _after_a_word(text: str, target: Tokenizer) -> Row:
    """Tokenize a text as it stands after a word. Alone, the stop of `___.` would be given a space before it."""
    for word in ("a", "1"):  # a text that joins up with a letter seldom joins up with a digit too
        alone, together = _open_ended(word, target), _open_ended(word + text, target)
        if len(together) > len(alone) and together[: len(alone)] == alone:
            return together[len(alone) :]
    return _open_ended(text.strip(), target)[len(target.prefix) :]


def _check_room(text: str, size: int, most_tokens: int) -> None:
    if size > most_tokens:
        raise InputError(f"{_quoted(text)} needs {size:,} tokens, and this model writes {most_tokens:,}; shorten it")


def _quoted(text: str) -> str:
    return repr(textwrap.shorten(text, 60, placeholder="..."))
