"""mocamp, through its public API."""

from contextlib import nullcontext
from functools import cache

from benchmarks.decoding import internals, schedules
from benchmarks.decoding.contender import FAST, Contender, Setting
from benchmarks.decoding.engines import Translate, in_batches, set_torch_threads
from benchmarks.decoding.workload import dictated_length

import mocamp

load = cache(mocamp.load)


def prepare(contender: Contender, setting: Setting, device: str) -> Translate:
    """Load a model, and give the function that translates with it."""
    set_torch_threads(setting.threads)
    model, options = load(contender.model, device=device), dict(contender.options)
    recorded = options.pop("replay", None)
    if setting.precision == FAST:
        options["fast"] = True
    if contender.random_weights:
        internals.dictate_cmlm_lengths()
    forces_length = contender.random_weights and "beam" in options

    def translate_batch(texts: list[str]) -> list[str]:
        limits = dict.fromkeys(("min_len", "max_len_b"), dictated_length(texts)) if forces_length else {}
        with schedules.replaying(recorded) if recorded else nullcontext():
            return model.generate(texts, **options, **limits)

    return in_batches(translate_batch, setting.batch_size)
