"""Compile an autoregressive model to two ONNX graphs: one reads a source, and one takes a step of the search."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mocamp.families.autoregressive.runtime import CompiledDecoder, cache_names, memory_names
from mocamp.families.hypothesis import Row
from mocamp.nn.attention import Memory
from mocamp.nn.config import TransformerConfig
from mocamp.nn.grid import Grid
from mocamp.nn.onnx import (
    ONE_TEXT,
    GraphCache,
    export_graph,
    for_onnx,
    for_onnx_in_int8,
    graph_weights,
)
from mocamp.nn.onnx_products import FloatProjection
from mocamp.nn.sessions import open_session
from mocamp.nn.transformer import Transformer
from mocamp.nn.tuned import forget_packed_weights
from mocamp.symbols import EOS

# An exact search is compiled once it has read this many tokens, by when it would have saved the second that this takes.
WORK_BEFORE_COMPILING, WORK_OF_A_CALL = 8192, 256
SHARED_FROM_WIDTH = 256  # in a narrower model, a product is over before a second thread has woken

# The graphs hold no weights, so validation and MoCa's shadow use the same ones after each update.
_traced: dict[tuple[TransformerConfig, bool], tuple[bytes, bytes]] = {}
_compiling = threading.Lock()  # the tracer has global state


class Compiler:
    """Gives a network in ONNX Runtime: at once in fast mode, and otherwise when that will repay its cost."""

    def __init__(self, network: Transformer, twin: Transformer, *, fast: bool) -> None:
        """`twin` is the network's decoding copy, which owns this compiler and searches until it has compiled."""
        self._twin: Any = weakref.proxy(twin)
        self.network, self.fast, self.work = network, fast, 0
        self._by_threads: dict[int, CompiledDecoder] = {}

    def __call__(self, rows: Sequence[Row]) -> CompiledDecoder | None:
        """Give the decoder that should search these sources, or None if PyTorch should."""
        self.work += WORK_OF_A_CALL + sum(map(len, rows))
        if not self.fast and self.work < WORK_BEFORE_COMPILING:
            return None
        threads = torch.get_num_threads() if self.network.config.decoder.width >= SHARED_FROM_WIDTH else 1
        with _compiling:
            if threads not in self._by_threads:
                forget_packed_weights(self._twin)
                self._by_threads[threads] = compile_decoder(self.network, low_precision=self.fast, threads=threads)
            return self._by_threads[threads]


class Read(nn.Module):
    def __init__(self, network: Transformer) -> None:
        super().__init__()
        self.network = network

    def forward(self, vectors: Tensor) -> Tensor:
        """Encode a source's token vectors (S, D) into each decoder layer's keys and values (2 * layers, S, D)."""
        states = self.network.encoder(vectors, torch.arange(vectors.size(0)), ONE_TEXT)
        memories = self.network.decoder.memorize(states, ONE_TEXT)
        return torch.stack([part for memory in memories for part in (memory.keys, memory.values)])


class Step(nn.Module):
    def __init__(self, network: Transformer) -> None:
        super().__init__()
        self.decoder = network.decoder

    def forward(
        self,
        vectors: Tensor,
        step: Tensor,
        beams: Tensor,
        origins: Tensor,
        lengths: Tensor,
        count: Tensor,
        *tables: Tensor,
    ) -> tuple[Tensor, ...]:
        """Give the fields of `Options` for the vectors (M, D) of the beams' last words, and then the caches.

        The `tables` are each layer's source keys and values, and then each layer's cached ones.
        """
        pairs = list(zip(tables[::2], tables[1::2], strict=True))
        source = [Memory(*pair, lengths) for pair in pairs[: len(pairs) // 2]]
        caches: list = [GraphCache(*pair, step, beams, origins) for pair in pairs[len(pairs) // 2 :]]
        states = self.decoder(vectors, step.long(), Grid(origins.size(0), 1), source=source, caches=caches)
        log_probs = self.decoder.output_projection(states).log_softmax(1)
        best, words = log_probs.topk(count[0])
        return words, best, log_probs[:, EOS], *(part for cache in caches for part in (cache.keys, cache.values))


def compile_decoder(network: Transformer, *, low_precision: bool, threads: int) -> CompiledDecoder:
    """Load a network that is on a CPU into ONNX Runtime. With `low_precision`, its larger products are in int8."""
    config, twin = network.config, for_onnx_in_int8(network) if low_precision else for_onnx(network, FloatProjection)
    modules = Read(twin), Step(twin)
    if (config, low_precision) not in _traced:
        _traced[config, low_precision] = _trace_read(modules[0], config), _trace_step(modules[1], config)
    read, step = (
        open_session(graph, threads, graph_weights(graph, module))
        for graph, module in zip(_traced[config, low_precision], modules, strict=True)
    )
    source, target = (stack.embed_tokens.weight.detach().numpy() for stack in (network.encoder, network.decoder))
    return CompiledDecoder(read, step, source, target, heads=config.decoder.heads, threads=threads)


def _trace_read(read: Read, config: TransformerConfig) -> bytes:
    return export_graph(read, {"vectors": torch.ones(3, config.encoder.width)}, outputs=["memory"], with_weights=False)


def _trace_step(step: Step, config: TransformerConfig) -> bytes:
    decoder, sources, beams, positions = config.decoder, 2, 3, 5
    table = torch.ones(1, decoder.heads, positions, decoder.attention_width // decoder.heads)
    inputs = {
        "vectors": torch.ones(sources * beams, decoder.width),
        "step": torch.tensor([1], dtype=torch.int32),
        "beams": torch.tensor([beams], dtype=torch.int32),
        "origins": torch.zeros(sources, beams, positions, dtype=torch.int32),
        "lengths": torch.full((sources,), positions, dtype=torch.int32),
        "count": torch.tensor([2]),
        **dict.fromkeys(memory_names(decoder.layers), table.repeat(sources, 1, 1, 1)),
        **dict.fromkeys(cache_names(decoder.layers), table.repeat(sources * beams, 1, 1, 1)),
    }
    outputs = ["words", "log_probs", "end_log_probs", *(f"new_{name}" for name in cache_names(decoder.layers))]
    return export_graph(step, inputs, outputs=outputs, with_weights=False)
