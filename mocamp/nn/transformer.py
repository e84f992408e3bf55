"""The encoder-decoder network. Its state dict is that of fairseq's `transformer` and `bart`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mocamp.nn.attention import Attention, Cache, Memory, Source
from mocamp.nn.config import StackConfig, TransformerConfig
from mocamp.nn.graphs import Graphs
from mocamp.nn.grid import Grid, lay_out
from mocamp.nn.layer import Layer
from mocamp.nn.positions import RelativeBias, position_vectors
from mocamp.nn.primitives import Embedding, Linear, dropout, norm
from mocamp.symbols import PAD

GRAPH_SOURCES, GRAPH_ROWS = 16, 4096  # a larger batch keeps a GPU busy without graphs


class Stack(nn.Module):
    """An encoder, or with `source_width` a decoder."""

    def __init__(self, config: StackConfig, source_width: int | None = None) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.scale = width**0.5 if config.scale_embedding else 1.0  # of the token vectors
        self.register_buffer("version", torch.tensor([3.0]))  # without it, stock fairseq drops the final norm
        self.embed_tokens = Embedding(config.vocabulary, width, PAD)
        self.embed_positions = position_vectors(config)
        self.relative_bias = None
        if config.relative_buckets:
            self.relative_bias = RelativeBias(config, tells_direction=source_width is None)
        self.layernorm_embedding = norm(config) if config.normalize_embedding else nn.Identity()
        self.layers = nn.ModuleList(Layer(config, source_width) for _ in range(config.layers))
        self.layer_norm = norm(config) if config.final_norm else nn.Identity()

    def forward(
        self,
        vectors: Tensor,
        positions: Tensor,
        grid: Grid,
        *,
        by_source: Grid | None = None,
        source: Sequence[Source] | None = None,
        caches: Sequence[Cache] | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """Turn token vectors (M, D) at positions (M,) into states (M, D), or into those of the `wanted` rows.

        `grid` groups the rows that see each other. `by_source` groups those that share a source, if that differs.
        """
        by_source = by_source or grid
        if self.embed_positions is None:
            x = vectors * self.scale
        else:
            x = torch.add(self.embed_positions(positions + self.config.first_position), vectors, alpha=self.scale)
        if self.relative_bias is not None:
            grid = self.relative_bias.added_to(grid, *_attending_positions(positions, grid, caches))
        x = dropout(self.layernorm_embedding(x), self.config.dropout, self.training)
        recompute = self.config.checkpoint_activations and torch.is_grad_enabled()
        for index, layer in enumerate(self.layers):
            context = (
                grid,
                by_source,
                source[index] if source else None,
                caches[index] if caches else None,
                wanted if index == self.config.layers - 1 else None,
            )
            x = checkpoint(layer, x, *context, use_reentrant=False) if recompute else layer(x, *context)
        x = dropout(self.layer_norm(x), self.config.dropout, self.training and self.config.output_dropout)
        return x if self.config.output_scale == 1 else x * self.config.output_scale


def _attending_positions(positions: Tensor, grid: Grid, caches: Sequence[Cache] | None) -> tuple[Tensor, Tensor]:
    """Find the positions of a grid's queries (G or 1, width) and of its keys (G or 1, keys)."""
    if caches:
        return positions[None], caches[0].positions(grid, positions)
    # With copies, each group is a whole text from its start.
    places = grid.pad(positions) if grid.copies is None else torch.arange(grid.width, device=positions.device)[None]
    return places, places


class Decoder(Stack):
    def __init__(self, config: StackConfig, source_width: int) -> None:
        super().__init__(config, source_width)
        self.output_projection = Linear(config.width, config.vocabulary, bias=config.output_bias)
        if config.output_bias:
            self.output_projection.bias.requires_grad_(False)

    def memorize(self, states: Tensor, grid: Grid) -> list[Memory]:
        """Compute each layer's source keys and values, for all candidates, passes and steps to share."""
        return [layer.encoder_attn.memorize(states, grid) for layer in self.layers]  # type: ignore[union-attr,operator]

    def fold(self, source: Sequence[Memory]) -> list[Source]:
        """Make memorized sources cheaper to read many times. It serves decoding only."""
        return [layer.encoder_attn.fold(one) for layer, one in zip(self.layers, source, strict=True)]  # type: ignore[union-attr,operator]


def as_parallel(decoder: StackConfig) -> StackConfig:
    """Suit an imported teacher's decoder to a parallel student, whose empty places only positions can tell apart."""
    positions = "sinusoidal" if decoder.positions == "none" else decoder.positions
    return replace(decoder, positions=positions, output_bias=False)


class Transformer(nn.Module):
    """An encoder and a decoder. The weights are undefined until `initialize` or `load_state_dict`."""

    graphs: Graphs | None = None  # set by `tuned.for_decoding`
    compiled: Callable[..., Any] | None = None  # gives the network in ONNX Runtime; a family may set it on such a copy
    is_parallel = False  # whether the decoder fills all of its places at once

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        if self.is_parallel:
            config = replace(config, decoder=as_parallel(config.decoder))
        self.config = config
        self.encoder = Stack(config.encoder)
        self.decoder = Decoder(config.decoder, config.encoder.width)
        if config.share_input_embeddings:
            self.decoder.embed_tokens = self.encoder.embed_tokens
        if config.share_output_embeddings:
            self.decoder.output_projection.weight = self.decoder.embed_tokens.weight

    @property
    def limits(self) -> tuple[int, int]:
        """The most tokens in a source and in a target, counting EOS."""
        return self.config.encoder.max_positions, self.config.decoder.max_positions

    @property
    def device(self) -> torch.device:
        return self.encoder.embed_tokens.weight.device

    def graphs_for(self, source: Tensor, rows_a_token: int) -> Graphs | None:
        """Give the CUDA graphs, if there are any and the padded sources (B, S) are few enough to gain from them."""
        small = len(source) <= GRAPH_SOURCES and source.numel() * rows_a_token <= GRAPH_ROWS
        return self.graphs if small and not torch.is_autocast_enabled() else None

    def weights_from_teacher(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Make a whole state dict from an autoregressive teacher's. What the teacher lacks stays as it was drawn."""
        taken = {key: value for key, value in weights.items() if key != "decoder.output_projection.bias"}
        return {**self.state_dict(), **taken}

    def encode(self, source: Tensor) -> list[Memory]:
        """Encode padded sources (B, S) into what each decoder layer attends to."""
        tokens, positions, grid = lay_out(source)
        states = self.encoder(self.encoder.embed_tokens(tokens), positions, grid)
        return self.decoder.memorize(states, grid)

    @torch.no_grad()
    def initialize(self, std: float | None = None) -> None:
        """Draw the weights from N(0, std) as BERT does, or without `std` at fairseq's width-aware scales."""
        modules = list(self.modules())
        for module in modules:
            if isinstance(module, Linear | Embedding):
                fan_in = module.weight.size(1)
                table = isinstance(module, Embedding) or module.bias is None
                module.weight.normal_(std=std or (fan_in if table else 3 * fan_in) ** -0.5)
            if isinstance(module, Linear) and module.bias is not None:
                module.bias.zero_()
        for module in modules:
            if isinstance(module, Embedding):
                module.weight[PAD] = 0
            elif isinstance(module, Attention) and std is None:
                nn.init.xavier_uniform_(module.out_proj.weight)
                for projection in (module.q_proj, module.k_proj, module.v_proj):
                    nn.init.xavier_uniform_(projection.weight, gain=0.5**0.5)
