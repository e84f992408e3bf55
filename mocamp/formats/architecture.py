"""fairseq's model arguments, read as a network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mocamp.errors import InputError
from mocamp.families.base import Family
from mocamp.families.registry import family_named_by
from mocamp.nn.config import StackConfig, TransformerConfig
from mocamp.nn.primitives import ACTIVATIONS
from mocamp.settings import check_range, declared, flag
from mocamp.symbols import EOS

Arguments = Mapping[str, Any]

_PER_STACK = ("embed_dim", "ffn_embed_dim", "layers", "attention_heads", "normalize_before", "learned_pos")
# Fields of `StackConfig` that only an import sets, as `encoder_NAME` and `decoder_NAME`. They have no flags.
_IMPORTED_PER_STACK = (
    *("positions", "first_position", "head_width", "scale_attention", "biases", "gated", "rms_norm", "norm_epsilon"),
    *("relative_buckets", "relative_distance", "output_scale", "output_dropout", "output_bias"),
)
# The arguments that decide which function a set of weights computes.
STRUCTURE = (
    *(f"{side}_{name}" for side in ("encoder", "decoder") for name in (*_PER_STACK, *_IMPORTED_PER_STACK)),
    *("decoder_start_token", "separate_output_layer"),
    *("activation_fn", "layernorm_embedding", "no_scale_embedding", "no_encoder_final_norm", "no_decoder_final_norm"),
    *("share_all_embeddings", "share_decoder_input_output_embed", "max_source_positions", "max_target_positions"),
)
DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
LIMITS = ("max_source_positions", "max_target_positions")
DEPTHS = ("encoder_layers", "decoder_layers")
UNSUPPORTED = (
    *("adaptive_input", "adaptive_softmax_cutoff", "base_layers", "cross_self_attention", "merge_src_tgt_embed"),
    *("no_cross_attention", "no_token_positional_embeddings", "offload_activations", "quant_noise_pq"),
    *("quant_noise_scalar", "scale_attn", "scale_fc", "scale_heads", "scale_resids"),
    *("pred_length_offset", "src_embedding_copy"),
    *(
        f"{side}_{name}"
        for side in ("encoder", "decoder")
        for name in ("embed_path", "layerdrop", "layers_to_keep", "xformers_att_config")
    ),
)


def architecture_name(arguments: Arguments) -> str:
    return str(arguments.get("arch") or arguments.get("_name"))


def family_in(arguments: Arguments) -> Family:
    """Find the family of the model that the arguments describe."""
    return family_named_by(architecture_name(arguments))


def carried_settings(family: Family) -> list[str]:
    """List the arguments that a model of this family carries with it, and that a later run may change."""
    return [*DROPOUTS, *(str(one.fairseq) for one in declared(family.options_class).values())]


def network_config(arguments: Arguments, source_vocabulary: int, target_vocabulary: int) -> TransformerConfig:
    """Check the arguments, and describe the network that they ask for."""
    for name in UNSUPPORTED:
        if arguments.get(name):
            raise InputError(f"{flag(name)} is not supported by mocamp's Transformer; train without it")
    encoder, decoder = _stack(arguments, "encoder", source_vocabulary), _stack(arguments, "decoder", target_vocabulary)
    for name in ("decoder_input_dim", "decoder_output_dim"):
        if str(arguments.get(name)).isdigit() and int(arguments[name]) != decoder.width:
            raise InputError(f"{flag(name)} must equal --decoder-embed-dim in mocamp's Transformer")
    share_all = bool(arguments.get("share_all_embeddings"))
    if share_all and (encoder.width, encoder.vocabulary) != (decoder.width, decoder.vocabulary):
        raise InputError("--share-all-embeddings needs a joined dictionary and equal encoder and decoder widths")
    share_output = share_all or bool(arguments.get("share_decoder_input_output_embed"))
    start_token = arguments.get("decoder_start_token")
    return TransformerConfig(
        encoder=encoder,
        decoder=decoder,
        share_input_embeddings=share_all,
        share_output_embeddings=share_output and not arguments.get("separate_output_layer"),
        start_token=EOS if start_token is None else start_token,
        options=_options(arguments, family_in(arguments)),
    )


def _options(arguments: Arguments, family: Family) -> Any:
    given = {}
    for name, one in declared(family.options_class).items():
        if (value := arguments.get(str(one.fairseq))) is not None:
            one.check(value, flag(str(one.fairseq)))
            given[name] = value
    return family.options_class(**given)


def _stack(arguments: Arguments, side: str, vocabulary: int) -> StackConfig:
    limit = "max_source_positions" if side == "encoder" else "max_target_positions"
    sizes = {name: arguments.get(name) for name in (f"{side}_{name}" for name in _PER_STACK[:4])}
    rates = {name: arguments.get(name) or 0.0 for name in DROPOUTS}
    rates["activation_dropout"] = rates["activation_dropout"] or arguments.get("relu_dropout") or 0.0
    for name, size in sizes.items():
        check_range(flag(name), size, 1, 2**16)
    for name, rate in rates.items():
        check_range(flag(name), rate, 0.0, 0.99)
    check_range(flag(limit), positions := arguments.get(limit) or 1024, 3, 2**16)
    width, hidden, layers, heads = (int(arguments[name]) for name in sizes)
    imported = {name: value for name in _IMPORTED_PER_STACK if (value := arguments.get(f"{side}_{name}")) is not None}
    if width % heads and "head_width" not in imported:
        raise InputError(f"--{side}-attention-heads {heads} must divide --{side}-embed-dim {width}")
    activation = str(arguments.get("activation_fn") or "relu")
    if activation not in ACTIVATIONS:
        raise InputError(f"--activation-fn {activation} is not supported; choose from {', '.join(ACTIVATIONS)}")
    pre_norm = bool(arguments.get(f"{side}_normalize_before"))
    stack = StackConfig(
        vocabulary=vocabulary,
        width=width,
        hidden=hidden,
        layers=layers,
        heads=heads,
        max_positions=positions,
        pre_norm=pre_norm,
        final_norm=pre_norm and not arguments.get(f"no_{side}_final_norm"),
        positions="learned" if arguments.get(f"{side}_learned_pos") else "sinusoidal",
        scale_embedding=not arguments.get("no_scale_embedding"),
        normalize_embedding=bool(arguments.get("layernorm_embedding")),
        activation=activation,
        dropout=rates["dropout"],
        attention_dropout=rates["attention_dropout"],
        activation_dropout=rates["activation_dropout"],
        checkpoint_activations=bool(arguments.get("checkpoint_activations")),
    )
    return replace(stack, **imported)
