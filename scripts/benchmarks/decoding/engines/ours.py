"""mocamp, through its public API."""

import warnings
from contextlib import nullcontext
from functools import cache
from typing import Any

from benchmarks.decoding import internals, schedules
from benchmarks.decoding.contender import FAST, Contender, Setting
from benchmarks.decoding.engines import Translate, in_batches, set_torch_threads
from benchmarks.decoding.workload import dictated_length

import mocamp
from mocamp.families.autoregressive.graph import WORK_BEFORE_COMPILING, WORK_OF_A_CALL

load = cache(mocamp.load)


@cache
def pass_the_start(model: Any) -> None:
    """Make the calls after which an exact beam search is compiled, since loading a model is timed for nobody."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # each output is cut short
        for _ in range(WORK_BEFORE_COMPILING // WORK_OF_A_CALL):
            model.generate(["w5"], beam=1, min_len=1, max_len_b=1)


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
    if "beam" in options and setting.precision != FAST and device == "cpu":
        pass_the_start(model)

    def translate_batch(texts: list[str]) -> list[str]:
        limits = dict.fromkeys(("min_len", "max_len_b"), dictated_length(texts)) if forces_length else {}
        with schedules.replaying(recorded) if recorded else nullcontext():
            return model.generate(texts, **options, **limits)

    return in_batches(translate_batch, setting.batch_size)
