"""CMLM training through `fairseq-train`: ours against stock fairseq's, at the same size and batch."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import machine, print_table, time_command

import mocamp

SIZES = {"tiny": (128, 256, 4, 4), "base": (512, 2048, 6, 8)}
CONTENDERS = {
    "stock": "--task translation_lev --noise random_mask --arch cmlm_transformer --criterion nat_loss",
    "mocamp": "--task cmlm --criterion cmlm --arch cmlm_base",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data folder with a joined dictionary")
    parser.add_argument("--size", choices=SIZES, default="base")
    parser.add_argument("--max-tokens", type=int, default=2048)
    parser.add_argument("--updates", type=int, default=4, help="the first is not timed")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="a GPU trains with --fp16")
    parser.add_argument("--bf16-products", action="store_true", help="for mocamp, in the place of --fp16")
    args = parser.parse_args()

    sizes = zip(("embed-dim", "ffn-embed-dim", "layers", "attention-heads"), SIZES[args.size], strict=True)
    shared = [f"--{side}-{name}={size}" for name, size in sizes for side in ("encoder", "decoder")]
    shared += f"""--encoder-normalize-before --decoder-normalize-before --share-all-embeddings --dropout 0.3
        --label-smoothing 0.1 --optimizer adam --lr 1e-4 --clip-norm 1 --weight-decay 0.01
        --max-update {args.updates} --disable-validation --no-save --num-workers 0 --log-format json --log-interval 1
        --max-tokens {args.max_tokens} --required-batch-size-multiple 1""".split()
    precisions = dict.fromkeys(CONTENDERS, ["--cpu"] if args.device == "cpu" else ["--fp16"])
    if args.bf16_products:
        precisions["mocamp"] = ["--bf16-products", *(["--cpu"] if args.device == "cpu" else [])]
    speeds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        for _ in range(args.rounds):
            for name, flags in CONTENDERS.items():
                command = ["fairseq-train", args.data, "--user-dir", mocamp.__path__[0], "--save-dir", scratch]
                peaks[name] = time_command([*command, *flags.split(), *precisions[name], *shared], log)[1]
                lines = [line.partition("train_inner | ")[2] for line in log.read_text().splitlines()]
                records = [json.loads(line) for line in lines if line][1:]
                # Stock's count includes a BOS for each sentence, which is no target token.
                real = (1 - (name == "stock") * float(r["bsz"]) / float(r["wpb"]) for r in records)
                speeds[name] += [float(record["wps"]) * share for record, share in zip(records, real, strict=True)]

    print(f"{machine(os.cpu_count() or 1, args.device)}. The median of {len(speeds['stock'])} updates.\n")
    rows = [
        [name, f"{median(values):.0f}", f"{median(values) / median(speeds['stock']):.2f}", f"{peaks[name]:.0f}"]
        for name, values in speeds.items()
    ]
    print_table(["Trainer", "Target tokens a second", "Speed-up", "Peak host MB"], rows)


if __name__ == "__main__":
    main()
