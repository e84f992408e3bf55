"""Time the chosen settings in rounds. Contenders take turns, so that a drift in the machine's speed hits all alike."""

import sys
from dataclasses import dataclass
from statistics import median

from benchmarks.decoding.contender import BATCHED
from benchmarks.decoding.probe import Choice
from benchmarks.decoding.runner import Runner, Timing
from benchmarks.decoding.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Figure:
    """A contender's result in one mode. The scores are of the timed outputs, if those cover the test set."""

    choice: Choice
    rounds: list[float]  # milliseconds a sentence
    sentences: int  # how many different ones were timed
    bleu: float | None
    chrf: float | None

    @property
    def milliseconds(self) -> float:
        return median(self.rounds)


def time_rounds(runner: Runner, choices: list[Choice], *, rounds: int, warm_up: int, seconds: float) -> list[Figure]:
    """Time every choice once in each round."""
    plans = [plan_samples(runner.workload, choice, rounds, seconds) for choice in choices]
    timings: list[list[Timing]] = [[] for _ in choices]
    for number in range(-warm_up, rounds):
        print("Warming up" if number < 0 else f"Round {number + 1} of {rounds}", file=sys.stderr)
        for choice, samples, kept in zip(choices, plans, timings, strict=True):
            timing = runner.time(choice.contender, choice.setting, samples[number % rounds])
            if number >= 0:
                kept.append(timing)
    return [summarize(runner.workload, choice, kept) for choice, kept in zip(choices, timings, strict=True)]


def plan_samples(workload: Workload, choice: Choice, rounds: int, seconds: float) -> list[list[int]]:
    """Choose each round's sentences.

    A round has the whole test set if that fits in `seconds`. If not, the rounds share it out. If even that takes too
    long, they all have one sample; but batches of real text always cover the test set, so that they can be scored.
    """
    everything = workload.sample(len(workload))
    affordable = max(1000 * seconds / choice.trials[choice.setting], choice.fewest_sentences)
    if affordable >= len(workload) or rounds > len(workload):
        return [everything] * rounds
    must_be_scored = choice.mode == BATCHED and workload.references is not None
    if must_be_scored or affordable * rounds >= len(workload):
        return [everything[number::rounds] for number in range(rounds)]
    return [workload.sample(affordable)] * rounds


def summarize(workload: Workload, choice: Choice, timings: list[Timing]) -> Figure:
    """Gather the rounds' times, and score their outputs."""
    outputs = {index: text for timing in timings for index, text in timing.outputs.items()}
    return Figure(
        choice=choice,
        rounds=[timing.milliseconds_each for timing in timings],
        sentences=len(outputs),
        bleu=workload.score("bleu", outputs),
        chrf=workload.score("chrf", outputs),
    )
