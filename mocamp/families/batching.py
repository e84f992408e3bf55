"""Decode any number of sources in batches of similar length."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from mocamp.families.candidates import Candidates, Request, padded
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.nn.transformer import Transformer

# Source tokens times candidates in a batch. On a CPU, more than this falls out of the cache and gains nothing.
CPU_BATCH_ROWS, GPU_BATCH_ROWS = 5_000, 40_000


def search_in_batches(
    search: Callable[[Tensor, Request], Candidates],
    rows: Sequence[Row],
    request: Request,
    *,
    width: int | None,
    network: Transformer,
) -> list[list[Hypothesis]]:
    """Run a search over batches of the rows, and give each row's best hypotheses back in order."""

    def decode(batch: list[int]) -> list[list[Hypothesis]]:
        part = request if request.reference is None else replace(request, reference=request.reference[batch])
        found = search(padded([rows[index] for index in batch], network.device), part)
        return found.best(request.nbest).hypotheses()

    return decode_in_batches(decode, rows, width=width, network=network)


def decode_in_batches(
    decode: Callable[[list[int]], list[list[Hypothesis]]],
    rows: Sequence[Row],
    *,
    width: int | None,
    network: Transformer,
) -> list[list[Hypothesis]]:
    """Give `decode` the indices of each batch of the rows, and put its results back in the rows' order."""
    results: list[list[Hypothesis]] = [[] for _ in rows]
    for batch in batches_by_length(rows, width, network):
        for index, hypotheses in zip(batch, decode(batch), strict=True):
            results[index] = hypotheses
    return results


def batches_by_length(rows: Sequence[Row], width: int | None, network: Transformer) -> Iterator[list[int]]:
    """Group the rows' indices, longest first, into batches that suit the device at `width` candidates a source."""
    budget = (CPU_BATCH_ROWS if network.device.type == "cpu" else GPU_BATCH_ROWS) // max(width or 0, 2)
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    start = 0
    while start < len(order):
        count = max(budget // max(len(rows[order[start]]), 8), 1)
        yield order[start : start + count]
        start += count
