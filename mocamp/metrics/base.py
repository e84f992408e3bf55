"""What every metric offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")


@dataclass(frozen=True, kw_only=True)
class MetricOptions:
    language: str | None = None
    tokenize: str | None = None  # sacreBLEU's name for a tokenizer
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    device: str | None = None


class Metric(ABC):
    """Scores come from statistics that add up over sentences, batches and workers. Higher is better."""

    name: str

    @abstractmethod
    def statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        """A row for each hypothesis of one source. That source's references are prepared once."""

    @abstractmethod
    def signature(self, references: int) -> str:
        """Every setting that the score depends on."""

    def summary(self, totals: Sequence[float]) -> dict[str, float]:
        """Scores from summed statistics; one of them has the metric's name. This default is a mean."""
        return {self.name: totals[1] / totals[0]}

    def judge(self, hypotheses: Sequence[str], reference: str) -> list[float]:
        """Sentence-level scores, for ranking."""
        return [self.summary(row)[self.name] for row in self.statistics(hypotheses, [reference])]
