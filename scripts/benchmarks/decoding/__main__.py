"""Compare the decoding speed of mocamp, stock fairseq and CTranslate2, each at its best setting.

With model folders, the test set is translated and scored. Without, the models are of base size with random weights,
and the test set supplies only its lengths. "Batch 1" is latency: one call for each sentence. "Batched" is throughput.
"""

import argparse
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.decoding import internals, lineup, report
from benchmarks.decoding.contender import Contender
from benchmarks.decoding.probe import choose_settings
from benchmarks.decoding.rounds import time_rounds
from benchmarks.decoding.runner import Runner
from benchmarks.decoding.workload import Workload
from benchmarks.harness import machine, quiet

from mocamp.errors import InputError


def positive_integer(text: str) -> int:
    """Read a flag's value, which must be 1 or more."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_flags() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(prog="scripts/benchmark decoding", description=__doc__)
    add = parser.add_argument
    add("--test", type=Path, nargs=2, required=True, metavar=("SOURCE", "REFERENCE"))
    add("--teacher", type=Path, metavar="MODEL", help="an autoregressive model")
    add("--imported", type=Path, metavar="MODEL", help="a folder from mocamp import, decoded with its settings")
    add("--shallow", type=Path, metavar="MODEL", help="an autoregressive student with a shallow decoder")
    add("--cmlm", type=Path, metavar="MODEL", help="a CMLM, decoded with its folder's settings")
    add("--stock-cmlm", type=Path, metavar="MODEL", help="stock fairseq's CMLM")
    add("--student", type=Path, action="append", default=[], metavar="MODEL", help="a one-pass model; repeatable")
    add("--replay", type=Path, nargs=2, metavar=("CMLM", "SOURCES"), help="at base size; see schedules.py")
    add("--only", nargs="+", default=[""], metavar="NAME", help="run the contenders whose names hold one of these")
    add("--sentences", type=positive_integer, help="keep only this many test sentences, for a rehearsal")
    add("--rounds", type=positive_integer, default=3, help="(default: %(default)s)")
    add("--warm-up", type=int, default=0, help="untimed rounds; CUDA graphs are recorded in two")
    add("--seconds", type=float, default=3, help="aim at this for each figure in a round (default: %(default)s)")
    add("--tolerance", type=float, default=0.3, help="the BLEU that a precision may lose (default: %(default)s)")
    add("--cores", type=positive_integer, default=2, help="the most threads or workers (default: %(default)s)")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--json", type=Path, metavar="FILE", help="write the figures, with every round and every probed setting")
    add("--plot", type=Path, metavar="FILE", help="draw trained models' BLEU against their speed")
    args = parser.parse_args()

    args.trained = any((args.teacher, args.imported, args.shallow, args.cmlm, args.stock_cmlm, args.student))
    if args.seconds <= 0 or args.tolerance < 0 or args.warm_up < 0:
        parser.error("--seconds must be above 0, and --tolerance and --warm-up at least 0")
    if args.plot and not args.trained:
        parser.error("--plot needs BLEU, and so model folders")
    if args.replay and args.trained:
        parser.error("--replay is for random weights; leave out the model folders")
    for path in filter(None, (args.json, args.plot)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} for {path.name}")
    return args


def select(contenders: list[Contender], names: list[str]) -> list[Contender]:
    """Keep the contenders that can run here and whose names hold one of `names`, ignoring case."""
    if not find_spec("ctranslate2"):
        print("CTranslate2 is left out; add it with pip install ctranslate2", file=sys.stderr)
        contenders = [one for one in contenders if one.engine != "ctranslate"]
    for name in names:
        if not any(name.lower() in one.name.lower() for one in contenders):
            known = "; ".join(one.name for one in contenders)
            raise InputError(f"no contender's name holds {name!r}; they are: {known}")
    return [one for one in contenders if any(name.lower() in one.name.lower() for name in names)]


def with_model_ready(contender: Contender, scratch: Path) -> Contender:
    """Write a contender's random weights and convert its model, if it needs either and no other contender has."""
    if contender.random_weights and not contender.model.exists():
        internals.write_random_model(contender.model, contender.random_weights)
    internals.check_model_folder(contender.model)
    if contender.engine == "ctranslate":
        return replace(contender, model=internals.exported(contender.model, "ctranslate2", scratch))
    if contender.prefix is not None:
        return replace(contender, model=internals.exported(contender.model, "hf", scratch))
    return contender


def run(args: argparse.Namespace, scratch: Path) -> None:
    """Prepare the contenders, probe for their best settings, time those, and report."""
    workload = Workload.read(args.test, real_text=args.trained, limit=args.sentences)
    everyone = lineup.trained(args) if args.trained else lineup.base_size(args, scratch)
    contenders = [with_model_ready(one, scratch) for one in select(everyone, args.only)]

    with closing(Runner(workload, cores=args.cores, device=args.device)) as runner:
        choices = []
        for contender in contenders:
            choices += choose_settings(runner, contender, seconds=args.seconds, tolerance=args.tolerance)
        figures = time_rounds(runner, choices, rounds=args.rounds, warm_up=args.warm_up, seconds=args.seconds)

    conditions = f"{machine(args.cores, args.device)}, {report.versions()}"
    report.print_tables(figures, conditions)
    report.print_precisions(figures)
    if args.json:
        report.write_json(figures, conditions, args.json)
    if args.plot:
        report.plot(figures, args.plot)


if __name__ == "__main__":
    quiet()
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(parse_flags(), Path(folder))
        except InputError as error:
            raise SystemExit(f"error: {error}") from None
