"""Decoding speed: mocamp, stock fairseq, and CTranslate2 if it is installed.

Without model folders, the models are of base size with random weights, and the texts supply only their lengths.
With them, the texts are translated and scored.
"""

import argparse
import os
import random
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median

from benchmarks import decoders, schedules
from benchmarks.harness import Contender, machine, print_table

from mocamp.commands.score import corpus_scores
from mocamp.formats.architecture import network_class, network_config
from mocamp.formats.dictionary import write_dictionary
from mocamp.formats.folder import Folder
from mocamp.formats.text import read_pairs
from mocamp.formats.trained import write_model
from mocamp.metrics import build_metric
from mocamp.symbols import EOS, SPECIAL_SYMBOLS

VOCABULARY = 32_000
BASE = {"embed_dim": 512, "ffn_embed_dim": 2048, "layers": 6, "attention_heads": 8}
STOCK_CMLM = "stock CMLM, T=10, ℓ=5"


def random_model(path: Path, arch: str) -> Path:
    arguments = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in BASE.items()}
    arguments.update(arch=arch, share_all_embeddings=True)
    network = network_class(arguments)(network_config(arguments, VOCABULARY, VOCABULARY))
    network.initialize()
    path.mkdir()
    folder = Folder(path=path, source_lang="src", target_lang="tgt")
    for language in ("src", "tgt"):
        write_dictionary(folder.dictionary(language), [*SPECIAL_SYMBOLS, *(f"w{i}" for i in range(4, VOCABULARY))])
    write_model(path, arguments, network, folder)
    return path


def entries(args: argparse.Namespace) -> dict[str, tuple]:
    """Each contender's factory, model folder, settings and batch sizes."""
    paper = {"passes": 10, "lengths": 5}
    stock_paper = {"iter_decode_max_iter": 9, "iter_decode_force_max_iter": True, "iter_decode_with_beam": 5}
    found = {
        STOCK_CMLM: (decoders.stock, args.stock_cmlm, stock_paper, args.batches),
        "mocamp CMLM, T=10, ℓ=5": (decoders.ours, args.cmlm, paper, args.batches),
        "mocamp CMLM, --fast": (decoders.ours, args.cmlm, {**paper, "fast": True}, args.batches),
        "mocamp CMLM, T=4, ℓ=5": (decoders.ours, args.cmlm, {**paper, "passes": 4}, args.batches),
        "mocamp CMLM, T=4, --fast": (decoders.ours, args.cmlm, {**paper, "passes": 4, "fast": True}, args.batches),
        "stock beam 5": (decoders.stock, args.teacher, {"beam": 5}, args.beam_batches),
        "mocamp beam 5": (decoders.ours, args.teacher, {"beam": 5}, args.beam_batches),
    }
    if args.replay:
        recorded = schedules.record(*args.replay)
        found["mocamp CMLM, --fast, replayed"] = (decoders.replayed, args.cmlm, recorded, args.batches)
    if find_spec("ctranslate2"):
        found["CTranslate2 int8 beam 5"] = (decoders.ctranslate2, args.teacher, 5, args.beam_batches)
        found["CTranslate2 int8 greedy"] = (decoders.ctranslate2, args.teacher, 1, args.beam_batches)
    return {name: entry for name, entry in found.items() if entry[1] and re.search(args.only, name)}


