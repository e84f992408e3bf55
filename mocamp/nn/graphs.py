"""CUDA graphs. On a small batch a GPU waits for Python, and a graph launches a whole function's kernels at once."""

import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

MAX_GRAPHS, MAX_BYTES = 512, 2**29  # past either, all are dropped and recorded again as they are needed


def rounded_up(count: int, step: int) -> int:
    """Round up to one of a few sizes, so that a graph is used again: a multiple of `step`, at most a quarter more."""
    step = max(step, 2 ** count.bit_length() // 8)
    return -(-count // step) * step


class Graphs:
    """`graphs(function, *arguments)` is `function(*arguments)`, replayed once it has met those shapes twice.

    The function must not wait for the device, and must return every argument that it changes.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.lock = device, threading.Lock()
        self.stream = torch.cuda.Stream(device)
        self._forget()

    def _forget(self) -> None:
        self.recorded: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], Any] | None] = {}
        self.inputs: dict[Any, Tensor] = {}  # graphs share these, and their working memory
        self.pool, self.bytes = torch.cuda.graph_pool_handle(), 0

    def __call__[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        leaves, structure = tree_flatten(arguments)
        # A thread's first product sets up cuBLAS, which no graph can record.
        key = (threading.current_thread(), function, *map(_signature, leaves))
        with self.lock, torch.cuda.device(self.device):
            if len(self.recorded) > MAX_GRAPHS or self.bytes > MAX_BYTES:
                torch.cuda.synchronize()
                self._forget()
            if key not in self.recorded:
                self.recorded[key] = None
                return function(*arguments)
            with torch.inference_mode():
                entry = self.recorded[key] = self.recorded[key] or self._record(function, leaves, structure)
                graph, inputs, outputs = entry
                torch._foreach_copy_(inputs, [leaf for leaf in leaves if isinstance(leaf, Tensor)])
                graph.replay()
            return tree_map_only(Tensor, Tensor.clone, outputs)

    def _record(
        self, function: Callable[..., Any], leaves: list[Any], structure: Any
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        fixed = [self._input(place, leaf) if isinstance(leaf, Tensor) else leaf for place, leaf in enumerate(leaves)]
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        # Not torch.cuda.graph, which empties the allocator's cache each time.
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            gc.disable()  # freeing another graph would spoil the recording
            try:
                outputs = function(*tree_unflatten(fixed, structure))
            finally:
                graph.capture_end()
                if collecting:
                    gc.enable()
        self.bytes += sum(leaf.nbytes for leaf in tree_flatten(outputs)[0] if isinstance(leaf, Tensor))
        return graph, [leaf for leaf in fixed if isinstance(leaf, Tensor)], outputs

    def _input(self, place: int, like: Tensor) -> Tensor:
        key = (place, _signature(like))
        if key not in self.inputs:
            self.inputs[key] = torch.empty_like(like)
            self.bytes += like.nbytes
        return self.inputs[key]


def call[Result](graphs: Graphs | None, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function through the graphs, or directly if there are none."""
    return function(*arguments) if graphs is None else graphs(function, *arguments)


def _signature(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return weakref.ref(leaf) if isinstance(leaf, nn.Module) else leaf  # the network owns its graphs
