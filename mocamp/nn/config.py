"""The shape of an encoder-decoder Transformer."""

from dataclasses import dataclass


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
    learned_positions: bool = False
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
    length_score: float = 0.0  # a CMLM's weight for the length's log-probability in a candidate's score