def spread(count: int, size: int, sentences: int) -> list[range]:
    """Batches at evenly spaced quantiles of a test set that is sorted by length."""
    batches = max(sentences // size, 1)
    middles = ((2 * index + 1) * count // (2 * batches) for index in range(batches))
    return [range(max(middle - size // 2, 0), min(middle - size // 2 + size, count)) for middle in middles]


def run(args: argparse.Namespace, trained: bool) -> None:
    pairs = sorted(read_pairs(args.texts, ("source", "target")), key=lambda pair: len(pair[0]))
    # A 32,000-piece vocabulary gives about 1.2 pieces for each word or punctuation mark.
    sizes = [[round(1.2 * len(re.findall(r"\w+|[^\w\s]", text))) + 2 for text in pair] for pair in pairs]
    draws, table = random.Random(0), entries(args)
    made_up = [
        [decoders.LENGTH_CODE + n, *(draws.randrange(4, VOCABULARY) for _ in range(s - 1)), EOS] for s, n in sizes
    ]
    folders = {name: Folder.open(entry[1]) for name, entry in table.items()}
    sources = {
        name: f.source.encode([pair[0] for pair in pairs]) if trained else made_up for name, f in folders.items()
    }
    contenders = {
        name: Contender(factory, path, args.device, not trained, settings, threads=args.threads)
        for name, (factory, path, settings, _) in table.items()
    }
    for name, contender in contenders.items():
        contender.time(sources[name][:2])

    times: dict[tuple[str, int], list[float]] = {}
    outputs: dict[str, list[list[int]]] = {}
    for _ in range(args.warm_up + args.rounds):
        for size in sorted({*args.batches, *args.beam_batches}):
            whole = trained and size > 1
            batches = spread(len(pairs), size, args.sentences)
            if whole:
                batches = [range(start, min(start + size, len(pairs))) for start in range(0, len(pairs), size)]
            # Scale the sample's time to a sentence of the test set's mean length.
            share = sum(sizes[index][1] for batch in batches for index in batch) / mean(pair[1] for pair in sizes)
            for name, contender in contenders.items():
                if size in table[name][3]:
                    results = [contender.time([sources[name][i] for i in batch]) for batch in batches]
                    times.setdefault((name, size), []).append(1000 * sum(seconds for seconds, _ in results) / share)
                    if whole:
                        outputs[name] = [row for _, rows in results for row in rows]

    metric, rows = build_metric("bleu", [pair[1] for pair in pairs]), []
    columns = sorted({size for _, size in times})
    ms = {key: median(values[args.warm_up :]) for key, values in times.items()}
    best = {name: min(value for (owner, _), value in ms.items() if owner == name) for name in table}
    for name, contender in contenders.items():
        row = [name, *(f"{ms[name, size]:.1f}" if (name, size) in ms else "" for size in columns)]
        first, reference = (name, columns[0]), STOCK_CMLM if STOCK_CMLM in table else next(iter(table))
        row += [
            f"{ms[reference, columns[0]] / ms[first]:.2f}",
            f"{best[reference] / best[name]:.2f}",
            f"{contender.peak_mb:.0f}",
        ]
        if name in outputs:
            texts = (folders[name].target.decode(ids) for ids in outputs[name])
            statistics = [metric.statistics([text], [pair[1]])[0] for text, pair in zip(texts, pairs, strict=True)]
            row.append(f"{corpus_scores(metric, statistics)['bleu']:.2f}")
        rows.append(row)
    print(f"{machine(args.threads, args.device)}. Milliseconds a sentence, the median of {args.rounds} rounds.\n")
    header = [
        "Decoder",
        *(f"Batch {size}" for size in columns),
        f"Speed-up, batch {columns[0]}",
        "Speed-up, best batch",
    ]
    print_table([*header, "Peak MB", *["BLEU"] * bool(outputs)], rows)
    if args.plot and outputs:
        plot({row[0]: (float(row[-1]), [ms[row[0], columns[0]], best[row[0]]]) for row in rows}, columns[0], args.plot)


def plot(points: dict[str, tuple[float, list[float]]], first_batch: int, path: Path) -> None:
    """Each contender's BLEU against its speed, at the first batch size and at its best."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), dpi=110, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for index, (axes, title) in enumerate(zip(panels, (f"Batch {first_batch}", "Best batch"), strict=True)):
        for name, (bleu, times) in points.items():
            axes.plot(1000 / times[index], bleu, "o" if "CMLM" in name else "s", label=None if index else name)
        axes.set(title=title, xlabel="Sentences a second", ylabel=None if index else "BLEU", xlim=0)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize=8)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs=2, metavar="FILE", help="a test set's sources and references")
    for name in ("cmlm", "stock-cmlm", "teacher"):
        parser.add_argument(f"--{name}", type=Path, metavar="MODEL")
    parser.add_argument("--replay", type=Path, nargs=2, metavar=("CMLM", "SOURCES"), help="see schedules.py")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16], help="for the CMLMs")
    parser.add_argument("--beam-batches", type=int, nargs="+", default=[1, 16, 64], help="for the others")
    parser.add_argument("--sentences", type=int, default=8, help="the sample for each batch size; at least a batch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm-up", type=int, default=0, help="untimed rounds; CUDA graphs are recorded in two")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the contenders whose names match")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw trained models' BLEU against their speed")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trained = any((args.cmlm, args.stock_cmlm, args.teacher))
        if not trained:
            archs = ("cmlm_base", "cmlm_transformer", "transformer")
            args.cmlm, args.stock_cmlm, args.teacher = (random_model(Path(scratch, arch), arch) for arch in archs)
        run(args, trained)


if __name__ == "__main__":
    main()
