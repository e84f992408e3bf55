"""Split a paragraph into sentences, and join their translations.

A translator that has learned from single sentences stops after one or two, and drops the rest of a paragraph.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from mocamp.errors import InputError

FEWEST_SENTENCES = 3  # a shorter text is decoded whole, as such texts are in training

_MAY_END_A_SENTENCE = re.compile(r"[^\w ,'-]")
_LETTER = re.compile(r"[^\W\d_]")
_QUOTE_OR_BRACKET = re.compile(r"""["'“”„‘’‚«»‹›「」『』()（）\[\]]""")
_OPENERS = """"'“„‘‚«»‹›「『(（["""
_FIRST_LETTER_OF_SENTENCE = re.compile(r"(?<=[.!?]\s)[^\W\d_]")
_FULL_WIDTH_ENDING = re.compile("[。！？．][”’」』）》]*$")


def split_paragraph(text: str, language: str) -> list[str]:
    """Split a text of three or more sentences, and return any other text as the only item.

    Each sentence keeps the space that follows it. An unknown language is split by the rules of English.
    """
    if len(_MAY_END_A_SENTENCE.findall(text, 0, len(text) - 1)) < FEWEST_SENTENCES - 1:
        return [text]
    language = re.split("[_-]", language.lower())[0]
    pieces = _cut(text, _sentence_starts(text, language))
    sentences = [sentence for piece in pieces for sentence in _split_hidden_sentences(piece, language)]
    return sentences if len(sentences) >= FEWEST_SENTENCES else [text]


def join_translations(sentences: Sequence[str], translations: Sequence[str]) -> str:
    """Join the translations of what `split_paragraph` returned, keeping the line breaks between sentences."""
    parts = []
    for sentence, translation in zip(sentences, translations, strict=True):
        line_breaks = "\n" * sentence[len(sentence.rstrip()) :].count("\n")
        needs_space = translation and not _FULL_WIDTH_ENDING.search(translation)  # Chinese and Japanese have none
        parts.append(translation + (line_breaks or (" " if needs_space else "")))
    return "".join(parts).strip()


def _sentence_starts(text: str, language: str) -> list[int]:
    """Find where each sentence but the first begins."""
    try:
        import sentencex
    except ModuleNotFoundError:  # beside an exported model, which needs it for nothing else
        raise InputError("a text may hold several sentences; to split it, run pip install sentencex") from None

    found = sentencex.get_sentence_boundaries(language, text)
    return [sentence["start_index"] for sentence in found[1:] if not sentence["is_paragraph_break"]]


def _split_hidden_sentences(piece: str, language: str) -> list[str]:
    """Split a long quotation, or a text without capitals, which the splitter takes for one sentence."""
    plain = _QUOTE_OR_BRACKET.sub(" ", piece)
    if plain.islower():
        plain = _FIRST_LETTER_OF_SENTENCE.sub("A", plain)
    if plain == piece:
        return [piece]
    starts = []
    for start in _sentence_starts(plain, language):
        while start > 0 and piece[start - 1] in _OPENERS:
            start -= 1
        starts.append(start)
    sentences = _cut(piece, starts)
    return sentences if len(sentences) >= FEWEST_SENTENCES else [piece]


def _cut(text: str, starts: Sequence[int]) -> list[str]:
    """Cut a text at these places. A piece without letters, such as a list's "1.", stays with its neighbour."""
    pieces, begin = [], 0
    for start, end in pairwise([0, *starts, len(text)]):
        if _LETTER.search(text, start, end):
            pieces.append(text[begin:end])
            begin = end
    if not pieces:
        return [text]
    pieces[-1] += text[begin:]
    return pieces
