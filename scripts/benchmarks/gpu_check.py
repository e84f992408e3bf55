"""Run the GPU benchmarks and tests, the most valuable first, and print each result as it comes.

It needs the extra `dev`, but no network and no corpus: the models have random weights, and the text is made up.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from benchmarks.decoding import internals, lineup
from benchmarks.decoding.workload import VOCABULARY, made_up_sentence

from mocamp.formats.binarized import binarized_writer
from mocamp.formats.folder import Folder

BUDGET = 470  # seconds


class Check(NamedTuple):
    title: str
    seconds: int  # kept for it. It also gets whatever the earlier ones left over
    command: list[Any]


def write_inputs(scratch: Path) -> None:
    """Write a base-size Transformer, made-up pairs of about a news sentence's length, and a data folder of them."""
    model = lineup.random_model("transformer", scratch)
    internals.write_random_model(model["model"], model["random_weights"])
    folder, draws = Folder.open(model["model"]), random.Random(0)
    lengths = [min(round(draws.gammavariate(4, 6)) + 3, 80) for _ in range(12_000)]
    (scratch / "data").mkdir()
    folder.save(scratch / "data")
    for language in folder.languages:
        texts = [made_up_sentence(length, length, draws) for length in lengths]
        (scratch / language).write_text("".join(f"{text}\n" for text in texts[:500]), encoding="utf-8")
        with binarized_writer(scratch / "data" / folder.binarized("train", language).name, VOCABULARY) as write:
            write(folder.source.encode(texts))


def checks(scratch: Path, device: str) -> list[Check]:
    """List what to run. A rehearsal on a CPU runs the same commands on far less."""

    def benchmark(name: str, *flags: Any, on_gpu: str, on_cpu: str) -> list[Any]:
        amounts = on_gpu if device == "cuda" else on_cpu
        return [sys.executable, "-m", f"benchmarks.{name}", *flags, "--device", device, *amounts.split()]

    def tests(chosen: str) -> list[Any]:
        marked = ["-m", "cuda", "-k", chosen] if device == "cuda" else ["-k", f"(cpu or graphs) and {chosen}"]
        return [sys.executable, "-m", "pytest", "-v", "--no-header", *marked]

    texts, moca_tests = [scratch / "src", scratch / "tgt"], "(precisions and moca and not cmlm)"
    decoding = benchmark(
        *("decoding", "--test", *texts, "--only", lineup.STOCK_CMLM, "mocamp CMLM, T=10", "--cores", 1),
        on_gpu="--seconds 1 --warm-up 2",
        on_cpu="--sentences 1 --rounds 1 --seconds 0.1",
    )
    moca = benchmark(
        *("moca", scratch / "transformer", *texts, "--bf16-products"),
        on_gpu="--batch 16 --target-tokens 30 --rounds 5",
        on_cpu="--candidates 2 --target-tokens 2 --rounds 1",
    )
    training = benchmark(
        *("training", scratch / "data", "--rounds", 1),
        on_gpu="--max-tokens 8192 --updates 40",
        on_cpu="--size tiny --max-tokens 128 --updates 2",
    )
    return [
        Check("Decoding, against stock fairseq's CMLM", 130, decoding),
        Check("MoCa on an autoregressive model, in fp16 and in bf16", 80, tests(moca_tests)),
        Check("A MoCa step in bf16, against the plain one", 50, moca),
        Check("CMLM training, against stock fairseq's", 80, training),
        Check("The other tests", 110, tests(f"not {moca_tests}")),
    ]


def run(command: list[Any], seconds: float) -> str:
    """Run a command for at most so long, and say how it ended."""
    process = subprocess.Popen(
        list(map(str, command)), start_new_session=True, env={**os.environ, "PYTHONUNBUFFERED": "1"}
    )
    try:
        return "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is a rehearsal")
    device, deadline = parser.parse_args().device, time.monotonic() + BUDGET
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; rehearse with --device cpu")

    outcomes = {}
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        waiting = checks(Path(name), device)
        while waiting:
            check, started = waiting.pop(0), time.monotonic()
            print(f"\n== {check.title}", flush=True)
            outcomes[check.title] = run(check.command, deadline - started - sum(later.seconds for later in waiting))
            print(f"== {outcomes[check.title]} after {time.monotonic() - started:.0f} seconds", flush=True)
    print("", *(f"{outcome}: {title}" for title, outcome in outcomes.items()), sep="\n")
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
