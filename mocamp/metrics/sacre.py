"""BLEU and chrF, computed by sacreBLEU. Its segment-level methods let one reference serve many hypotheses."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF

from mocamp.errors import InputError, first_line
from mocamp.metrics.base import MetricOptions, PerSourceMetric, Rows
from mocamp.metrics.language import UNSPACED
from mocamp.metrics.moses import MOSES_TOKENIZERS, MosesWords

MECAB_TOKENIZERS = {"ja": "ja-mecab", "ko": "ko-mecab"}


class SacreMetric(PerSourceMetric):
    """A metric whose rows are sacreBLEU's n-gram counts."""

    scorer: BLEU | CHRF

    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> Rows:
        clean = self.scorer._preprocess_segment
        prepared = self.scorer._extract_reference_info([clean(text) for text in references])
        return [list(self.scorer._compute_segment_statistics(clean(text), prepared)) for text in hypotheses]

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        return {self.name: self.scorer._compute_score_from_stats([round(total) for total in totals]).score}

    def _settings(self, references: int) -> str:
        self.scorer.num_refs = references
        return str(self.scorer.get_signature())


def is_installed(mecab_tokenizer: str) -> bool:
    """Say whether sacreBLEU finds the packages behind one of `MECAB_TOKENIZERS`."""
    try:
        BLEU(tokenize=mecab_tokenizer)
    except RuntimeError:
        return False
    return True


def default_tokenizer(language: str) -> str:
    """Name the sacreBLEU tokenizer that suits a language best, among those that are installed."""
    if language in MECAB_TOKENIZERS and is_installed(MECAB_TOKENIZERS[language]):
        return MECAB_TOKENIZERS[language]
    if language == "zh":
        return "zh"
    return "char" if language in UNSPACED else "13a"


def bleu_scorer(tokenize: str, language_tag: str | None) -> BLEU:
    """Make sacreBLEU's scorer, with one of its own tokenizers or with one of Moses's."""
    if tokenize in MOSES_TOKENIZERS:
        scorer, words = BLEU(tokenize="none"), MosesWords(tokenize, language_tag)
        scorer.tokenizer, scorer.tokenizer_signature = words, words.signature
        return scorer
    if tokenize not in BLEU.TOKENIZERS:
        names = ", ".join([*BLEU.TOKENIZERS, *MOSES_TOKENIZERS])
        raise InputError(f"BLEU has no tokenizer {tokenize}; choose one of {names}")
    if tokenize in MECAB_TOKENIZERS.values() and not is_installed(tokenize):
        raise InputError(f'the tokenizer {tokenize} needs MeCab: run pip install ".[mecab]" in the mocamp checkout')
    try:
        return BLEU(tokenize=tokenize)
    except (RuntimeError, ImportError, OSError) as error:  # some download a SentencePiece model
        raise InputError(f"sacreBLEU cannot use the tokenizer {tokenize}: {first_line(error)}") from None


class Bleu(SacreMetric):
    name = "bleu"

    def __init__(self, language: str, options: MetricOptions) -> None:
        tokenize = options.tokenize or default_tokenizer(language)
        self.scorer = bleu_scorer(tokenize, options.language)
        self.sentence_scorer = BLEU(tokenize="none", effective_order=True)
        self.optional_tool = tokenize if tokenize in MECAB_TOKENIZERS.values() else None

    def _sentence_score(self, row: Sequence[float]) -> float:
        """Score as `sacrebleu.sentence_bleu` does, which leaves out the n-gram orders that a short sentence lacks."""
        return self.sentence_scorer._compute_score_from_stats([int(count) for count in row]).score


class Chrf(SacreMetric):
    name = "chrf"

    def __init__(self) -> None:
        self.scorer = CHRF()
