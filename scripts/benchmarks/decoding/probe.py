"""Find each contender's best setting by short trials: first its use of the cores, then precision, then batch size."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.decoding.contender import BATCH_1, BATCHED, FULL_PRECISION, Contender, Setting
from benchmarks.decoding.runner import Runner, Timing

TRIAL_SHARE = {BATCH_1: 0.1, BATCHED: 0.2}  # of the seconds that a figure has in a round
OWN_BATCH_SIZE = 8  # what an engine's own batches are taken to hold at least
# A setting is hopeless if a glance at a few sentences takes several times too long, and too long to be noise.
GLANCE_SHARE, HOPELESS_RATIO, NOISE_SECONDS = 1 / 16, 3, 0.1


@dataclass(frozen=True, kw_only=True)
class Choice:
    """A contender's best setting in one mode, and what it was chosen on."""

    contender: Contender
    mode: str
    setting: Setting
    fewest_sentences: int  # that give every worker a full batch
    trials: dict[Setting, float | None]  # milliseconds a sentence, or None for a hopeless setting
    bleu_by_precision: dict[str, float]


def choose_settings(runner: Runner, contender: Contender, *, seconds: float, tolerance: float) -> list[Choice]:
    """Choose a contender's settings for batch 1 and for batches. A precision may lose `tolerance` BLEU to fp32."""
    print(f"Probing {contender.name}", file=sys.stderr)
    batched = Setting(precision=contender.precisions[0], batch_size=contender.batch_sizes[0], workers=runner.cores)
    bleu = bleu_by_precision(runner, contender, batched)
    precisions = [one for one in contender.precisions if not bleu or bleu[one] >= bleu[FULL_PRECISION] - tolerance]

    # Each search has a start, the changes to try in order, and the fewest sentences that make a fair trial.
    one_thread, threads = {"threads": 1, "workers": 1}, {"threads": runner.cores, "workers": 1}
    other_precisions = [{"precision": one} for one in precisions[1:]]
    other_batches = [{"batch_size": size} for size in contender.batch_sizes[1:]]
    largest_batch = max(size or OWN_BATCH_SIZE for size in contender.batch_sizes)
    batched = replace(batched, precision=precisions[0])
    searches = {
        BATCH_1: (Setting(precision=precisions[0], batch_size=1), [threads, *other_precisions], 2),
        BATCHED: (batched, [threads, one_thread, *other_precisions, *other_batches], runner.cores * largest_batch),
    }

    choices = []
    for mode, (start, changes, fewest) in searches.items():
        sample, timing = trial_sample(runner, contender, start, fewest, TRIAL_SHARE[mode] * seconds)
        best, trials = try_changes(runner, contender, start, timing, changes, sample)
        choices.append(
            Choice(
                contender=contender,
                mode=mode,
                setting=best,
                fewest_sentences=fewest,
                trials=trials,
                bleu_by_precision=bleu,
            )
        )
    return choices


def bleu_by_precision(runner: Runner, contender: Contender, setting: Setting) -> dict[str, float]:
    """Score each precision on the whole test set, if there are references and more than one precision."""
    workload = runner.workload
    if workload.references is None or len(contender.precisions) == 1:
        return {}
    everything = workload.sample(len(workload))
    scores = {}
    for precision in contender.precisions:
        timing = runner.time(contender, replace(setting, precision=precision), everything)
        scores[precision] = workload.score("bleu", timing.outputs)
    return scores


def trial_sample(
    runner: Runner, contender: Contender, setting: Setting, fewest: int, seconds: float
) -> tuple[list[int], Timing]:
    """Find a sample that takes about `seconds`, or more if `fewest` sentences do, and give its timing too."""
    sample = runner.workload.sample(fewest)
    while True:
        timing = runner.time(contender, setting, sample)
        if timing.seconds > 0.7 * seconds or len(sample) == len(runner.workload):
            return sample, timing
        sample = runner.workload.sample(len(sample) * seconds / timing.seconds + 1)


def try_changes(
    runner: Runner,
    contender: Contender,
    start: Setting,
    start_timing: Timing,
    changes: list[dict[str, Any]],
    sample: list[int],
) -> tuple[Setting, dict[Setting, float | None]]:
    """Try each change on the best setting so far, and keep it if it is faster. Give the best, and every trial."""
    glance = runner.workload.sample(len(sample) * GLANCE_SHARE)
    patience = max(HOPELESS_RATIO * runner.time(contender, start, glance).seconds, NOISE_SECONDS)
    best, trials = start, {start: start_timing.milliseconds_each}
    for change in changes:
        setting = replace(best, **change)
        if setting in trials:
            continue
        if runner.time(contender, setting, glance).seconds > patience:
            trials[setting] = None
            continue
        trials[setting] = runner.time(contender, setting, sample).milliseconds_each
        if trials[setting] < trials[best]:
            best = setting
    return best, trials
