"""What every metric offers."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")

Rows = list[list[float]]  # a row of statistics for each hypothesis


@dataclass(frozen=True, kw_only=True)
class MetricOptions:
    language: str | None = None  # a tag such as en, zh-CN or eng_Latn
    tokenize: str | None = None  # the name of BLEU's tokenizer
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    comet_model: str | None = None
    device: str | None = None


class Comparison(NamedTuple):
    """One source's hypotheses, and the texts that they are judged by."""

    hypotheses: Sequence[str]
    references: Sequence[str]
    source: str = ""  # it may be left out for a metric that does not read it


class Triple(NamedTuple):
    """One hypothesis, with one of its references and its source."""

    hypothesis: str
    reference: str
    source: str


class Metric(ABC):
    """Scores come from statistics that add up over sentences, batches and workers. Higher is better.

    A metric subclasses `PerSourceMetric` or `BatchMetric`, and supplies `summary` unless its score is a mean over
    sentences.
    """

    name: str
    optional_tool: str | None = None  # one that shapes the scores, and that another installation may lack
    _changed_a_text = False

    def statistics(self, batch: Sequence[Comparison]) -> list[Rows]:
        """Give, for each source of a batch, a row of numbers for each of its hypotheses."""
        composed = [
            Comparison(self._composed(hypotheses), self._composed(references), *self._composed([source]))
            for hypotheses, references, source in batch
        ]
        return self._batch_statistics(composed)

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        """Turn summed statistics into scores, one of which has the metric's name.

        By default a row is [1, the sentence's score], and the result is the mean.
        """
        sentences, total = totals
        return {self.name: total / sentences}

    def judge(self, batch: Sequence[Comparison]) -> list[list[float]]:
        """Score each hypothesis of each source by itself, for ranking."""
        return [[self._sentence_score(row) for row in rows] for rows in self.statistics(batch)]

    def signature(self, references: int) -> str:
        """List every setting behind the scores so far, given the number of references for each source.

        It ends in `norm:nfc` if composing changed a text, because the stock tools may then give another score.
        """
        settings = self._settings(references)
        return f"{settings}|norm:nfc" if self._changed_a_text else settings

    def _composed(self, texts: Sequence[str]) -> list[str]:
        """Compose texts (NFC). Unicode can spell "ä" as one character or as two, and both must score alike."""
        composed = [unicodedata.normalize("NFC", text) for text in texts]
        if composed != list(texts):
            self._changed_a_text = True
        return composed

    def _sentence_score(self, row: Sequence[float]) -> float:
        return self.summary(row)[self.name]

    @abstractmethod
    def _batch_statistics(self, batch: Sequence[Comparison]) -> list[Rows]:
        """Compute `statistics` on composed texts."""

    @abstractmethod
    def _settings(self, references: int) -> str:
        """List the metric's own settings, as `key:value|key:value`."""


class PerSourceMetric(Metric):
    """A metric that prepares one source's references, and then compares each of its hypotheses with them."""

    def _batch_statistics(self, batch: Sequence[Comparison]) -> list[Rows]:
        return [self._statistics(one.hypotheses, one.references) if one.hypotheses else [] for one in batch]

    @abstractmethod
    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> Rows:
        """Give a row for each of one source's hypotheses."""


class BatchMetric(Metric):
    """A metric that scores all of a batch's texts in one call. A hypothesis takes its best reference."""

    def _batch_statistics(self, batch: Sequence[Comparison]) -> list[Rows]:
        triples = [
            Triple(hypothesis, reference, one.source)
            for one in batch
            for hypothesis in one.hypotheses
            for reference in one.references
        ]
        scores = iter(self._scores(triples) if triples else [])
        return [[[1, max(islice(scores, len(one.references)))] for _ in one.hypotheses] for one in batch]

    @abstractmethod
    def _scores(self, triples: Sequence[Triple]) -> list[float]:
        """Give a score for each triple, in their order."""
