"""One encoder or decoder layer."""

from torch import Tensor, nn

from mocamp.nn.attention import Cache, SelfAttention, Source, SourceAttention
from mocamp.nn.config import StackConfig
from mocamp.nn.grid import Grid
from mocamp.nn.primitives import ACTIVATIONS, Linear, dropout, norm


class Layer(nn.Module):
    """Self-attention, attention to a source if `source_width` is given, and a feed-forward block."""

    def __init__(self, config: StackConfig, source_width: int | None) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.self_attn = SelfAttention(config, width)
        self.self_attn_layer_norm = norm(config)
        if source_width is not None:
            self.encoder_attn = SourceAttention(config, source_width)
            self.encoder_attn_layer_norm = norm(config)
        self.fc1 = Linear(width, config.hidden, config.biases)
        if config.gated:
            self.gate = Linear(width, config.hidden, config.biases)
        self.fc2 = Linear(config.hidden, width, config.biases)
        self.final_layer_norm = norm(config)

    def forward(
        self, x: Tensor, grid: Grid, by_source: Grid, source: Source | None, cache: Cache | None, wanted: Tensor | None
    ) -> Tensor:
        """Update the rows (M, D), or only the `wanted` ones: the others then serve as keys and values alone."""
        h = self.self_attn(self._before(x, self.self_attn_layer_norm), grid, cache, wanted)
        if wanted is not None:
            x, by_source = x.index_select(0, wanted), by_source.select(wanted)
        x = self._after(x, h, self.self_attn_layer_norm)

        if source is not None:
            h = self._before(x, self.encoder_attn_layer_norm)
            x = self._after(x, self.encoder_attn(h, by_source, source), self.encoder_attn_layer_norm)

        return self._after(x, self._feed_forward(self._before(x, self.final_layer_norm)), self.final_layer_norm)

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = ACTIVATIONS[self.config.activation](self.fc1(x))
        if self.config.gated:
            hidden = hidden * self.gate(x)
        return self.fc2(dropout(hidden, self.config.activation_dropout, self.training))

    def _before(self, x: Tensor, normalize: nn.Module) -> Tensor:
        return normalize(x) if self.config.pre_norm else x

    def _after(self, x: Tensor, update: Tensor, normalize: nn.Module) -> Tensor:
        x = x + dropout(update, self.config.dropout, self.training)
        return x if self.config.pre_norm else normalize(x)
