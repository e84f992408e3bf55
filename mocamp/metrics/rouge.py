"""ROUGE F1. On English it equals rouge-score with stemming; elsewhere it keeps the letters which that drops."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain, pairwise

import regex

from mocamp.errors import InputError
from mocamp.metrics.base import ROUGE_KINDS, PerSourceMetric, Rows
from mocamp.metrics.language import HAN, KANA, SOUTHEAST_ASIAN
from mocamp.metrics.lcs import SubsequenceMatcher

# The time and memory for a common subsequence grow with the product of the two texts' lengths.
MAX_WORDS = 50_000

_ASCII_WORD = re.compile("[a-z0-9]+")
_UNSPACED = f"[{HAN}{KANA}{SOUTHEAST_ASIAN}]"
_ANY_WORD = regex.compile(rf"{_UNSPACED}|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+", regex.V1)
_SENTENCE_END = re.compile(r"""(?:[.!?।؟]["'”’)\]]*\s+|[。！？][”」』]*)""")
_ABBREVIATION = re.compile(r"(?:\b(?:mrs?|ms|dr|prof|st|jr|sr|vs|gen|gov|sen|rep|lt|sgt)|(?<![\w'’])[a-z])\.\s+$", re.I)


@cache
def _stemmer() -> Callable[[str], str]:
    """Make a function that stems an English word as rouge-score does, and remembers its answers."""
    from nltk.stem.porter import PorterStemmer  # nltk takes over a second to import, and only English needs it

    porter = PorterStemmer()

    @lru_cache(maxsize=2**17)
    def stem(word: str) -> str:
        return porter.stem(word) if len(word) > 3 else word

    return stem


def split_sentences(text: str) -> list[str]:
    """Split at newlines if there are any, and otherwise at closing punctuation that ends no title or initial."""
    if "\n" in text:
        return text.split("\n")
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    ends = [end for end in ends if not _ABBREVIATION.search(text, max(end - 8, 0), end)]
    return [text[start:end] for start, end in pairwise([0, *ends, len(text)])]


def split_words(text: str, english: bool) -> list[list[str]]:
    """Split a text into sentences of lower-case words, which are stemmed if they are English."""
    word = _ASCII_WORD if english else _ANY_WORD
    sentences = [word.findall(sentence.lower()) for sentence in split_sentences(text)]
    count = sum(map(len, sentences))
    if count > MAX_WORDS:
        raise InputError(
            f"ROUGE takes texts of up to {MAX_WORDS:,} words, and the one that begins {text[:30]!r} has {count:,}; "
            "give each summary a line of its own, or score with chrf"
        )
    if english:
        stem = _stemmer()
        return [list(map(stem, sentence)) for sentence in sentences]
    return sentences


class Text:
    """A text as words, in the forms that the four scores compare."""

    def __init__(self, text: str, english: bool) -> None:
        self.sentences = split_words(text, english)
        self.words = list(chain.from_iterable(self.sentences))
        self.unigrams = Counter(self.words)
        self.bigrams = Counter(pairwise(self.words))

    @cached_property
    def as_a_whole(self) -> SubsequenceMatcher:
        return SubsequenceMatcher([self.words])

    @cached_property
    def by_sentence(self) -> SubsequenceMatcher:
        return SubsequenceMatcher(self.sentences)


def overlap(first: Counter, second: Counter) -> int:
    """Count the items that two multisets share."""
    return sum(min(first[key], second[key]) for key in first.keys() & second.keys())


def f1(hits: int, hypothesis_size: int, reference_size: int) -> float:
    """Give the harmonic mean of precision and recall, from 0 to 100."""
    return 200 * hits / max(hypothesis_size + reference_size, 1)


def f_scores(hypothesis: Text, reference: Text) -> list[float]:
    """Give the F1 for each of `ROUGE_KINDS`."""
    words = len(hypothesis.words), len(reference.words)
    bigrams = hypothesis.bigrams.total(), reference.bigrams.total()
    # Lsum pools the matches of every pair of sentences, but credits no word more often than the hypothesis has it.
    pooled_matches = Counter(reference.by_sentence.matched_words(hypothesis.sentences))
    return [
        f1(overlap(hypothesis.unigrams, reference.unigrams), *words),
        f1(overlap(hypothesis.bigrams, reference.bigrams), *bigrams),
        f1(reference.as_a_whole.length(hypothesis.words), *words),
        f1(overlap(pooled_matches, hypothesis.unigrams), *words),
    ]


class Rouge(PerSourceMetric):
    """`rouge` is the mean of ROUGE-1, -2 and -Lsum. Each kind takes its best reference."""

    name = "rouge"

    def __init__(self, language: str) -> None:
        self.english = language == "en"

    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> Rows:
        """Give [1, the F1 of each kind] for each hypothesis."""
        prepared = [Text(text, self.english) for text in references]
        rows = []
        for text in hypotheses:
            hypothesis = Text(text, self.english)
            by_reference = [f_scores(hypothesis, reference) for reference in prepared]
            best_of_each_kind = [max(scores) for scores in zip(*by_reference, strict=True)]
            rows.append([1, *best_of_each_kind])
        return rows

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        count, *sums = totals
        scores = {kind: total / count for kind, total in zip(ROUGE_KINDS, sums, strict=True)}
        return {**scores, self.name: (scores["rouge1"] + scores["rouge2"] + scores["rougeLsum"]) / 3}

    def _settings(self, references: int) -> str:
        words = "tok:ascii|stem:porter" if self.english else "tok:unicode|stem:no"
        return f"nrefs:{references}|measure:f1|{words}|split:newline-or-punctuation"
