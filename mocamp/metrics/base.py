"""What every metric offers."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")


@dataclass(frozen=True, kw_only=True)
class MetricOptions:
    language: str | None = None  # a tag such as en, zh-CN or eng_Latn
    tokenize: str | None = None  # sacreBLEU's name for a tokenizer
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    device: str | None = None


class Metric(ABC):
    """Scores come from statistics that add up over sentences, batches and workers. Higher is better.

    A metric supplies `_statistics` and `_settings`, and also `summary` unless its score is a mean over sentences.
    """

    name: str
    _changed_a_text = False

    def statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        """Compare each hypothesis for one source with that source's references, and give a row of numbers for each.

        Unicode can spell "ä" as one character or as two. Texts are composed (NFC) first, so that both score alike.
        """
        texts = [*hypotheses, *references]
        composed = [unicodedata.normalize("NFC", text) for text in texts]
        if composed != texts:
            self._changed_a_text = True
        return self._statistics(composed[: len(hypotheses)], composed[len(hypotheses) :])

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        """Turn summed statistics into scores, one of which has the metric's name.

        By default a row is [1, the sentence's score], and the result is the mean.
        """
        sentences, total = totals
        return {self.name: total / sentences}

    def judge(self, hypotheses: Sequence[str], reference: str) -> list[float]:
        """Score each hypothesis by itself, for ranking."""
        return [self.summary(row)[self.name] for row in self.statistics(hypotheses, [reference])]

    def signature(self, references: int) -> str:
        """List every setting behind the scores so far, given the number of references for each source.

        It ends in `norm:nfc` if composing changed a text, because the stock tools may then give another score.
        """
        settings = self._settings(references)
        return f"{settings}|norm:nfc" if self._changed_a_text else settings

    @abstractmethod
    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        """Compute `statistics` on composed texts, preparing the references only once."""

    @abstractmethod
    def _settings(self, references: int) -> str:
        """List the metric's own settings, as `key:value|key:value`."""
