"""`mocamp score`: corpus scores, and the comparison of two systems."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mocamp.commands.helpers.flags import add_field_flags
from mocamp.commands.helpers.metric_flags import METRIC_NAMES, add_metric_flags, metric_options
from mocamp.errors import InputError
from mocamp.formats.readers.base import Field
from mocamp.formats.streams import STDIN, descriptor, label
from mocamp.formats.text import aligned, read_texts
from mocamp.metrics import Metric, MetricOptions, build_metric, reads_source
from mocamp.metrics.base import Comparison


def corpus_scores(metric: Metric, rows: Sequence[Sequence[float]]) -> dict[str, float]:
    """Add up the sentences' statistics, and turn the totals into scores."""
    return metric.summary([sum(column) for column in zip(*rows, strict=True)])


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--hyp", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    parser.add_argument("--source", type=Path, metavar="FILE", help="the sources, for a metric that reads them")
    parser.add_argument("--metric", nargs="+", action="extend", metavar="NAME", help=METRIC_NAMES)
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="another system, compared by paired bootstrap")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_field_flags(parser, "--hyp-", "text")
    add_field_flags(parser, "--ref-", "target")
    add_field_flags(parser, "--source-", "source")
    add_metric_flags(parser)


def run(args: Namespace) -> None:
    report = score(
        args.hyp,
        args.ref,
        args.metric or ["bleu"],
        baseline=args.baseline,
        fields=(args.hyp_field, args.ref_field),
        source=args.source,
        source_field=args.source_field,
        options=metric_options(args),
    )
    print(json.dumps(report) if args.json else format_report(report))


def score(
    hypothesis: Path,
    references: Sequence[Path],
    names: Sequence[str],
    *,
    baseline: Path | None = None,
    fields: tuple[Field | str, Field | str] = ("text", "target"),
    source: Path | None = None,
    source_field: Field | str = "source",
    options: MetricOptions | None = None,
) -> dict[str, Any]:
    """Report each score by name, and `signatures`. With a baseline, add its scores as `baseline`, and `p_values`."""
    for name in names:
        if source is None and reads_source(name):
            raise InputError(f"the metric {name} reads the sources too; add --source FILE")
    systems = [hypothesis, baseline] if baseline else [hypothesis]
    lines = _read_lines(systems, references, source, (*fields, source_field))
    first_references = [line.references[0] for line in lines]

    scores: dict[str, float] = {}
    signatures, baseline_scores, p_values = {}, {}, {}
    for name in dict.fromkeys(names):
        metric = build_metric(name, first_references, options)
        statistics = metric.statistics(lines)
        system_rows = [rows[0] for rows in statistics]
        scores.update(corpus_scores(metric, system_rows))
        signatures[metric.name] = metric.signature(len(references))
        if baseline:
            from mocamp.metrics.bootstrap import paired_bootstrap

            baseline_rows = [rows[1] for rows in statistics]
            baseline_scores.update(corpus_scores(metric, baseline_rows))
            p_values.update(paired_bootstrap(metric, system_rows, baseline_rows))
    comparison = {"baseline": baseline_scores, "p_values": p_values} if baseline else {}
    return {**scores, "signatures": signatures, **comparison}


def _read_lines(
    systems: Sequence[Path], references: Sequence[Path], source: Path | None, fields: Sequence[Field | str]
) -> list[Comparison]:
    """Read the systems' outputs, the references and any source side by side, each kind of file by its field."""
    sources = [source] if source else []
    paths = [*systems, *references, *sources]
    if sum(descriptor(path, STDIN) == STDIN for path in paths) > 1:
        raise InputError("only one file can come from standard input")
    kinds = zip((systems, references, sources), fields, strict=True)
    columns = [read_texts(path, field) for files, field in kinds for path in files]
    first_reference, first_source = len(systems), len(systems) + len(references)
    lines = [
        Comparison(row[:first_reference], row[first_reference:first_source], *row[first_source:])
        for row in aligned(paths, columns)
    ]
    if not lines:
        raise InputError(f"{label(systems[0])} is empty; there is nothing to score")
    return lines


def format_report(report: dict[str, Any]) -> str:
    """Lay out a report with one score on each line."""
    lines = []
    for name, value in report.items():
        if isinstance(value, float):
            line = f"{name:<10}{value:6.2f}"
            if "baseline" in report:
                other = report["baseline"][name]
                line += f"  baseline {other:5.2f}  {value - other:+.2f}  p = {report['p_values'][name]:.3f}"
            lines.append(f"{line}  {report['signatures'].get(name, '')}".rstrip())
    return "\n".join(lines)
