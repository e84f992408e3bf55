"""`mocamp sweep`: the Mask-Predict and MoCa papers' analyses, for the user's own model."""

from __future__ import annotations

import csv
import logging
import statistics
import time
from argparse import ArgumentParser, Namespace
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from mocamp.commands.helpers.flags import add_field_flags, add_out_flags
from mocamp.commands.helpers.metric_flags import METRIC_NAMES, add_metric_flags, metric_options
from mocamp.commands.helpers.plots import draw
from mocamp.commands.score import corpus_scores
from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.formats.agreement import check_not_reversed
from mocamp.formats.atomic import new_folder
from mocamp.formats.folder import Folder
from mocamp.formats.readers.base import Field
from mocamp.formats.text import named_languages, one_line, read_pairs
from mocamp.metrics import MetricOptions, build_metric
from mocamp.metrics.base import Comparison

if TYPE_CHECKING:
    from mocamp.api.model import Model
    from mocamp.api.results import Result

logger = logging.getLogger(__name__)

Table = list[dict[str, Any]]
TABLES = ("quality_speed", "repetition", "target_length", "length_beam", "position_accuracy")
FILES = tuple(f"{name}.{suffix}" for name in TABLES for suffix in ("csv", "png"))
SWEPT = {"passes": (1, 2, 4, 6, 10), "lengths": (1, 2, 3, 5), "beam": (1, 2, 5)}  # with their default values
TOLERANCE = 0.3  # the score that a recommendation may give up for speed


@dataclass(frozen=True)
class Run:
    decoding: Decoding
    results: list[Result]
    rows: list[list[float]]  # the metric's statistics for each sentence
    score: float
    speed: float  # sentences a second


class Bench:
    """A test set and a metric."""

    def __init__(
        self,
        source: Path,
        reference: Path,
        fields: Sequence[Field],
        folder: Folder,
        metric: str,
        options: MetricOptions | None,
    ) -> None:
        fields = [replace(field, language=code) for field, code in zip(fields, folder.languages, strict=True)]
        named = named_languages([source, reference], fields)
        check_not_reversed(f"--source {source} --ref {reference}", named, str(folder.path), folder.languages)
        pairs = list(read_pairs([source, reference], fields))
        if not any(source_text for source_text, _ in pairs):
            raise InputError(f"{source} is empty; there is nothing to decode")
        self.sources, self.references = (list(side) for side in zip(*pairs, strict=True))
        self.metric = build_metric(metric, self.references, options)

    def run(self, model: Model, decoding: Decoding, *, gold: bool = False) -> Run:
        """Decode and score the test set. With `gold`, decode it at the references' lengths."""
        model.decode(self.sources[:4], decoding)  # warm up
        started = time.perf_counter()
        nbest = decoding.lengths if _has(model, "lengths") else 1  # the whole length beam, for its table
        results = model.decode(self.sources, decoding, nbest=nbest, references=self.references if gold else None)
        speed = len(results) / (time.perf_counter() - started)
        batch = [
            Comparison([one_line(result.text)], [reference], source)
            for result, reference, source in zip(results, self.references, self.sources, strict=True)
        ]
        rows = [row for (row,) in self.metric.statistics(batch)]
        return Run(decoding, results, rows, self.score(rows), speed)

    def score(self, rows: Sequence[Sequence[float]]) -> float:
        return round(corpus_scores(self.metric, rows)[self.metric.name], 2)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--source", type=Path, required=True, metavar="FILE")
    parser.add_argument("--ref", type=Path, required=True, metavar="FILE")
    add_field_flags(parser, "--source-", "source")
    add_field_flags(parser, "--ref-", "target")
    add_out_flags(parser, "DIR")
    parser.add_argument("--against", type=Path, metavar="MODEL", help="an autoregressive model to set beside it")
    parser.add_argument("--passes", type=int, nargs="+", action="extend", metavar="T", help="(default: 1 2 4 6 10)")
    parser.add_argument("--lengths", type=int, nargs="+", action="extend", metavar="L", help="(default: 1 2 3 5)")
    parser.add_argument("--beams", type=int, nargs="+", action="extend", metavar="K", help="(default: 1 2 5)")
    parser.add_argument("--metric", default="bleu", metavar="NAME", help=METRIC_NAMES)
    add_metric_flags(parser)


def run(args: Namespace) -> None:
    names = ("passes", "lengths", "beams", "against", "metric", "device", "overwrite")
    given = {name: getattr(args, name) for name in names}
    fields = (args.source_field, args.ref_field)
    print(sweep(args.model, args.source, args.ref, args.out, fields=fields, options=metric_options(args), **given))


