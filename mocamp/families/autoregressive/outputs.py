"""Run the search on the stepper that suits the networks, and give its outputs in the forms that callers take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.errors import NO_FINITE_SCORE, InputError
from mocamp.families.autoregressive.runtime import CompiledStepper
from mocamp.families.autoregressive.search import Output, Stepper, search
from mocamp.families.autoregressive.steps import TorchStepper
from mocamp.families.batching import decode_in_batches
from mocamp.families.candidates import DEFAULT_MAX_LEN, Candidates, length_limit, padded, unpadded
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.sessions import side_by_side
from mocamp.nn.transformer import Transformer
from mocamp.settings import check_range
from mocamp.symbols import PAD

FEWEST_FOR_A_THREAD = 8  # sources; with fewer, the threads mostly wait for Python


def beam_search(
    networks: Sequence[Transformer], source: Tensor, decoding: Decoding, start: Sequence[int] = ()
) -> Candidates:
    """Decode padded sources (B, S) with an ensemble. Every output begins with `start`."""
    return as_candidates(find_outputs(networks, unpadded(source), decoding, start), decoding.beam, source.device)


def search_rows(
    networks: Sequence[Transformer], rows: Sequence[Row], decoding: Decoding, nbest: int
) -> list[list[Hypothesis]]:
    """Decode any number of sources, in batches of similar length."""

    def decode(batch: list[int]) -> list[list[Hypothesis]]:
        found = find_outputs(networks, [rows[index] for index in batch], decoding)
        if not all(found):
            raise InputError(NO_FINITE_SCORE)
        return [[Hypothesis(one.tokens[:-1], one.score, one.capped) for one in outputs[:nbest]] for outputs in found]

    return decode_in_batches(decode, rows, width=decoding.beam, network=networks[0])


@torch.no_grad()
def find_outputs(
    networks: Sequence[Transformer], rows: Sequence[Row], decoding: Decoding, start: Sequence[int] = ()
) -> list[list[Output]]:
    """Decode one batch of sources. Ensembles and sampling need every word's probability, so PyTorch runs them."""
    first, ceiling = networks[0], min(network.limits[1] for network in networks) - 1
    if decoding.first_token is not None:
        check_range("first_token", decoding.first_token, 0, first.config.decoder.vocabulary - 1)
    forced = list(start)
    if decoding.opening is not None and forced[:1] != [decoding.opening]:
        forced.insert(0, decoding.opening)
    least = min(len(forced), ceiling)  # a start that is past the settings' limit is still kept whole

    def run(stepper: Stepper, sources: Sequence[Row]) -> list[list[Output]]:
        limits = [length_limit(len(row), decoding, default=DEFAULT_MAX_LEN, ceiling=ceiling) for row in sources]
        return search(stepper, first.config.start_token, [max(limit, least) for limit in limits], decoding, forced)

    compiled = first.compiled(rows) if first.compiled and len(networks) == 1 and not decoding.sampling else None
    if compiled is None:
        return run(TorchStepper(networks, padded(rows, first.device), sampling=decoding.sampling), rows)
    # Threads that do not share the products share the sources.
    workers = max(min(torch.get_num_threads() // compiled.threads, len(rows) // FEWEST_FOR_A_THREAD), 1)
    shares = [rows[worker::workers] for worker in range(workers)]
    found = side_by_side(lambda share: run(CompiledStepper(compiled, share, decoding.beam), share), shares, workers)
    return [found[index % workers][index // workers] for index in range(len(rows))]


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
