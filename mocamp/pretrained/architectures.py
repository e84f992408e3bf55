"""Each Hugging Face architecture, as a table of names and settings for our one set of blocks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

SIDES = ("encoder", "decoder")
# our name -> Transformers' names, of which an export takes the first
ACTIVATIONS = {
    "relu": ("relu",),
    "gelu": ("gelu",),
    "gelu_accurate": ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"),
    "swish": ("swish", "silu"),
}


def both(**values: Any) -> dict[str, Any]:
    """Give each of these arguments to the encoder and to the decoder."""
    return {f"{side}_{name}": value for side in SIDES for name, value in values.items()}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """How one `model_type` of Transformers maps onto a checkpoint's arguments and weights."""

    model_class: str
    sizes: Mapping[str, str]  # our argument -> their setting; an export takes the first of several arguments
    fixed: Mapping[str, Any]  # the arguments that every such model has
    renames: Mapping[str, str]  # patterns that, applied in turn, make their name of a weight from ours
    shared_table: str = "model.shared.weight"
    bias: str | None = "final_logits_bias"
    multilingual: bool = False  # whether its vocabulary may have language tokens
    exported: Mapping[str, Any] = field(default_factory=dict)  # settings that an export always has

    def original_name(self, name: str, *, gated: bool) -> str:
        """Give Transformers' name for one of our weights."""
        for pattern, replacement in self.renames.items():
            name = re.sub(pattern, replacement, name)
        return name.replace(".wi.", ".wi_0.") if gated else name

    def read_settings(self, config: Any) -> dict[str, Any]:
        """Convert the settings that are no plain copy. The activation keeps its name in Transformers."""
        return {"activation_fn": config.activation_function, "no_scale_embedding": not config.scale_embedding}

    def write_settings(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Undo `read_settings`."""
        activation = ACTIVATIONS[arguments["activation_fn"]][0]
        return {"activation_function": activation, "scale_embedding": not arguments.get("no_scale_embedding")}


@dataclass(frozen=True, kw_only=True)
class T5Architecture(Architecture):
    """The first T5 ties its output layer and scales the states before it. Flan-T5 and mT5 do neither."""

    may_tie_output: bool = True

    def read_settings(self, config: Any) -> dict[str, Any]:
        # Transformers 5 says that every T5 is tied, and keeps the truth in a setting of its own.
        is_tied = self.may_tie_output and getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
        output = {"decoder_output_scale": config.d_model**-0.5} if is_tied else {"separate_output_layer": True}
        return {"activation_fn": config.dense_act_fn, **both(gated=config.is_gated_act), **output}

    def write_settings(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        activation = ACTIVATIONS[arguments["activation_fn"]][0]
        feed_forward = f"gated-{activation}" if arguments["encoder_gated"] else activation
        return {
            "feed_forward_proj": "gated-gelu" if feed_forward == "gated-gelu_new" else feed_forward,
            "tie_word_embeddings": not arguments.get("separate_output_layer"),
        }


def _layout(*, pre_norm: bool, learned: bool = False, normalize_embedding: bool = False) -> dict[str, Any]:
    return {
        **both(normalize_before=pre_norm, learned_pos=learned),
        "layernorm_embedding": normalize_embedding,
        "no_decoder_final_norm": False,
        "share_all_embeddings": True,
    }


BART = Architecture(
    model_class="BartForConditionalGeneration",
    sizes={
        **both(embed_dim="d_model"),
        **{f"{side}_ffn_embed_dim": f"{side}_ffn_dim" for side in SIDES},
        **{f"{side}_{name}": f"{side}_{name}" for side in SIDES for name in ("layers", "attention_heads")},
        **{f"max_{side}_positions": "max_position_embeddings" for side in ("source", "target")},
        **{name: name for name in ("dropout", "attention_dropout", "activation_dropout")},
    },
    fixed=_layout(pre_norm=False, learned=True, normalize_embedding=True),
    renames={"^": "model."},
    exported={"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0},
)
T5 = T5Architecture(
    model_class="T5ForConditionalGeneration",
    sizes={
        **both(embed_dim="d_model", ffn_embed_dim="d_ff", attention_heads="num_heads", head_width="d_kv"),
        **both(relative_buckets="relative_attention_num_buckets", relative_distance="relative_attention_max_distance"),
        **both(norm_epsilon="layer_norm_epsilon"),
        "encoder_layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        **dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), "dropout_rate"),
    },
    fixed={
        **_layout(pre_norm=True),
        **both(positions="none", scale_attention=False, biases=False, rms_norm=True, output_dropout=True),
        "no_scale_embedding": True,
    },
    renames={
        r"coder\.layer_norm": "coder.final_layer_norm",
        r"\.relative_bias": ".block.0.layer.0.SelfAttention.relative_attention_bias",
        r"\.layers\.": ".block.",
        r"self_attn\.(.)(ut)?_proj": r"layer.0.SelfAttention.\1",
        r"self_attn_layer_norm": "layer.0.layer_norm",
        r"encoder_attn\.(.)(ut)?_proj": r"layer.1.EncDecAttention.\1",
        r"encoder_attn_layer_norm": "layer.1.layer_norm",
        r"^(encoder\.block\.\d+)\.(fc|gate|final_)": r"\1.layer.1.\2",
        r"^(decoder\.block\.\d+)\.(fc|gate|final_)": r"\1.layer.2.\2",
        r"(\d)\.final_layer_norm": r"\1.layer_norm",
        r"fc1": "DenseReluDense.wi",
        r"gate": "DenseReluDense.wi_1",
        r"fc2": "DenseReluDense.wo",
    },
    shared_table="shared.weight",
    bias=None,
)
_TEXTBOOK_POSITIONS = both(positions="textbook", first_position=0)

ARCHITECTURES: dict[str, Architecture] = {
    "bart": BART,
    "mbart": replace(
        BART,
        model_class="MBartForConditionalGeneration",
        fixed=_layout(pre_norm=True, learned=True, normalize_embedding=True),
        multilingual=True,
    ),
    "m2m_100": replace(
        BART, model_class="M2M100ForConditionalGeneration", fixed=_layout(pre_norm=True), bias=None, multilingual=True
    ),
    "marian": replace(
        BART, model_class="MarianMTModel", fixed={**_layout(pre_norm=False), **_TEXTBOOK_POSITIONS}, multilingual=True
    ),
    "pegasus": replace(
        BART, model_class="PegasusForConditionalGeneration", fixed={**_layout(pre_norm=True), **_TEXTBOOK_POSITIONS}
    ),
    "t5": T5,
    "mt5": replace(T5, model_class="MT5ForConditionalGeneration", may_tie_output=False),
}
