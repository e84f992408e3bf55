"""What the benchmarks share: clocks, processes to time things in, and tables."""

import logging
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

_state: dict[str, Any] = {}


def quiet() -> None:
    """Silence the libraries' logs and warnings."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def new_process() -> ProcessPoolExecutor:
    """Make one quiet process that shares no library's state with this one."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=quiet)


def _build(factory: Callable[..., Callable], arguments: tuple, threads: int) -> None:
    import torch

    torch.set_num_threads(threads)
    _state["run"] = factory(*arguments)


def clock() -> float:
    """Read the time in seconds, once any GPU that PyTorch uses has finished its work."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _time(arguments: tuple) -> tuple[float, Any, float]:
    started = clock()
    result = _state["run"](*arguments)
    seconds = clock() - started
    return seconds, result, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


class TimedProcess:
    """A process that times the function which `factory(*arguments)` builds, so that its peak memory is its own."""

    def __init__(self, factory: Callable[..., Callable], *arguments: Any, threads: int) -> None:
        self.pool, self.peak_mb = new_process(), 0.0
        self.ready = self.pool.submit(_build, factory, arguments, threads)

    def time(self, *arguments: Any) -> tuple[float, Any]:
        """Call the function, and give its seconds and its result."""
        self.ready.result()
        seconds, result, self.peak_mb = self.pool.submit(_time, arguments).result()
        return seconds, result


def time_command(command: Sequence[Any], output: Path = Path(os.devnull)) -> tuple[float, float]:
    """Run a command, and give its seconds and peak megabytes.

    Call it from a process that has not imported torch, whose peak a child inherits.
    """
    with open(output, "wb") as file:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=file, stderr=subprocess.STDOUT)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def machine(threads: int, device: str = "cpu") -> str:
    """Describe the machine, for the line above a table."""
    from importlib.metadata import version

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    if device != "cpu":
        import torch

        processor = [f"{torch.cuda.get_device_name(device)} with {processor[0]}"]
    return f"{processor[0]}, {threads} threads, torch {version('torch')}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
