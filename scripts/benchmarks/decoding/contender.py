"""What is compared, and the settings that it may run with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FULL_PRECISION = "fp32"
FAST = "fast"  # mocamp's `fast=True`, which chooses its own arithmetic
BATCH_1, BATCHED = "Batch 1", "Batched"


@dataclass(frozen=True, kw_only=True)
class Contender:
    """A model and a way to search with it. The probe starts from its first precision and its first batch size."""

    name: str
    engine: str  # a module in `engines`
    model: Path
    options: Mapping[str, Any] = field(default_factory=dict)  # the search's settings, as its engine spells them
    precisions: tuple[str, ...] = (FULL_PRECISION,)
    batch_sizes: tuple[int | None, ...] = (None,)  # None leaves the batching to the engine
    prefix: str | None = None  # what a peer puts before each source, if the model was imported
    random_weights: Mapping[str, Any] | None = None  # fairseq's arguments for a model that is yet to be written


@dataclass(frozen=True, kw_only=True)
class Setting:
    """How a contender uses the machine."""

    precision: str
    batch_size: int | None  # 1 is one call for each sentence
    threads: int = 1  # for each worker
    workers: int = 1

    def __str__(self) -> str:
        cores = f"{self.workers} workers" if self.workers > 1 else f"{self.threads} thread{'s' * (self.threads > 1)}"
        batches = f"batch {self.batch_size}" if self.batch_size else "own batches"
        return f"{self.precision}, {cores}, {batches}"
