"""The figures as Markdown tables, as JSON and as a plot."""

import json
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from benchmarks.decoding.contender import BATCH_1, BATCHED
from benchmarks.decoding.lineup import (
    CTRANSLATE2_BEAM,
    CTRANSLATE2_GREEDY,
    CTRANSLATE2_IMPORTED,
    STOCK_CMLM,
    TRANSFORMERS,
)
from benchmarks.decoding.rounds import Figure
from benchmarks.harness import print_table

RIVALS = {
    STOCK_CMLM: "stock CMLM",
    **{name: name for name in (CTRANSLATE2_BEAM, CTRANSLATE2_GREEDY, TRANSFORMERS, CTRANSLATE2_IMPORTED)},
}
MARKERS = {"ours": "o", "ctranslate": "s", "stock": "^", "hugging_face": "D"}


def versions() -> str:
    """Name the installed versions of the other libraries that are timed."""
    return ", ".join(f"{name} {version(name)}" for name in ("ctranslate2", "onnxruntime") if find_spec(name))


def by_name(figures: list[Figure], mode: str) -> dict[str, Figure]:
    """Pick one mode's figures."""
    return {figure.choice.contender.name: figure for figure in figures if figure.choice.mode == mode}


def print_tables(figures: list[Figure], conditions: str) -> None:
    """Print a table for each mode, with how many times as fast as each rival every contender is."""
    print(f"{conditions}. Milliseconds a sentence from text to text, the median of {len(figures[0].rounds)} rounds.\n")
    scored = any(figure.bleu is not None for figure in figures)
    for mode in (BATCH_1, BATCHED):
        column = by_name(figures, mode)
        rivals = [name for name in RIVALS if name in column]
        header = [mode, "ms", "Range", "Setting", "Sentences", *(f"× {RIVALS[name]}" for name in rivals)]
        rows = []
        for name, figure in column.items():
            spread = f"{min(figure.rounds):.2f}–{max(figure.rounds):.2f}"
            row = [name, f"{figure.milliseconds:.2f}", spread, figure.choice.setting, figure.sentences]
            row += [f"{column[rival].milliseconds / figure.milliseconds:.2f}" for rival in rivals]
            if scored:
                row += ["–" if score is None else f"{score:.2f}" for score in (figure.bleu, figure.chrf)]
            rows.append(row)
        print_table([*header, "BLEU", "chrF"] if scored else header, rows)


def print_precisions(figures: list[Figure]) -> None:
    """Print what each precision scored. It depends on the processor: without VNNI, CTranslate2's int8 loses more."""
    for name, figure in by_name(figures, BATCHED).items():
        scores = [f"{bleu:.2f} in {precision}" for precision, bleu in figure.choice.bleu_by_precision.items()]
        if scores:
            print(f"- BLEU of {name}: {', '.join(scores)}.")


def write_json(figures: list[Figure], conditions: str, path: Path) -> None:
    """Write every figure with its rounds and its probe, in which null marks a hopeless setting."""
    records = [
        {
            "contender": figure.choice.contender.name,
            "mode": figure.choice.mode,
            "setting": asdict(figure.choice.setting),
            "milliseconds": figure.milliseconds,
            "rounds": figure.rounds,
            "sentences": figure.sentences,
            "bleu": figure.bleu,
            "chrf": figure.chrf,
            "probe": {str(setting): time for setting, time in figure.choice.trials.items()},
            "bleu_by_precision": figure.choice.bleu_by_precision,
        }
        for figure in figures
    ]
    text = json.dumps({"conditions": conditions, "figures": records}, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def plot(figures: list[Figure], path: Path) -> None:
    """Draw BLEU against speed, in a panel for each mode. A batch-1 sample has no score, and takes the batched one."""
    from matplotlib.figure import Figure as Picture
    from matplotlib.ticker import LogLocator

    picture = Picture(figsize=(10, 3.8), dpi=110, layout="constrained")
    panels = picture.subplots(1, 2, sharex=True, sharey=True)
    batched = by_name(figures, BATCHED)
    for axes, mode in zip(panels, (BATCH_1, BATCHED), strict=True):
        for name, figure in by_name(figures, mode).items():
            bleu = batched[name].bleu if figure.bleu is None else figure.bleu
            axes.plot(1000 / figure.milliseconds, bleu, MARKERS[figure.choice.contender.engine], label=name)
        axes.set(title=mode, xlabel="Sentences a second, each at its best setting", xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(alpha=0.3, which="both")
    panels[0].set_ylabel("BLEU")
    picture.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", fontsize=8)
    picture.savefig(path)
