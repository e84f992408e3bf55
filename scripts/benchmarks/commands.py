"""Whole commands, start-up included: time against the stock tools, and memory against the number of lines."""

import argparse
import os
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.harness import machine, print_table, time_command

import mocamp
from mocamp.formats.text import read_pairs


def write(path: Path, lines: object) -> Path:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a CMLM's folder")
    parser.add_argument("data", type=Path, help="its data folder, with a test split")
    parser.add_argument("teacher", type=Path, help="an autoregressive model's folder, with the same tokenizer")
    parser.add_argument("--lines", type=int, nargs="*", default=[100_000, 1_000_000], help="for the memory table")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    sources, targets = zip(*read_pairs([args.data / "test.jsonl"], ("source", "target")), strict=True)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source, reference = write(scratch / "source", sources), write(scratch / "reference", targets)
        out, generate = scratch / "out", ["mocamp", "generate", args.model, "--input"]
        score = ["mocamp", "score", "--hyp", out, "--ref", reference, "--metric"]
        setting = ["--iter-decode-max-iter", 4, "--iter-decode-with-beam", 2, "--post-process", "sentencepiece"]
        small = [scratch / "small", "--user-dir", mocamp.__path__[0]]  # the test pairs as every split
        splits = [word for split in ("--train", "--valid", "--test") for word in (split, source, reference)]
        time_command(["mocamp", "prepare", *splits, "--tokenizer-from", args.data, "--out", small[0]])
        cmlm, teacher = (["--path", folder / "model.pt"] for folder in (args.model, args.teacher))
        plugin, distill = [*small, "--task", "cmlm", *cmlm], ["mocamp", "distill", small[0], "--teacher", args.teacher]
        validation = ["--eval-bleu", "--eval-bleu-args", '{"iter_decode_max_iter": 4, "iter_decode_with_beam": 2}']
        rouge = [f"--target_filepattern={reference}", f"--prediction_filepattern={out}", f"--output_filename={out}.csv"]
        commands = {
            "mocamp --help": ["mocamp", "--help"],
            "mocamp generate, 1 line": [*generate, write(scratch / "one", sources[:1])],
            "mocamp generate, T=4, ℓ=2": [
                *generate,
                source,
                "--output",
                out,
                "--overwrite",
                "--passes",
                4,
                "--lengths",
                2,
            ],
            "fairseq-generate --task cmlm, the same": ["fairseq-generate", *plugin, *setting],
            "fairseq-validate --eval-bleu, the same": ["fairseq-validate", *plugin, *validation],
            "mocamp distill, beam 5": [*distill, "--overwrite", "--out", scratch / "distilled"],
            "stock fairseq-generate, the same": ["fairseq-generate", *small, *teacher, "--max-tokens", 2048],
            "mocamp score, BLEU and chrF": [*score, "bleu", "chrf"],
            "sacrebleu, the same": ["sacrebleu", reference, "-i", out, "-m", "bleu", "chrf"],
            "mocamp score, ROUGE": [*score, "rouge", "--language", "en"],
            "rouge-score, the same": [
                sys.executable,
                "-m",
                "rouge_score.rouge",
                *rouge,
                "--use_stemmer",
                "--noaggregate",
                "--rouge_types=rouge1,rouge2,rougeL,rougeLsum",
            ],
        }
        rounds = [[time_command(command) for command in commands.values()] for _ in range(args.rounds)]
        if rounds:
            print(f"{machine(os.cpu_count() or 1)}. {len(sources):,} lines, the median of {args.rounds} runs.\n")
            rows = [
                [label, f"{median(seconds for seconds, _ in runs):.2f}", f"{runs[-1][1]:.0f}"]
                for label, runs in zip(commands, zip(*rounds, strict=True), strict=True)
            ]
            print_table(["Command", "Seconds", "Peak MB"], rows)

        rows = []
        for count in args.lines:
            big = [
                write(scratch / f"big{side}", islice(cycle(texts), count))
                for side, texts in enumerate((sources, targets))
            ]
            prepare = [
                "mocamp",
                "prepare",
                "--train",
                *big,
                "--valid",
                source,
                reference,
                "--out",
                scratch / f"data{count}",
            ]
            # The model's work is the same for each window of lines, so keep it small.
            cheap = [*generate, big[0], "--passes", 1, "--lengths", 1]
            rows.append(
                [f"{count:,}", *(f"{value:.0f}" for command in (prepare, cheap) for value in time_command(command))]
            )
        if rows:
            print_table(
                ["Lines", "prepare, seconds", "prepare, peak MB", "generate, seconds", "generate, peak MB"], rows
            )


if __name__ == "__main__":
    main()
