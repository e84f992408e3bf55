"""`mocamp demo`: run `mocamp train` and `mocamp calibrate` on a toy corpus, and try the translator."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

import mocamp
from mocamp.commands.helpers.flags import positive_integer
from mocamp.commands.helpers.toy import ToyPair, toy_corpus
from mocamp.formats.atomic import check_free

TRAINING_PAIRS, TEST_PAIRS, SHOWN_PAIRS = 1500, 200, 3
LANGUAGES = ("--source-lang", "en", "--target-lang", "xx")
SMALL_BATCHES = ("--max-tokens", "384")


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: a new mocamp-demo-* here)")
    parser.add_argument("--updates", type=positive_integer, default=500, help="(default: %(default)s)")


def run(args: Namespace) -> None:
    demo(args.out or Path(mkdtemp(prefix="mocamp-demo-", dir=".")), args.updates)


def demo(out: Path, updates: int) -> None:
    """Make a corpus, a translator and a calibrated copy of its teacher, and keep them all in `out`."""
    check_free(out, False, ())
    out.mkdir(parents=True, exist_ok=True)
    corpus, translator, calibrated = out / "toy.tsv", out / "translator", out / "calibrated"
    teacher = out / "translator.work/teacher"

    print(f"== Writing a toy corpus, from made-up English into an invented language, to {corpus}")
    pairs = toy_corpus(TEST_PAIRS + TRAINING_PAIRS, seed=0, subject_first=0.95)
    test, training = pairs[:TEST_PAIRS], pairs[TEST_PAIRS:]
    corpus.write_text("".join(f"{pair.source}\t{pair.targets[0]}\n" for pair in training), encoding="utf-8")

    _show_and_run("train", corpus, "--out", translator, *LANGUAGES, "--max-update", updates, *SMALL_BATCHES)
    _show_and_run("calibrate", teacher, "--train", corpus, "--out", calibrated, "--max-update", max(updates // 25, 1))

    print(f"\n== Translating {TEST_PAIRS} new sentences")
    _report("The teacher", mocamp.load(teacher).generate([pair.source for pair in test]), test)
    _report("The calibrated teacher", mocamp.load(calibrated).generate([pair.source for pair in test]), test)
    outputs = mocamp.load(translator).generate([pair.source for pair in test], fast=True)
    _report("The one-pass translator", outputs, test)
    for pair, output in zip(test[:SHOWN_PAIRS], outputs, strict=False):
        print(f"\nsource  {pair.source}\noutput  {output}\nright   {pair.targets[0]}")
    command = shlex.join(["mocamp", "generate", str(translator), "--fast"])
    print(f"\nThe models are in {out}. Next, try a sentence:\necho 'the old fox greets a queen' | {command}")


def _show_and_run(*words: object) -> None:
    """Print a command as a user would type it after `mocamp`, and run it."""
    from mocamp.commands.driver.stages import run_mocamp

    line = ["mocamp", *map(str, words)]
    print(f"\n== {shlex.join(line)}", flush=True)
    run_mocamp(line)


def _report(name: str, outputs: Sequence[str], test: Sequence[ToyPair]) -> None:
    right = sum(output in pair.targets for output, pair in zip(outputs, test, strict=True))
    print(f"{name} gets {right} of {len(test)} exactly right.")
