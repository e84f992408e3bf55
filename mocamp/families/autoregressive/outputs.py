"""Run the search on the stepper that suits the networks, and give its outputs in the forms that callers take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import NO_FINITE_SCORE, InputError
from mocamp.families.autoregressive.runtime import CompiledDecoder, CompiledStepper
from mocamp.families.autoregressive.search import Output, Stepper, search
from mocamp.families.autoregressive.steps import TorchStepper
from mocamp.families.batching import batches_by_length
from mocamp.families.candidates import DEFAULT_MAX_LEN, Candidates, length_limit, padded, unpadded
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.sessions import side_by_side
from mocamp.nn.transformer import Transformer
from mocamp.symbols import PAD

SHARED_FROM_WIDTH = 256


def beam_search(networks: Sequence[Transformer], source: Tensor, decoding: Decoding) -> Candidates:
    """Decode padded sources (B, S) with an ensemble."""
    return as_candidates(find_outputs(networks, unpadded(source), decoding), decoding.beam, source.device)


def search_rows(
    networks: Sequence[Transformer], rows: Sequence[Row], decoding: Decoding, nbest: int
) -> list[list[Hypothesis]]:
    """Decode any number of sources, in batches of similar length."""
    threads, batches = torch.get_num_threads(), list(batches_by_length(rows, decoding.beam, networks[0]))
    # A narrow model's products are too short to share, so its batches are dealt out to the threads instead.
    deals_out = _is_compiled(networks, decoding) and not _shares_products(networks[0]) and min(threads, len(rows)) > 1
    if deals_out and len(batches) < threads:
        batches = [batch[start::threads] for batch in batches for start in range(min(threads, len(batch)))]

    def decode(batch: list[int]) -> list[list[Output]]:
        return find_outputs(networks, [rows[index] for index in batch], decoding)

    if deals_out:
        _compiled(networks[0])  # once, and not in each thread
    found = side_by_side(decode, batches, threads) if deals_out else map(decode, batches)
    by_index = {
        index: outputs for pair in zip(batches, found, strict=True) for index, outputs in zip(*pair, strict=True)
    }
    if not all(by_index.values()):
        raise InputError(NO_FINITE_SCORE)
    return [
        [Hypothesis(output.tokens[:-1], output.score, output.capped) for output in by_index[index][:nbest]]
        for index in range(len(rows))
    ]


@torch.no_grad()
def find_outputs(networks: Sequence[Transformer], rows: Sequence[Row], decoding: Decoding) -> list[list[Output]]:
    """Decode one batch of sources."""
    first, ceiling = networks[0], min(network.limits[1] for network in networks) - 1
    limits = [length_limit(len(row), decoding, default=DEFAULT_MAX_LEN, ceiling=ceiling) for row in rows]
    stepper: Stepper
    if _is_compiled(networks, decoding):
        stepper = CompiledStepper(_compiled(first), rows, decoding.beam)
    else:
        stepper = TorchStepper(networks, padded(rows, first.device), sampling=decoding.sampling)
    return search(stepper, first.config.start_token, limits, decoding)


def _is_compiled(networks: Sequence[Transformer], decoding: Decoding) -> bool:
    """Say whether ONNX Runtime takes the steps. Ensembles and sampling need the whole vocabulary in PyTorch."""
    return len(networks) == 1 and networks[0].compiled is not None and not decoding.sampling


def _compiled(network: Transformer) -> CompiledDecoder:
    assert network.compiled is not None
    return network.compiled(threads=torch.get_num_threads() if _shares_products(network) else 1)


def _shares_products(network: Transformer) -> bool:
    return network.config.decoder.width >= SHARED_FROM_WIDTH


def as_candidates(found: Sequence[Sequence[Output]], count: int, device: torch.device) -> Candidates:
    """Arrange each source's outputs in `count` places."""
    longest = max((len(output.tokens) for outputs in found for output in outputs), default=1)
    tokens = np.full((len(found), count, longest), PAD)
    log_probs = np.zeros(tokens.shape, dtype=np.float32)
    scores = np.full(tokens.shape[:2], -np.inf, dtype=np.float32)
    capped = np.zeros(tokens.shape[:2], dtype=bool)
    for source, outputs in enumerate(found):
        for rank, output in enumerate(outputs):
            tokens[source, rank, : len(output.tokens)] = output.tokens
            log_probs[source, rank, : len(output.tokens)] = output.log_probs
            scores[source, rank], capped[source, rank] = output.score, output.capped
    fields = {"tokens": tokens, "log_probs": log_probs, "scores": scores, "capped": capped}
    return Candidates(**{name: torch.from_numpy(array).to(device) for name, array in fields.items()})
