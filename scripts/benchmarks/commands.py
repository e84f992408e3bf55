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


def joined(sentences: tuple[str, ...]) -> str:
    """Run sentences together as one, which `generate` will not split again."""
    return ", ".join([*(sentence.rstrip(".") for sentence in sentences[:-1]), sentences[-1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a CMLM's folder")
    parser.add_argument("data", type=Path, help="its data folder, with a test split")
    parser.add_argument("teacher", type=Path, help="an autoregressive model's folder, with the same tokenizer")
    parser.add_argument("--lines", type=int, nargs="*", default=[100_000, 1_000_000], help="for the memory table")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--join", type=int, default=1, metavar="N", help="make each input of N test sentences")
    parser.add_argument("--only", default="", metavar="TEXT", help="time the commands whose names hold this")
    args = parser.parse_args()
    sides = zip(*read_pairs([args.data / "test.jsonl"], ("source", "target")), strict=True)
    sources, targets = (
        [joined(side[start : start + args.join]) for start in range(0, len(side), args.join)] for side in sides
    )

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
        plugin, seq2seq = [*small, "--task", "cmlm", *cmlm], [*small, "--task", "seq2seq", *teacher]
        by_teacher = ["mocamp", "generate", args.teacher, "--input", source]
        distill = [
            "mocamp",
            "distill",
            small[0],
            "--teacher",
            args.teacher,
            "--overwrite",
            "--out",
            scratch / "distilled",
        ]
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
            "beam 5: mocamp generate": by_teacher,
            "beam 5: mocamp generate --fast": [*by_teacher, "--fast"],
            "beam 5: mocamp distill": distill,
            "beam 5: mocamp distill --fast": [*distill, "--fast"],
            "beam 5: fairseq-validate --task seq2seq --eval-bleu": ["fairseq-validate", *seq2seq, "--eval-bleu"],
            "beam 5: fairseq-generate --task seq2seq": ["fairseq-generate", *seq2seq],
            "beam 5: stock fairseq-generate": ["fairseq-generate", *small, *teacher, "--max-tokens", 2048],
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
        commands = {label: command for label, command in commands.items() if args.only in label}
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
