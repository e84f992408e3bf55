"""Contenders take turns, each in a process of its own, so that drift hits all alike and peak memory is their own."""

import logging
import multiprocessing
import os
import platform
import re
import subprocess
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

_state: dict[str, Any] = {}


def quiet() -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def _build(factory: Callable[..., Callable], arguments: tuple, threads: int) -> None:
    import torch

    quiet()
    torch.set_num_threads(threads)
    _state["run"] = factory(*arguments)


def clock() -> float:
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _time(arguments: tuple) -> tuple[float, Any, float]:
    started = clock()
    result = _state["run"](*arguments)
    seconds = clock() - started
    return seconds, result, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class Contender:
    """`factory(*arguments)` builds the function that is timed."""

    def __init__(self, factory: Callable[..., Callable], *arguments: Any, threads: int) -> None:
        self.pool, self.peak_mb = ProcessPoolExecutor(1, multiprocessing.get_context("spawn")), 0.0
        self.ready = self.pool.submit(_build, factory, arguments, threads)

    def time(self, *arguments: Any) -> tuple[float, Any]:
        self.ready.result()
        seconds, result, self.peak_mb = self.pool.submit(_time, arguments).result()
        return seconds, result


def time_command(command: Sequence[Any], output: Path = Path(os.devnull)) -> tuple[float, float]:
    """Seconds and peak megabytes. Call it from a process that has not imported torch, whose peak a child inherits."""
    with open(output, "wb") as file:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=file, stderr=subprocess.STDOUT)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def machine(threads: int, device: str = "cpu") -> str:
    from importlib.metadata import version

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    if device != "cpu":
        import torch

        processor = [f"{torch.cuda.get_device_name(device)} with {processor[0]}"]
    return f"{processor[0]}, {threads} threads, torch {version('torch')}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
