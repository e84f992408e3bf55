"""ROUGE F1. On English it equals rouge-score with stemming; elsewhere it keeps the letters which that drops."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain, pairwise

import regex

from mocamp.metrics.base import ROUGE_KINDS, Metric
from mocamp.metrics.language import HAN, KANA, SOUTHEAST_ASIAN
from mocamp.metrics.lcs import Pattern

_ASCII_WORD = re.compile("[a-z0-9]+")
_UNSPACED = f"[{HAN}{KANA}{SOUTHEAST_ASIAN}]"
_ANY_WORD = regex.compile(rf"{_UNSPACED}|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+", regex.V1)
_SENTENCE_END = re.compile(r"""(?:[.!?।؟]["'”’)\]]*\s+|[。！？][”」』]*)""")
_ABBREVIATION = re.compile(r"(?:\b(?:mrs?|ms|dr|prof|st|jr|sr|vs|gen|gov|sen|rep|lt|sgt)|(?<![\w'’])[a-z])\.\s+$", re.I)


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer  # nltk takes over a second to import, and only English needs it

    return lru_cache(maxsize=2**17)(PorterStemmer().stem)


def split_sentences(text: str) -> list[str]:
    """At newlines if the text has any. Otherwise at closing punctuation, except after a title or an initial."""
    if "\n" in text:
        return text.split("\n")
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    ends = [end for end in ends if not _ABBREVIATION.search(text, max(end - 8, 0), end)]
    return [text[start:end] for start, end in pairwise([0, *ends, len(text)])]


class Text:
    """A text as words, in the forms that the four scores compare."""

    def __init__(self, text: str, english: bool) -> None:
        sentences = [sentence.lower() for sentence in split_sentences(text)]
        if english:
            stem = _stemmer()
            self.sentences = [[stem(w) if len(w) > 3 else w for w in _ASCII_WORD.findall(s)] for s in sentences]
        else:
            self.sentences = [_ANY_WORD.findall(sentence) for sentence in sentences]
        self.words = list(chain.from_iterable(self.sentences))
        self.unigrams, self.bigrams = Counter(self.words), Counter(pairwise(self.words))

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.words)

    @cached_property
    def sentence_patterns(self) -> list[Pattern]:
        return [Pattern(sentence) for sentence in self.sentences]


def overlap(first: Counter, second: Counter) -> int:
    return sum(min(first[key], second[key]) for key in first.keys() & second.keys())


def union_lcs(hypothesis: Text, reference: Text) -> int:
    """Lsum's hits: the reference words in a subsequence shared with any sentence, each hypothesis word used once."""
    hits: Counter[str] = Counter()
    for pattern in reference.sentence_patterns:
        bits = 0
        for sentence in hypothesis.sentences:
            bits |= pattern.matched(sentence)
        hits.update([word for index, word in enumerate(pattern.words) if bits >> index & 1])
    return overlap(hits, hypothesis.unigrams)


def f_scores(hypothesis: Text, reference: Text) -> list[float]:
    """F1 for each of `ROUGE_KINDS`, from 0 to 100."""
    words = max(len(hypothesis.words) + len(reference.words), 1)
    bigrams = max(hypothesis.bigrams.total() + reference.bigrams.total(), 1)
    return [
        200 * overlap(hypothesis.unigrams, reference.unigrams) / words,
        200 * overlap(hypothesis.bigrams, reference.bigrams) / bigrams,
        200 * reference.pattern.length(hypothesis.words) / words,
        200 * union_lcs(hypothesis, reference) / words,
    ]


class Rouge(Metric):
    """`rouge` is the mean of ROUGE-1, -2 and -Lsum. Each kind takes its best reference."""

    name = "rouge"

    def __init__(self, language: str) -> None:
        self.english = language == "en"

    def statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        prepared = [Text(text, self.english) for text in references]
        texts = (Text(text, self.english) for text in hypotheses)
        return [[1, *map(max, zip(*(f_scores(text, other) for other in prepared), strict=True))] for text in texts]

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        scores = {kind: total / totals[0] for kind, total in zip(ROUGE_KINDS, totals[1:], strict=True)}
        return {**scores, self.name: (scores["rouge1"] + scores["rouge2"] + scores["rougeLsum"]) / 3}

    def signature(self, references: int) -> str:
        words = "tok:ascii|stem:porter" if self.english else "tok:unicode|stem:no"
        return f"nrefs:{references}|measure:f1|{words}|split:newline-or-punctuation"
