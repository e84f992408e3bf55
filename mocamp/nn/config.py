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
    positions: Literal["sinusoidal", "learned"] = "sinusoidal"
    first_position: int = PAD + 1  # fairseq numbers positions from the one after the padding id
    scale_embedding: bool = True
    normalize_embedding: bool = False
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    checkpoint_activations: bool = False


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    encoder: StackConfig
    decoder: StackConfig
    share_input_embeddings: bool = False
    share_output_embeddings: bool = False
    start_token: int = EOS  # an autoregressive decoder's first input
    options: Any = None  # an instance of the family's `options_class`
