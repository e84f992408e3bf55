"""Run graphs in ONNX Runtime. This module needs no torch, so an exported model runs it too."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np


def open_session(graph: bytes, threads: int, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """Load a graph, with its `weights` if they were kept apart from it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it is planned again for each new length
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if weights:
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def side_by_side[Item, Result](work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Deal items out to threads, and give the results in order. A graph runs without Python's lock."""
    if threads == 1:
        return list(map(work, items))
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items)))[::-1]

    def take_turns() -> None:
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = work(items[index])
        finally:
            waiting.clear()  # after an error or an interruption, the others stop too

    with ThreadPoolExecutor(threads) as pool:
        helpers = [pool.submit(take_turns) for _ in range(threads - 1)]
        take_turns()
        for helper in helpers:
            helper.result()
    return results
