"""A search's steps in ONNX Runtime, for one network on a CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mocamp.families.autoregressive.constraints import Options
from mocamp.families.hypothesis import Row

FIRST_CAPACITY = 32  # steps that the caches have room for; they double when they are full


def memory_names(layers: int) -> list[str]:
    """Name the step's inputs that hold the sources' keys and values."""
    return [f"source_{part}_{layer}" for layer in range(layers) for part in ("keys", "values")]


def cache_names(layers: int) -> list[str]:
    """Name the step's inputs that hold the beams' keys and values."""
    return [f"{part}_{layer}" for layer in range(layers) for part in ("keys", "values")]


@dataclass(frozen=True)
class CompiledDecoder:
    """The sessions of `graph.compile_decoder`. The token vectors stay outside them, so that they are not copied."""

    read: Any
    step: Any
    source_vectors: np.ndarray  # (V, D)
    target_vectors: np.ndarray
    heads: int
    threads: int  # that share each product

    def memorize(self, rows: Sequence[Row]) -> np.ndarray:
        """Encode sources into each layer's keys and values, padded on the right. -> (2 * layers, B, H, S, D / H)."""
        memory = None
        for index, row in enumerate(rows):
            (own,) = self.read.run(None, {"vectors": self.source_vectors[row]})
            own = own.reshape(len(own), len(row), self.heads, -1).transpose(0, 2, 1, 3)
            if memory is None:
                memory = np.zeros((len(own), len(rows), self.heads, max(map(len, rows)), own.shape[3]), np.float32)
            memory[:, index, :, : len(row)] = own
        assert memory is not None
        return memory


class CompiledStepper:
    """See `search.Stepper`. The graph reads and writes these arrays in place, so a step passes it nothing."""

    def __init__(self, decoder: CompiledDecoder, rows: Sequence[Row], beams: int) -> None:
        self.decoder, self.beams, self.steps_taken = decoder, beams, 0
        self.binding = decoder.step.io_binding()
        self.memory, self.lengths = decoder.memorize(rows), np.array([len(row) for row in rows], np.int32)
        tables, _, heads, _, size = self.memory.shape
        self.caches = np.empty((tables, len(rows) * beams, heads, 0, size), np.float32)
        self._lay_out(slice(None), FIRST_CAPACITY)

    def step(self, last_words: np.ndarray, origins: np.ndarray, count: int) -> Options:
        if self.steps_taken == self.caches.shape[3]:
            self._lay_out(slice(None), 2 * self.steps_taken)
        count = min(count, len(self.decoder.target_vectors))
        if count != self.inputs["count"][0]:
            self._bind_options(count)
        self.inputs["vectors"][:] = self.decoder.target_vectors.take(last_words.ravel(), 0)
        self.inputs["step"][0] = self.steps_taken
        self.steps_taken += 1
        self.inputs["origins"][:, :, : self.steps_taken] = origins
        self.decoder.step.run_with_iobinding(self.binding)
        return self.options

    def keep(self, sources: np.ndarray, places: np.ndarray) -> None:
        if len(sources) < len(self.lengths):
            self.memory, self.lengths = self.memory.take(sources, 1), self.lengths[sources]
        kept_rows, self.beams = (sources[:, None] * self.beams + places).ravel(), places.shape[1]
        self._lay_out(kept_rows, self.caches.shape[3])

    def _lay_out(self, kept_rows: np.ndarray | slice, capacity: int) -> None:
        """Move these beams to caches with room for `capacity` steps, and show the graph where everything lies."""
        old, sources = self.caches, len(self.lengths)
        tables, _, heads, _, size = old.shape
        self.caches = np.empty((tables, sources * self.beams, heads, capacity, size), np.float32)
        for new_table, old_table in zip(self.caches, old, strict=True) if self.steps_taken else ():
            new_table[:, :, : self.steps_taken] = old_table[kept_rows, :, : self.steps_taken]
        caches = dict(zip(cache_names(tables // 2), self.caches, strict=True))
        self.inputs = {
            "vectors": np.empty((sources * self.beams, self.decoder.target_vectors.shape[1]), np.float32),
            "step": np.zeros(1, np.int32),
            "beams": np.array([self.beams], np.int32),
            "origins": np.zeros((sources, self.beams, capacity), np.int32),
            "lengths": self.lengths,
            "count": np.zeros(1, np.int64),
            **dict(zip(memory_names(tables // 2), self.memory, strict=True)),
            **caches,
        }
        for name, array in self.inputs.items():
            _bind(self.binding.bind_input, name, array)
        for name, array in caches.items():
            _bind(self.binding.bind_output, f"new_{name}", array)

    def _bind_options(self, count: int) -> None:
        rows, self.inputs["count"][0] = len(self.inputs["vectors"]), count
        self.options = Options(
            np.empty((rows, count), np.int64), np.empty((rows, count), np.float32), np.empty(rows, np.float32)
        )
        for name, array in self.options._asdict().items():
            _bind(self.binding.bind_output, name, array)


def _bind(bind: Any, name: str, array: np.ndarray) -> None:
    """Give the graph an array's address. The array must be contiguous, and be kept for as long as it is bound."""
    bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
