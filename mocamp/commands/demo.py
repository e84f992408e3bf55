"""`mocamp demo`: train a small CMLM on a toy corpus with fairseq's commands, and watch it decode."""

import re
import shlex
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import mocamp
from mocamp.commands.export import export
from mocamp.commands.helpers.flags import positive_integer
from mocamp.commands.helpers.toy import ToyPair, toy_corpus
from mocamp.commands.helpers.trace import format_trace, wants_colour
from mocamp.commands.prepare import Preparation, prepare
from mocamp.errors import InputError
from mocamp.formats.atomic import check_free

SPLITS = {"train": slice(400, None), "valid": slice(200), "test": slice(200, 400)}
TRAINING = """--task cmlm --criterion cmlm --arch cmlm_tiny --encoder-layers 2 --decoder-layers 3 --encoder-embed-dim 96
    --encoder-ffn-embed-dim 192 --dropout 0 --max-tokens 1024 --lr 0.004 --lr-scheduler polynomial_decay
    --no-epoch-checkpoints --num-workers 0 --distributed-world-size 1 --log-format simple --log-interval 200"""


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the corpus, run and model in this new folder")
    parser.add_argument("--updates", type=positive_integer, default=1600, help="(default: %(default)s)")


def run(args: Namespace) -> None:
    demo(args.out, args.updates)


def demo(out: Path | None, updates: int) -> None:
    """Make a corpus, train on it and decode it, in `out` or else in a temporary folder."""
    with ExitStack() as stack:
        out = out or Path(stack.enter_context(TemporaryDirectory()))
        check_free(out, False, ())
        data, run, model = out / "data", out / "run", out / "model"
        print("1. Generating a toy corpus: made-up English into an invented language with two word orders.", flush=True)
        corpus = toy_corpus(20_400, seed=0)
        prepare(Preparation(splits={name: _write(out, name, corpus[part]) for name, part in SPLITS.items()}), data)

        print("\n2. Training.", flush=True)
        length = f"--max-update {updates} --total-num-update {updates} --warmup-updates {updates // 10}"
        for line in _fairseq("train", data, [*TRAINING.split(), *length.split(), "--save-dir", str(run)]):
            if found := re.search(r"train_inner.* (loss=[\d.]+).*(length_accuracy=[\d.]+).*num_updates=(\d+)", line):
                print(f"   update {found[3]:>4}  {found[1]}  {found[2]}", flush=True)

        print("\n3. Decoding the test set.", flush=True)
        test = corpus[SPLITS["test"]]
        for passes in (1, 4):
            flags = (
                f"--task cmlm --iter-decode-max-iter {passes} --iter-decode-with-beam 3 --post-process sentencepiece"
            )
            lines = _fairseq("generate", data, [*flags.split(), "--path", str(run / "checkpoint_last.pt")])
            outputs = [line.rstrip("\n").split("\t") for line in lines if line.startswith("H-")]
            right = sum(text in test[int(name[2:])].targets for name, _, text in outputs)
            print(f"   T = {passes}: {right} of {len(outputs)} translations are exactly right", flush=True)

        export(run / "checkpoint_last.pt", data, model)
        _show_refinement(model, test)


def _write(out: Path, split: str, pairs: Sequence[ToyPair]) -> list[Path]:
    """Write a split as two aligned files."""
    out.mkdir(parents=True, exist_ok=True)
    paths = [out / f"toy-{split}.en", out / f"toy-{split}.xx"]
    paths[0].write_text("".join(f"{pair.source}\n" for pair in pairs), encoding="utf-8")
    paths[1].write_text("".join(f"{pair.targets[0]}\n" for pair in pairs), encoding="utf-8")
    return paths


def _fairseq(command: str, data: Path, flags: Sequence[str]) -> Iterator[str]:
    """Show one of fairseq's commands, run it in this Python, and yield its lines."""
    print(f"   $ fairseq-{command} {shlex.join([str(data), '--user-dir', 'mocamp', *flags])}", flush=True)
    arguments = [sys.executable, "-um", f"fairseq_cli.{command}", str(data), "--user-dir", mocamp.__path__[0], *flags]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as process:
        assert process.stdout is not None
        line = ""
        for line in process.stdout:
            yield line
    if process.returncode:
        raise InputError(f"fairseq-{command} failed: {line.strip()}")


def _show_refinement(path: Path, test: Sequence[ToyPair]) -> None:
    """Show the passes of the correctly translated test sentence that changed most on the way."""
    model = mocamp.load(path)
    results = model.results([pair.source for pair in test], passes=4, lengths=3, trace=True)

    def interest(index: int) -> tuple[bool, int]:
        passes = results[index].candidates[0].passes
        changed = sum(first != last for (first, _), (last, _) in zip(passes[0], passes[-1], strict=True))
        return results[index].text in test[index].targets, changed

    index, colour = max(range(len(test)), key=interest), wants_colour(sys.stdout)
    legend = "Yellow words changed, and cyan ones were predicted again." if colour else "[Words] were predicted again."
    print(f"\n4. One sentence, pass by pass. {legend}\n\nsource  {test[index].source}")
    print(format_trace(results[index].candidates[0].passes, model.folder.target.marks, colour), end="")
    print("right   {}\nor      {}".format(*test[index].targets))
