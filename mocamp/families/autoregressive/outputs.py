"""Run the search on the stepper that suits the networks, and give its outputs in the forms that callers take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.families.autoregressive.search import Output, search
from mocamp.families.autoregressive.steps import TorchStepper
from mocamp.families.candidates import DEFAULT_MAX_LEN, Candidates, length_limit, padded, unpadded
from mocamp.families.hypothesis import Row
from mocamp.nn.transformer import Transformer
from mocamp.symbols import PAD


def beam_search(networks: Sequence[Transformer], source: Tensor, decoding: Decoding) -> Candidates:
    """Decode padded sources (B, S) with an ensemble."""
    return as_candidates(find_outputs(networks, unpadded(source), decoding), decoding.beam, source.device)


@torch.no_grad()
def find_outputs(networks: Sequence[Transformer], rows: Sequence[Row], decoding: Decoding) -> list[list[Output]]:
    """Decode one batch of sources."""
    first, ceiling = networks[0], min(network.limits[1] for network in networks) - 1
    limits = [length_limit(len(row), decoding, default=DEFAULT_MAX_LEN, ceiling=ceiling) for row in rows]
    stepper = TorchStepper(networks, padded(rows, first.device), sampling=decoding.sampling)
    return search(stepper, first.config.start_token, limits, decoding)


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
