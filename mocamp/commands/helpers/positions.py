"""Accuracy by target position, by which the MoCa paper chooses its position weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from mocamp.api.model import Model
from mocamp.families.batching import batches_by_length
from mocamp.families.candidates import padded
from mocamp.formats.tokenizers import cut

MOST_RANGES = 10
USUAL_SHARE = 0.95  # of the references; the few longer ones would stretch the ranges, so they only extend the last


@torch.inference_mode()
def right_guesses(model: Model, sources: Sequence[str], references: Sequence[str]) -> list[list[bool]]:
    """Say, for each token of each reference, whether the model finds it likeliest after the tokens before it.

    The end of the sentence counts. A token that opens every target, such as BART's <s>, does not.
    """
    network, folder = model.network, model.folder
    source_limit, target_limit = network.limits
    source_rows = [cut(row, source_limit) for row in folder.source.encode(sources)]
    target_rows = [cut(row, target_limit) for row in folder.target.encode(references)]
    guesses: list[list[bool]] = [[] for _ in target_rows]
    longer_sides = [max(pair, key=len) for pair in zip(source_rows, target_rows, strict=True)]
    for batch in batches_by_length(longer_sides, None, network):
        source = padded([source_rows[index] for index in batch], network.device)
        target = padded([target_rows[index] for index in batch], network.device)
        is_right = model.family.next_tokens(network, source, target) == target
        for index, row in zip(batch, is_right.tolist(), strict=True):
            guesses[index] = row[len(folder.target.prefix) : len(target_rows[index])]
    return guesses


def accuracy_by_position(guesses: Sequence[Sequence[bool]]) -> list[dict[str, Any]]:
    """Tabulate the share of right guesses in equal ranges of positions, which are counted from 1."""
    lengths = sorted(map(len, guesses))
    usual, longest = lengths[int(USUAL_SHARE * len(lengths))], lengths[-1]
    starts = range(0, usual, math.ceil(usual / MOST_RANGES))
    table = []
    for start, end in zip(starts, [*starts[1:], longest], strict=True):
        inside = [is_right for row in guesses for is_right in row[start:end]]
        accuracy = round(100 * sum(inside) / len(inside), 1)
        table.append(
            {"from_position": start + 1, "to_position": end, "tokens": len(inside), "accuracy_percent": accuracy}
        )
    return table
