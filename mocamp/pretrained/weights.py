"""Move weights between Transformers' names and order of ids, and ours."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mocamp.nn.transformer import Transformer
from mocamp.pretrained.architectures import SIDES, Architecture

HIDDEN = -1e4  # the output bias of a row that must have no probability; half precision can still hold it
INPUT_TABLES = tuple(f"{side}.embed_tokens.weight" for side in SIDES)
OUTPUT_TABLE, OUTPUT_BIAS = "decoder.output_projection.weight", "decoder.output_projection.bias"
THEIR_OUTPUT_TABLE = "lm_head.weight"

OriginalIds = Sequence[int | None]  # for each of our ids; None for a row that was added


def imported_bias(original: Mapping[str, Tensor], architecture: Architecture, ids: OriginalIds) -> Tensor:
    """Give the output bias in our order, with added rows hidden. It is all zeros if the network needs none."""
    bias = original[architecture.bias][0] if architecture.bias else torch.zeros(len(ids))
    return _in_our_order(bias, ids, fill=HIDDEN)


def imported_weights(
    original: Mapping[str, Tensor], architecture: Architecture, ids: OriginalIds, network: Transformer, bias: Tensor
) -> dict[str, Tensor]:
    """Make the network's state dict from that of Transformers."""
    table = _in_our_order(original[architecture.shared_table], ids)
    weights = {**network.state_dict(), **dict.fromkeys(INPUT_TABLES, table)}
    weights.update({ours: original[theirs] for ours, theirs in _names(network, architecture).items()})
    is_tied = network.config.share_output_embeddings
    weights[OUTPUT_TABLE] = table if is_tied else _in_our_order(original[THEIR_OUTPUT_TABLE], ids)
    if network.config.decoder.output_bias:
        weights[OUTPUT_BIAS] = bias
    return weights


def exported_weights(network: Transformer, architecture: Architecture, ids: OriginalIds) -> dict[str, Tensor]:
    """Make the tensors of a Hugging Face model's file, in which a tied table appears once."""
    own = network.state_dict()
    weights = {theirs: own[ours] for ours, theirs in _names(network, architecture).items()}
    weights[architecture.shared_table] = _in_their_order(own[INPUT_TABLES[0]], ids)
    if not network.config.share_output_embeddings:
        weights[THEIR_OUTPUT_TABLE] = _in_their_order(own[OUTPUT_TABLE], ids)
    if architecture.bias:
        weights[architecture.bias] = _in_their_order(own.get(OUTPUT_BIAS, torch.zeros(len(ids))), ids)[None]
    if network.config.encoder.positions == "textbook":  # Transformers keeps these fixed vectors among the weights
        table = network.encoder.get_buffer("embed_positions.table")
        weights.update({f"model.{side}.embed_positions.weight": table.clone() for side in SIDES})
    return weights


def _names(network: Transformer, architecture: Architecture) -> dict[str, str]:
    """Pair our names with theirs, for the weights that have no row for each word."""
    by_word, gated = (*INPUT_TABLES, OUTPUT_TABLE, OUTPUT_BIAS), network.config.encoder.gated
    names = [name for name, _ in network.named_parameters() if name not in by_word]
    return {name: architecture.original_name(name, gated=gated) for name in names}


def _in_our_order(rows: Tensor, ids: OriginalIds, fill: float = 0.0) -> Tensor:
    ordered = rows[[index or 0 for index in ids]]
    ordered[[ours for ours, theirs in enumerate(ids) if theirs is None]] = fill
    return ordered


def _in_their_order(rows: Tensor, ids: OriginalIds) -> Tensor:
    ours_by_theirs = {theirs: ours for ours, theirs in enumerate(ids) if theirs is not None}
    return rows[[ours_by_theirs[index] for index in range(len(ours_by_theirs))]]
