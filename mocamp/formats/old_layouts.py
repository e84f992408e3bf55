"""Checkpoints of 2018 and 2019, such as fairseq's published models, renamed to today's layout."""

import argparse
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mocamp.families.registry import is_known_architecture
from mocamp.symbols import PAD, SPECIAL_SYMBOLS

Weights = dict[str, Tensor]

SIDES = ("encoder", "decoder")
WORD_TABLES = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "decoder.output_projection.weight")
# Each pattern of an old name, and what replaces it.
RENAMED_WEIGHTS = {
    r"\.layer_norms\.0\.": ".self_attn_layer_norm.",
    r"^(encoder\..*)\.layer_norms\.1\.": r"\1.final_layer_norm.",
    r"^(decoder\..*)\.layer_norms\.1\.": r"\1.encoder_attn_layer_norm.",
    r"\.layer_norms\.2\.": ".final_layer_norm.",
    r"^decoder\.embed_out$": "decoder.output_projection.weight",
    r"norm\.gamma$": "norm.weight",
    r"norm\.beta$": "norm.bias",
}
_FUSED = re.compile(r"(.*_attn)\.in_proj_(weight|bias)")
# Each argument that an old checkpoint may lack, and the older one that had its value.
RENAMED_ARGUMENTS = {
    "max_source_positions": "max_positions",
    "max_target_positions": "max_positions",
    "activation_dropout": "relu_dropout",
}
# BART is older than some of the flags that describe it.
BART_DEFAULTS = {
    "layernorm_embedding": True,
    "no_scale_embedding": True,
    "activation_fn": "gelu",
    "encoder_learned_pos": True,
    "decoder_learned_pos": True,
    "share_all_embeddings": True,
}

# The official Mask-Predict code computes this whatever its flags say.
MASK_PREDICT_ARGUMENTS = {
    "arch": "bert_transformer_seq2seq",
    "task": "cmlm",
    "criterion": "cmlm",
    "no_scale_embedding": True,
    "activation_fn": "gelu",
    **{f"{side}_learned_pos": True for side in SIDES},
    **{f"{side}_norm_epsilon": 1e-12 for side in SIDES},
}
MASK_PREDICT_LENGTHS = "encoder.embed_lengths.weight"
MASK_PREDICT_MASK = len(SPECIAL_SYMBOLS)  # the id of <mask>, which its dictionary files leave out


class OldMeter:
    """Takes the place of a pickled meter of training's progress. It holds the numbers, and does nothing."""


def meter_stand_ins() -> list[tuple[type, str]]:
    """Pair the stand-in with each name under which fairseq has pickled a meter, for torch's safe loader."""
    modules, meters = ("fairseq.meters", "fairseq.logging.meters"), ("AverageMeter", "StopwatchMeter", "TimeMeter")
    return [(OldMeter, f"{module}.{meter}") for module in modules for meter in meters]


def upgrade(state: dict[str, Any]) -> None:
    """Give a checkpoint today's arguments and names, in place. A recent one, or another kind of model, is unchanged."""
    if not isinstance(state.get("args"), argparse.Namespace):
        return
    arguments = vars(state["args"])
    is_mask_predict = MASK_PREDICT_LENGTHS in state["model"]
    if not is_mask_predict and not is_known_architecture(str(arguments.get("arch"))):
        return
    weights = _with_separate_projections({_current_name(name): value for name, value in state["model"].items()})
    if is_mask_predict:
        arguments.update(MASK_PREDICT_ARGUMENTS)
        _move_mask_and_length(weights)
    _add_missing_arguments(arguments)
    for side in SIDES:
        _settle_final_norm(side, arguments, weights)
    state["model"] = weights


def without_bart_mask(weights: Mapping[str, Tensor], vocabulary: int) -> Weights:
    """Drop the row of <mask>, which BART's pretraining added after the last of its dictionary's symbols."""
    is_bart = "encoder.layernorm_embedding.weight" in weights
    longer = [name for name in WORD_TABLES if is_bart and len(weights.get(name, ())) == vocabulary + 1]
    return {**weights, **{name: weights[name][:-1] for name in longer}}


def _current_name(name: str) -> str:
    for old, new in RENAMED_WEIGHTS.items():
        name = re.sub(old, new, name)
    return name


def _with_separate_projections(weights: Weights) -> Weights:
    """Split each attention's one input projection into those of the queries, the keys and the values."""
    separate: Weights = {}
    for name, value in weights.items():
        if fused := _FUSED.fullmatch(name):
            names = (f"{fused[1]}.{role}_proj.{fused[2]}" for role in "qkv")
            separate.update(zip(names, value.tensor_split(3), strict=True))
        else:
            separate[name] = value
    return separate


def _add_missing_arguments(arguments: dict[str, Any]) -> None:
    for new, old in RENAMED_ARGUMENTS.items():
        if old in arguments:
            arguments.setdefault(new, arguments[old])
    if str(arguments["arch"]).startswith("bart_"):
        for name, value in BART_DEFAULTS.items():
            arguments.setdefault(name, value)


def _settle_final_norm(side: str, arguments: dict[str, Any], weights: Weights) -> None:
    """Record whether a stack ends in a norm. Before version 3, a pre-norm stack did not always."""
    version = f"{side}.version"
    if version in weights and weights[version].item() >= 3:
        return
    has_final_norm = f"{side}.layer_norm.weight" in weights
    weights[version] = torch.tensor([3.0 if has_final_norm else 1.0])  # stock fairseq decides by this number
    if arguments.get(f"{side}_normalize_before") and not has_final_norm:
        arguments[f"no_{side}_final_norm"] = True


def _move_mask_and_length(weights: Weights) -> None:
    """Take <mask> out of Mask-Predict's tables of words, so that a word's id is the one in its dictionary's file."""
    weights["mask_embedding"] = weights["decoder.embed_tokens.weight"][MASK_PREDICT_MASK]
    for name in weights.keys() & WORD_TABLES:
        weights[name] = torch.cat([weights[name][:MASK_PREDICT_MASK], weights[name][MASK_PREDICT_MASK + 1 :]])
    weights["length_projection.weight"] = weights.pop(MASK_PREDICT_LENGTHS)
    # [LENGTH] has no position. Our encoder gives it that of padding, so that row must add nothing.
    if (positions := "encoder.embed_positions.weight") in weights:
        weights[positions] = weights[positions].index_fill(0, torch.tensor(PAD), 0)
