"""A user's own metric: a function from a hypothesis and a reference to a number, higher for better."""

from collections.abc import Sequence
from math import isfinite
from pkgutil import resolve_name

from mocamp.errors import InputError, first_line
from mocamp.metrics.base import Metric


class Custom(Metric):
    """The mean of the function that `module:function` names."""

    name = "metric"

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.function = resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import the metric {path}: {first_line(error)}; is it on PYTHONPATH?") from None

    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        """Give [1, the score against the best reference] for each hypothesis."""
        return [[1, max(self._score(text, reference) for reference in references)] for text in hypotheses]

    def _score(self, hypothesis: str, reference: str) -> float:
        score = float(self.function(hypothesis, reference))
        if not isfinite(score):
            raise InputError(f"the metric {self.path} gave {score} for {hypothesis[:60]!r}; scores must be finite")
        return score

    def _settings(self, references: int) -> str:
        return f"nrefs:{references}|function:{self.path}"
