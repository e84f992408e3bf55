"""A user's own metric: a function from a hypothesis and a reference to a number, higher for better.

If it also requires an argument `source`, it is given the source. If it has the attribute `batched = True`, it is given
equally long lists (and `sources`, if it requires them), and returns a score for each hypothesis.
"""

import inspect
from collections.abc import Callable, Sequence
from math import isfinite
from pkgutil import resolve_name
from typing import Any

from mocamp.errors import InputError, first_line
from mocamp.metrics.base import BatchMetric, Triple


class Custom(BatchMetric):
    """The mean of the function that `module:function` names."""

    name = "metric"

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.function = resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import the metric {path}: {first_line(error)}; is it on PYTHONPATH?") from None
        if not callable(self.function):
            raise InputError(f"the metric {path} is not a function; name one as module:function")
        self.is_batched = getattr(self.function, "batched", False) is True
        self.source_keyword = "sources" if self.is_batched else "source"
        self.reads_source = self.source_keyword in further_required_arguments(self.function)

    def _scores(self, triples: Sequence[Triple]) -> list[float]:
        values = self._call_with_lists(triples) if self.is_batched else [self._call(*triple) for triple in triples]
        return [self._checked(value, triple.hypothesis) for value, triple in zip(values, triples, strict=True)]

    def _call(self, hypothesis: Any, reference: Any, source: Any) -> Any:
        keywords = {self.source_keyword: source} if self.reads_source else {}
        return self.function(hypothesis, reference, **keywords)

    def _call_with_lists(self, triples: Sequence[Triple]) -> list[Any]:
        hypotheses, references, sources = map(list, zip(*triples, strict=True))
        returned = self._call(hypotheses, references, sources)
        try:
            values = list(returned)
        except TypeError:
            raise InputError(f"the metric {self.path} is batched, so it must return a list of scores") from None
        if len(values) != len(triples):
            raise InputError(
                f"the metric {self.path} gave {len(values)} scores for {len(triples)} hypotheses; return one for each"
            )
        return values

    def _checked(self, value: Any, hypothesis: str) -> float:
        try:
            if isfinite(score := float(value)):
                return score
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"the metric {self.path} gave {value!s:.60} for {hypothesis[:60]!r}; scores must be finite numbers"
        )

    def _settings(self, references: int) -> str:
        return f"nrefs:{references}|function:{self.path}"


def further_required_arguments(function: Callable[..., Any]) -> list[str]:
    """Name the arguments after a function's first two that have no default."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some compiled functions do not say
        return []
    return [parameter.name for parameter in parameters[2:] if parameter.default is parameter.empty]
