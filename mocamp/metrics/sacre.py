"""BLEU and chrF, computed by sacreBLEU. Its segment-level methods let one reference serve many hypotheses."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF

from mocamp.errors import InputError, first_line
from mocamp.metrics.base import Metric
from mocamp.metrics.language import UNSPACED


class SacreMetric(Metric):
    """A metric whose rows are sacreBLEU's n-gram counts."""

    scorer: BLEU | CHRF

    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        clean = self.scorer._preprocess_segment
        prepared = self.scorer._extract_reference_info([clean(text) for text in references])
        return [list(self.scorer._compute_segment_statistics(clean(text), prepared)) for text in hypotheses]

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        return {self.name: self.scorer._compute_score_from_stats([round(total) for total in totals]).score}

    def _settings(self, references: int) -> str:
        self.scorer.num_refs = references
        return str(self.scorer.get_signature())


def default_tokenizer(language: str) -> str:
    """Name the sacreBLEU tokenizer that suits a language and needs no further package."""
    if language == "zh":
        return "zh"
    return "char" if language in UNSPACED else "13a"


class Bleu(SacreMetric):
    name = "bleu"

    def __init__(self, language: str, tokenize: str | None) -> None:
        tokenize = tokenize or default_tokenizer(language)
        try:
            self.scorer = BLEU(tokenize=tokenize)
        except (KeyError, RuntimeError, ImportError) as error:
            raise InputError(f"sacreBLEU cannot use the tokenizer {tokenize}: {first_line(error)}") from None
        self.sentence_scorer = BLEU(tokenize="none", effective_order=True)

    def judge(self, hypotheses: Sequence[str], reference: str) -> list[float]:
        """Score as `sacrebleu.sentence_bleu` does, which leaves out the n-gram orders that a short sentence lacks."""
        rows = self.statistics(hypotheses, [reference])
        return [self.sentence_scorer._compute_score_from_stats([int(count) for count in row]).score for row in rows]


class Chrf(SacreMetric):
    name = "chrf"

    def __init__(self) -> None:
        self.scorer = CHRF()
