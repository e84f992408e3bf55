"""One encoder or decoder layer."""

from torch import Tensor, nn

from mocamp.nn.attention import Cache, SelfAttention, Source, SourceAttention
from mocamp.nn.config import StackConfig
from mocamp.nn.grid import Grid
from mocamp.nn.primitives import ACTIVATIONS, Linear, dropout


class Layer(nn.Module):
    """Self-attention, attention to a source if `source_width` is given, and a feed-forward block."""

    def __init__(self, config: StackConfig, source_width: int | None) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.self_attn = SelfAttention(width, width, config.heads, config.attention_dropout)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        if source_width is not None:
            self.encoder_attn = SourceAttention(width, source_width, config.heads, config.attention_dropout)
            self.encoder_attn_layer_norm = nn.LayerNorm(width)
        self.fc1 = Linear(width, config.hidden)
        self.fc2 = Linear(config.hidden, width)
        self.final_layer_norm = nn.LayerNorm(width)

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

        h = ACTIVATIONS[self.config.activation](self.fc1(self._before(x, self.final_layer_norm)))
        h = self.fc2(dropout(h, self.config.activation_dropout, self.training))
        return self._after(x, h, self.final_layer_norm)

    def _before(self, x: Tensor, norm: nn.LayerNorm) -> Tensor:
        return norm(x) if self.config.pre_norm else x

    def _after(self, x: Tensor, update: Tensor, norm: nn.LayerNorm) -> Tensor:
        x = x + dropout(update, self.config.dropout, self.training)
        return x if self.config.pre_norm else norm(x)