def sweep(
    model_path: Path,
    source: Path,
    reference: Path,
    out: Path,
    *,
    fields: Sequence[Field] = (Field("source"), Field("target")),
    passes: Sequence[int] | None = None,
    lengths: Sequence[int] | None = None,
    beams: Sequence[int] | None = None,
    against: Path | None = None,
    metric: str = "bleu",
    options: MetricOptions | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the tables and plots, and return the report."""
    from mocamp.api.model import Model
    from mocamp.commands.helpers.positions import accuracy_by_position, right_guesses
    from mocamp.families.base import Ability

    with new_folder(out, FILES, overwrite=overwrite, inputs=[source, reference]) as scratch:
        model = Model.open(model_path, device=device)
        bench = Bench(source, reference, fields, model.folder, metric, options)
        rival = against and Model.open(against, device=device)
        if rival and (not _has(rival, "beam") or _has(model, "beam")):
            raise InputError(
                "--against sets an autoregressive model beside a parallel one; give the parallel one first"
            )
        plans = _plans(model, {"lengths": lengths, "passes": passes, "beam": None if rival else beams})
        if rival:
            plans += _plans(rival, {"beam": beams})
        runs = [(owner, bench.run(owner, decoding)) for owner, decoding in tqdm(plans, unit="setting", disable=None)]

        own, name = [run for owner, run in runs if owner is model], bench.metric.name
        best = max(run.score for run in own)
        choice = max((run for run in own if run.score >= best - TOLERANCE), key=lambda run: run.speed)
        tables = {
            "quality_speed": [
                {**_setting(owner, run.decoding), name: run.score, "sentences_per_second": round(run.speed, 1)}
                for owner, run in runs
            ],
            "target_length": _by_target_length(bench, model, runs),
        }
        if _has(model, "passes"):
            tables["repetition"] = _repetition(bench, own)
        if _has(model, "lengths"):
            tables["length_beam"] = _length_beam(bench, model, own)
        left_to_right = rival or model
        if Ability.PREDICT_NEXT in left_to_right.family.abilities:
            guesses = right_guesses(left_to_right, bench.sources, bench.references)
            tables["position_accuracy"] = accuracy_by_position(guesses)
        for title, table in tables.items():
            with open(scratch / f"{title}.csv", "w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, table[0])
                writer.writeheader()
                writer.writerows(table)
            draw(title, table, name, scratch / f"{title}.png")
    flags = " ".join(f"--{key} {value}" for key, value in _setting(model, choice.decoding).items() if value != "")
    advice = f"Recommended: {flags} ({name} {choice.score:.2f}, {choice.speed:.0f} sentences a second), "
    advice += f"the fastest within {TOLERANCE} of the best, {best:.2f}."
    return "\n\n".join([*(_format(title, table) for title, table in tables.items()), advice])


def _has(model: Model, setting: str) -> bool:
    return setting in model.family.decoding_settings


def _plans(model: Model, given: dict[str, Sequence[int] | None]) -> list[tuple[Model, Decoding]]:
    """List every combination of the settings that were given, and of the others that the model has."""
    grid = {name: sorted(set(values or SWEPT[name])) for name, values in given.items() if values or _has(model, name)}
    settings: list[dict[str, Any]] = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    return [(model, model.decoding(**one)) for one in settings]


def _setting(model: Model, decoding: Decoding) -> dict[str, Any]:
    """Give a table's first cells, which are empty for the settings that the model does not have."""
    return {name: getattr(decoding, name) if _has(model, name) else "" for name in SWEPT}


def _by_target_length(bench: Bench, model: Model, runs: Sequence[tuple[Model, Run]]) -> Table:
    """Score each quartile of the references' lengths, for each number of passes at the widest beam."""
    sizes = [len(ids) - 1 for ids in model.folder.target.encode(bench.references)]
    edges = sorted({*(int(edge) for edge in statistics.quantiles(sizes * 2, method="inclusive")), max(sizes)})
    widest = {owner: owner.family.width(run.decoding) for owner, run in runs}
    table = []
    for owner, run in runs:
        if owner.family.width(run.decoding) == widest[owner]:
            for bucket, edge in enumerate(edges):
                rows = [row for row, size in zip(run.rows, sizes, strict=True) if bisect_left(edges, size) == bucket]
                if rows:
                    cells = {"up_to_tokens": edge, "sentences": len(rows), bench.metric.name: bench.score(rows)}
                    table.append({**_setting(owner, run.decoding), **cells})
    return table


def repeated_percent(rows: Sequence[Sequence[int]]) -> float:
    """Compute the share of tokens that equal the one before."""
    return round(100 * sum(a == b for row in rows for a, b in pairwise(row)) / max(sum(map(len, rows)), 1), 2)


def _repetition(bench: Bench, runs: Sequence[Run]) -> Table:
    """Count the repeated tokens after each number of passes, at the widest length beam."""
    return [
        {
            "passes": run.decoding.passes,
            bench.metric.name: run.score,
            "repeated_tokens_percent": repeated_percent([result.candidates[0].ids for result in run.results]),
        }
        for run in runs
        if run.decoding.lengths == runs[-1].decoding.lengths
    ]


def _length_beam(bench: Bench, model: Model, runs: Sequence[Run]) -> Table:
    """Score each length beam at the most passes, and then the references' own lengths."""
    name, fullest = bench.metric.name, runs[-1].decoding
    gold = [len(ids) - 1 for ids in model.folder.target.encode(bench.references)]

    def beam_row(label: int | str, run: Run) -> dict[str, Any]:
        pairs = zip(run.results, gold, strict=True)
        hits = sum(size in (len(one.ids) for one in result.candidates) for result, size in pairs)
        return {"lengths": label, name: run.score, "gold_length_in_beam_percent": round(100 * hits / len(gold), 1)}

    rows = [beam_row(run.decoding.lengths, run) for run in runs if run.decoding.passes == fullest.passes]
    return [*rows, beam_row("gold", bench.run(model, fullest, gold=True))]


def _format(title: str, table: Table) -> str:
    lines = [list(table[0]), *([str(cell) for cell in row.values()] for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        [title.replace("_", " ").capitalize(), *("  ".join(map(str.rjust, line, widths)) for line in lines)]
    )
