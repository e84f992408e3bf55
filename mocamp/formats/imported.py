"""What a folder remembers of a model from Hugging Face: the order of its ids, and the tokens that it expects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from mocamp.errors import InputError
from mocamp.formats.agreement import Languages
from mocamp.formats.languages import language_of
from mocamp.symbols import SPECIAL_SYMBOLS

Side = Literal["source", "target"]

TEXT, SOURCE_LANGUAGE, TARGET_LANGUAGE = "{text}", "{source}", "{target}"
PLAIN_FRAME = f"{TEXT} </s>"
# The spellings of Marian, M2M100, mBART and NLLB.
_LANGUAGE_TOKEN = re.compile(r">>(\w+)<<|__([a-z]{2,3})__|([a-z]{2}_[A-Z]{2})|([a-z]{3}_[A-Z][a-z]{3})")
CODES_TO_QUOTE = 8


@dataclass(frozen=True, kw_only=True)
class Imported:
    """The `imported` object of `mocamp.json`.

    A frame lists the symbols around a text. In it, `{source}` and `{target}` stand for the two language tokens.
    """

    model_type: str
    special_ids: list[int | None]  # the original ids of <s>, <pad>, </s> and <unk>; None for a row that was added
    prefix: str = ""  # text that opens every source
    source_frame: str = PLAIN_FRAME
    target_frame: str = PLAIN_FRAME
    source_token: str | None = None
    target_token: str | None = None
    tidies_spaces: bool = False  # Transformers' `clean_up_tokenization_spaces`

    def check(self) -> None:
        """Raise a ValueError if an edit has left a value that cannot be used."""
        if not isinstance(self.prefix, str):
            raise ValueError("prefix must be a text")
        are_ids = all(isinstance(one, int | None) for one in self.special_ids)
        if not are_ids or len(self.special_ids) != len(SPECIAL_SYMBOLS):
            raise ValueError("special_ids must be four ids")
        if any(frame.split().count(TEXT) != 1 or "</s>" not in frame for frame in self._frames):
            raise ValueError(f"a frame must have {TEXT} once, and </s>")

    def original_ids(self, size: int) -> list[int | None]:
        """Give the original id for each of our `size` ids. The special ones move to the front, the rest keep order."""
        original_size = size - self.special_ids.count(None)
        return [*self.special_ids, *(index for index in range(original_size) if index not in self.special_ids)]

    def around(self, side: Side) -> tuple[list[str], list[str]]:
        """List the symbols before and after each text of one side."""
        tokens = {SOURCE_LANGUAGE: self.source_token, TARGET_LANGUAGE: self.target_token}
        frame = self.source_frame if side == "source" else self.target_frame
        symbols = [symbol for word in frame.split() if (symbol := tokens.get(word, word))]
        place = symbols.index(TEXT)
        return symbols[:place], symbols[place + 1 :]

    def with_languages(self, languages: Languages, symbols: Sequence[str]) -> "Imported":
        """Copy this with the tokens of other languages. None keeps the stored token."""
        if not self.is_multilingual:
            raise InputError(f"this {self.model_type} model has no language tokens to choose from; leave the codes out")
        (source, target), tokens, chosen = languages, language_tokens(symbols), self
        if source and self.has_place_for(SOURCE_LANGUAGE):
            chosen = replace(chosen, source_token=find_language_token(source, tokens, "source"))
        if target:
            chosen = replace(chosen, target_token=find_language_token(target, tokens, "target"))
        if chosen.target_token != self.target_token and not self.has_place_for(TARGET_LANGUAGE):
            raise InputError(f"this model starts from {self.target_token}; import it with --target-lang {target}")
        return chosen

    def has_place_for(self, language: str) -> bool:
        """Say whether a frame holds `SOURCE_LANGUAGE` or `TARGET_LANGUAGE`."""
        return any(language in frame for frame in self._frames)

    @property
    def is_multilingual(self) -> bool:
        return self.has_place_for(SOURCE_LANGUAGE) or self.has_place_for(TARGET_LANGUAGE)

    @property
    def opening_text(self) -> str:
        """What a caller of Transformers must put before each source: Marian's language token, and the prefix."""
        names_target = self.target_token and TARGET_LANGUAGE in self.source_frame
        return f"{self.target_token} {self.prefix}" if names_target else self.prefix

    @property
    def treats_sides_alike(self) -> bool:
        return not self.prefix and self.source_frame == self.target_frame

    @property
    def _frames(self) -> tuple[str, str]:
        return self.source_frame, self.target_frame


def language_code(symbol: str | None) -> str | None:
    """Read the code in a language token, such as `de` in `__de__`. Any other symbol has none."""
    found = _LANGUAGE_TOKEN.fullmatch(symbol or "")
    return next(filter(None, found.groups())) if found else None


def language_tokens(symbols: Sequence[str]) -> dict[str, str]:
    """Find a multilingual dictionary's language tokens, by their codes."""
    return {code: symbol for symbol in symbols if (code := language_code(symbol))}


def find_language_token(code: str, tokens: dict[str, str], side: Side) -> str:
    """Find the token that a code names. `de` will do for `de_DE`, where no other token is of that language."""
    fitting = [code] if code in tokens else [known for known in tokens if language_of(known) == code]
    if len(fitting) != 1:
        similar = [known for known in tokens if known[:2] == code[:2]] or list(tokens)
        examples = ", ".join(similar[:CODES_TO_QUOTE])
        raise InputError(f"the model has no token for {code}; give --{side}-lang one of its codes, such as {examples}")
    return tokens[fitting[0]]
