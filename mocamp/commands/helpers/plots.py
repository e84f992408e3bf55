"""A plot for each of the sweep's tables."""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def draw(title: str, table: list[Row], metric: str, path: Path) -> None:
    """Plot the table called `title`, and save it as an image."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), dpi=120, layout="constrained")
    axes = figure.subplots()

    def lines(x: str, y: str, series: Callable[[Row], str], rows: list[Row] = table) -> None:
        for label, group in groupby(rows, series):
            points = list(group)
            style = "s--k" if label.startswith("autoregressive") else "o-"
            axes.plot([row[x] for row in points], [row[y] for row in points], style, label=label)
        axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))

    if title == "quality_speed":
        lines("sentences_per_second", metric, _search_name)
        for row in table:
            if row["beam"] or row["lengths"] == table[0]["lengths"]:
                note = f"beam {row['beam']}" if row["beam"] else f"T = {row['passes']}"
                point = (row["sentences_per_second"], row[metric])
                axes.annotate(note, point, xytext=(4, 4), textcoords="offset points", fontsize=8)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.1)
    elif title == "target_length":
        lines("up_to_tokens", metric, lambda row: "autoregressive" if row["beam"] else f"T = {row['passes']}")
    elif title == "position_accuracy":
        lines("from_position", "accuracy_percent", lambda row: "autoregressive")
    elif title == "repetition":
        lines("passes", "repeated_tokens_percent", lambda row: "widest length beam")
    else:
        lines("lengths", metric, lambda row: "length beam", table[:-1])
        axes.axhline(table[-1][metric], color="k", linestyle=":", label="gold length")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path)


def _search_name(row: Row) -> str:
    if row["beam"]:
        return "autoregressive"
    return f"ℓ = {row['lengths']}" if row["lengths"] else "parallel"
