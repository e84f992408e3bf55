"""Time one contender with one setting, from raw text to raw text."""

import random
from concurrent.futures import Executor
from importlib import import_module
from typing import NamedTuple

from benchmarks.decoding.contender import Contender, Setting
from benchmarks.decoding.engines import Translate
from benchmarks.decoding.workload import Workload
from benchmarks.harness import clock, new_process


class Timing(NamedTuple):
    seconds: float
    milliseconds_each: float  # for a sentence of the workload's mean length
    outputs: dict[int, str]  # by the index of the source


class Runner:
    """Each engine has processes of its own, so that no library's threads or patches affect another's."""

    def __init__(self, workload: Workload, *, cores: int, device: str) -> None:
        self.workload, self.cores, self.device = workload, cores, device
        self._processes: dict[tuple[str, int], Executor] = {}

    def time(self, contender: Contender, setting: Setting, sample: list[int]) -> Timing:
        """Translate a sample, and time it from the first worker's start to the last one's end."""
        # CTranslate2 has workers inside one process. For the others, a worker is a process with a share of the texts.
        count = 1 if contender.engine == "ctranslate" else min(setting.workers, len(sample))
        processes = [self._process(contender.engine, number) for number in range(count)]
        shares = [shuffled(sample[number::count]) for number in range(count)]

        warm_up_text = self.workload.sources[sample[0]]
        for job in [one.submit(_prepare, contender, setting, self.device, warm_up_text) for one in processes]:
            job.result()
        jobs = [
            process.submit(_translate, [self.workload.sources[index] for index in share], setting.batch_size == 1)
            for process, share in zip(processes, shares, strict=True)
        ]
        starts, ends, translations = zip(*(job.result() for job in jobs), strict=True)

        outputs = {}
        for share, texts in zip(shares, translations, strict=True):
            outputs.update(zip(share, texts, strict=True))
        seconds = max(ends) - min(starts)
        return Timing(seconds, 1000 * seconds / self.workload.mean_sentences(sample), outputs)

    def close(self) -> None:
        """End the processes."""
        for process in self._processes.values():
            process.shutdown()

    def _process(self, engine: str, number: int) -> Executor:
        if (engine, number) not in self._processes:
            self._processes[engine, number] = new_process()
        return self._processes[engine, number]


def shuffled(sample: list[int]) -> list[int]:
    """Put a sample in a fixed random order, so that every engine pays for its own sorting."""
    return random.Random(0).sample(sample, len(sample))


# The rest runs in an engine's process.

_prepared: Translate


def _prepare(contender: Contender, setting: Setting, device: str, warm_up_text: str) -> None:
    """Load what the next timing needs, and translate one text so that whatever is built on first use is built."""
    global _prepared
    _prepared = import_module(f"benchmarks.decoding.engines.{contender.engine}").prepare(contender, setting, device)
    _prepared([warm_up_text])


def _translate(texts: list[str], one_call_each: bool) -> tuple[float, float, list[str]]:
    """Give the times of the start and the end, on a clock that all processes share, and the translations."""
    started = clock()
    outputs = [_prepared([text])[0] for text in texts] if one_call_each else _prepared(texts)
    return started, clock(), outputs
