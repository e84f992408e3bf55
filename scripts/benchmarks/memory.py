"""The peak memory of `fairseq-train --task moca`: by candidates and their length, and over many updates."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.harness import machine, print_table, time_command

import mocamp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Transformer's or a BART's folder")
    parser.add_argument("data", type=Path)
    parser.add_argument("--arch", default="transformer")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--candidates", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--lengths", type=int, nargs="+", default=[20, 80])
    parser.add_argument("--updates", type=int, nargs="+", default=[100, 1000], help="of one source and four candidates")
    args = parser.parse_args()

    def peak(flags: str) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            command = ["fairseq-train", args.data, "--user-dir", mocamp.__path__[0], "--save-dir", scratch]
            command += ["--finetune-from-model", args.model / "model.pt", "--eval-bleu-args", '{"beam": 1}']
            flags += f" --task moca --arch {args.arch} --moca-metric bleu --num-workers 0 --save-interval-updates 0"
            return f"{time_command([*command, *flags.split()])[1]:.0f}"

    print(f"{machine(os.cpu_count() or 1)}. Peak megabytes.\n")
    step = (
        f"--max-update 3 --batch-size {args.batch} --moca-candidates {{0}} --moca-min-len {{1}} --moca-max-len-b {{1}}"
    )
    print_table(
        ["K", *(f"{length} tokens" for length in args.lengths)],
        [[count, *(peak(step.format(count, length)) for length in args.lengths)] for count in args.candidates],
    )
    long = "--batch-size 1 --batch-size-valid 64 --moca-candidates 4 --max-update"
    print_table(["Updates", "Peak"], [[updates, peak(f"{long} {updates}")] for updates in args.updates])


if __name__ == "__main__":
    main()
