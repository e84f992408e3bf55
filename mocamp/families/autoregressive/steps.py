"""A search's steps in PyTorch, for any device and any ensemble."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mocamp.families.autoregressive.constraints import Options
from mocamp.nn.attention import Cache
from mocamp.nn.grid import Grid
from mocamp.nn.output import chunk_rows, mixed_log_probs, top_k
from mocamp.nn.transformer import Transformer
from mocamp.symbols import EOS


class TorchStepper:
    """See `search.Stepper`. When `sampling`, the words come in the order of a draw without replacement."""

    def __init__(self, networks: Sequence[Transformer], source: Tensor, *, sampling: bool) -> None:
        self.device, self.sampling = source.device, sampling
        self.decoders = [network.decoder for network in networks]
        self.memories = [network.encode(source) for network in networks]
        self.caches = [[Cache() for _ in decoder.layers] for decoder in self.decoders]

    def step(self, last_words: np.ndarray, origins: np.ndarray, count: int) -> Options:
        sources, beams, steps = origins.shape
        self.beams = beams
        is_ancestor = (origins[..., None] == np.arange(beams, dtype=origins.dtype)).reshape(sources, 1, beams, -1)
        grid = Grid(sources, beams, mask=self._on_device(is_ancestor) if beams > 1 else None)
        last, position = self._on_device(last_words.ravel()), torch.full((1,), steps - 1, device=self.device)
        size = chunk_rows(self.decoders[0].config.vocabulary, self.device)
        states = [
            decoder(decoder.embed_tokens(last), position, grid, source=memory, caches=caches).split(size)
            for decoder, memory, caches in zip(self.decoders, self.memories, self.caches, strict=True)
        ]
        chunks = [self._likeliest(chunk, count) for chunk in zip(*states, strict=True)]
        return Options(*(torch.cat(parts).cpu().numpy() for parts in zip(*chunks, strict=True)))

    def _likeliest(self, states: Sequence[Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Find the fields of `Options` for some rows, from each decoder's states (M, D)."""
        logits = [decoder.output_projection(rows) for decoder, rows in zip(self.decoders, states, strict=True)]
        log_probs = mixed_log_probs(logits)
        keys = log_probs - torch.empty_like(log_probs).exponential_().log_() if self.sampling else log_probs  # Gumbel
        words = top_k(keys, min(count, keys.size(1)))[1]
        return words, log_probs.gather(1, words), log_probs[:, EOS].clone()

    def keep(self, sources: np.ndarray, places: np.ndarray) -> None:
        kept, kept_places = self._on_device(sources), self._on_device(places)
        self.memories = [[layer.select(kept) for layer in memory] for memory in self.memories]
        for caches in self.caches:
            for cache in caches:
                cache.keep(kept, kept_places, self.beams)

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
