"""Run a compiled alignment model in ONNX Runtime. This module needs no torch, so an exported model runs it too."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mocamp.families.aligned.alignments import HIDDEN, Guesses, decode, hypotheses
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.sessions import open_session, side_by_side

SHARED_FROM_BYTES = 2**24  # in a smaller graph, a product is over before a second thread has woken


class CompiledModel:
    """A graph that takes one source at a time, so that no source's rounding depends on another's."""

    def __init__(self, graph: bytes, slots_a_token: int) -> None:
        self.graph, self.slots_a_token = graph, slots_a_token
        self._sessions: dict[int, Any] = {}

    def guess(self, sources: Sequence[Row], shown: Sequence[Row] | None, *, threads: int) -> list[Guesses]:
        """Give each source's guesses. Many sources are dealt out to the threads, and a few share them."""
        if shown is None:
            shown = [[HIDDEN] * (self.slots_a_token * len(source)) for source in sources]
        feeds = [
            {"source": np.array(source, dtype=np.int64), "shown": np.array(known, dtype=np.int64)}
            for source, known in zip(sources, shown, strict=True)
        ]
        if threads > 1 and len(feeds) >= 2 * threads:
            outputs = side_by_side(partial(self._session(1).run, None), feeds, threads)
        else:
            session = self._session(threads if len(self.graph) >= SHARED_FROM_BYTES else 1)
            outputs = [session.run(None, feed) for feed in feeds]
        return [Guesses(*words.T.tolist(), *log_probs.T.tolist()) for words, log_probs in outputs]

    def _session(self, threads: int) -> Any:
        if threads not in self._sessions:
            self._sessions[threads] = open_session(self.graph, threads)
        return self._sessions[threads]


def open_search(
    graph: bytes, settings: Mapping[str, Any], threads: int
) -> Callable[[list[Row]], list[list[Hypothesis]]]:
    """Make the search of an exported model, from what `AlignedFamily.export_onnx` gave."""
    guess = partial(CompiledModel(graph, settings["slots"]).guess, threads=threads)

    def search(rows: list[Row]) -> list[list[Hypothesis]]:
        results = decode(guess, rows, passes=settings["passes"], blank_penalty=settings["blank_penalty"])
        return [hypotheses(result) for result in results]

    return search
