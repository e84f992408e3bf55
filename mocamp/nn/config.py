"""The shape of an encoder-decoder Transformer."""

from dataclasses import dataclass
from typing import Any, Literal

from mocamp.symbols import EOS, PAD


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """An encoder or a decoder."""

    vocabulary: int
    width: int
    hidden: int
    layers: int
    heads: int
    max_positions: int = 1024
    pre_norm: bool = False
    final_norm: bool = False
    positions: Literal["sinusoidal", "textbook", "learned", "none"] = "sinusoidal"
    first_position: int = PAD + 1  # fairseq numbers positions from the one after the padding id
    scale_embedding: bool = True
    normalize_embedding: bool = False
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    checkpoint_activations: bool = False

    # What only imported models have
    head_width: int | None = None  # if it is not the width over the heads
    scale_attention: bool = True  # divide attention's scores by the root of a head's width
    biases: bool = True
    gated: bool = False  # the feed-forward block multiplies its activations by a second projection
    rms_norm: bool = False
    norm_epsilon: float = 1e-5
    relative_buckets: int = 0  # of T5's position bias; 0 for none
    relative_distance: int = 128  # the distance from which all share a bucket
    output_scale: float = 1.0  # multiplies the stack's states
    output_dropout: bool = False  # drop from those states too
    output_bias: bool = False  # a fixed number for each word's logit, in an autoregressive decoder

    @property
    def attention_width(self) -> int:
        """The width of all the heads together."""
        return self.heads * self.head_width if self.head_width else self.width


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    encoder: StackConfig
    decoder: StackConfig
    share_input_embeddings: bool = False
    share_output_embeddings: bool = False
    start_token: int = EOS  # an autoregressive decoder's first input
    options: Any = None  # an instance of the family's `options_class`
