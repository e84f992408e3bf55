"""Decode any number of token sequences in batches of similar length, and give the results back in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

import torch
from torch import Tensor

from mocamp.decoding import BEAM_SEARCH_ONLY, MASK_PREDICT_ONLY, Decoding
from mocamp.errors import InputError, first_line
from mocamp.families.cmlm.network import MaskedModel
from mocamp.formats.tokenizers import cut
from mocamp.nn.transformer import Transformer
from mocamp.search import search
from mocamp.symbols import EOS, PAD

# Source tokens times candidates in a batch. On a CPU, more than this falls out of the cache and gains nothing.
BATCH_ROWS = {"cpu": 5_000, "cuda": 40_000}


@dataclass(frozen=True)
class Hypothesis:
    ids: list[int]  # without the EOS
    score: float
    capped: bool
    passes: list[tuple[list[int], list[bool]]]  # the ids after each pass, and which of them it predicted


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {name} cannot be used ({first_line(error)}); try cpu") from None
    return device


def settle(network: Transformer, defaults: Decoding, changes: dict[str, object]) -> Decoding:
    """Apply a user's settings, refusing those of the other kind of model."""
    masked = isinstance(network, MaskedModel)
    for name in BEAM_SEARCH_ONLY if masked else MASK_PREDICT_ONLY:
        if changes.get(name) is not None and changes[name] is not False:
            kind, right = ("a CMLM", "passes and lengths") if masked else ("autoregressive", "beam")
            raise InputError(f"{name} has no effect on this model, which is {kind}; set {right}")
    return defaults.updated(changes)


def candidate_count(network: Transformer, decoding: Decoding) -> int:
    return decoding.lengths if isinstance(network, MaskedModel) else decoding.beam


def by_length(sizes: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices in batches whose padded size is within the budget, longest first."""
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    start = 0
    while start < len(order):
        count = max(budget // max(sizes[order[start]], 8), 1)
        yield order[start : start + count]
        start += count


def padded(rows: Sequence[list[int]], device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + [PAD] * (width - len(row)) for row in rows], device=device)


@torch.inference_mode()
def decode_rows(
    network: Transformer,
    rows: Sequence[list[int]],
    decoding: Decoding,
    *,
    nbest: int = 1,
    references: Sequence[list[int]] | None = None,
    keep_history: bool = False,
) -> list[list[Hypothesis]]:
    """The best hypotheses for each source. A source past the model's limit is cut."""
    device = network.encoder.embed_tokens.weight.device
    rows = [cut(row, network.limits[0]) for row in rows]
    budget = BATCH_ROWS.get(device.type, BATCH_ROWS["cuda"]) // max(candidate_count(network, decoding), 2)
    results: list[list[Hypothesis]] = [[] for _ in rows]
    for batch in by_length([len(row) for row in rows], budget):
        source = padded([rows[index] for index in batch], device)
        reference = None if references is None else padded([references[index] for index in batch], device)
        best = search([network], source, decoding, reference=reference, keep_history=keep_history).best(nbest)
        tokens, scores, capped = best.tokens.tolist(), best.scores.tolist(), best.capped.tolist()
        for row, index in enumerate(batch):
            for rank, ids in enumerate(tokens[row]):
                if isfinite(scores[row][rank]):
                    end, passes = ids.index(EOS), []
                    if best.history is not None and best.predicted is not None:
                        words = int((best.history[row, rank, 0] > EOS).sum())  # fast mode may have dropped some since
                        parts = (part[row, rank, :, :words].tolist() for part in (best.history, best.predicted))
                        passes = list(zip(*parts, strict=True))
                    results[index].append(Hypothesis(ids[:end], scores[row][rank], capped[row][rank], passes))
    return results
