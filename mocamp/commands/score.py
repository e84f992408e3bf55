"""`mocamp score`: corpus scores, and the comparison of two systems."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mocamp.errors import InputError
from mocamp.formats.text import STANDARD_STREAM, aligned, label, read_texts
from mocamp.metrics import Metric, MetricOptions, build_metric


def corpus_scores(metric: Metric, rows: Sequence[Sequence[float]]) -> dict[str, float]:
    return metric.summary([sum(column) for column in zip(*rows, strict=True)])


def score(
    hypothesis: Path,
    references: Sequence[Path],
    names: Sequence[str],
    *,
    baseline: Path | None = None,
    fields: tuple[str, str] = ("text", "target"),
    options: MetricOptions | None = None,
) -> dict[str, Any]:
    """Each score by name, and `signatures`; with a baseline, also its scores under `baseline`, and `p_values`."""
    systems = [hypothesis, *([baseline] if baseline else [])]
    paths = [*systems, *references]
    if paths.count(STANDARD_STREAM) > 1:
        raise InputError("only one file can come from standard input")
    columns = [read_texts(path, fields[index >= len(systems)]) for index, path in enumerate(paths)]
    lines = list(aligned(paths, columns))
    if not lines:
        raise InputError(f"{label(hypothesis)} is empty; there is nothing to score")

    report: dict[str, Any] = {}
    details: dict[str, dict[str, Any]] = {"signatures": {}, **({"baseline": {}, "p_values": {}} if baseline else {})}
    for name in dict.fromkeys(names):
        metric = build_metric(name, [line[len(systems)] for line in lines], options)
        rows = (metric.statistics(line[: len(systems)], line[len(systems) :]) for line in lines)
        ours, *theirs = zip(*rows, strict=True)
        report.update(corpus_scores(metric, ours))
        details["signatures"][metric.name] = metric.signature(len(references))
        if theirs:
            from mocamp.metrics.bootstrap import paired_bootstrap

            details["baseline"].update(corpus_scores(metric, theirs[0]))
            details["p_values"].update(paired_bootstrap(metric, ours, theirs[0]))
    return {**report, **details}


def format_report(report: dict[str, Any]) -> str:
    lines = []
    for name, value in report.items():
        if isinstance(value, float):
            line = f"{name:<10}{value:6.2f}"
            if "baseline" in report:
                other = report["baseline"][name]
                line += f"  baseline {other:5.2f}  {value - other:+.2f}  p = {report['p_values'][name]:.3f}"
            lines.append(f"{line}  {report['signatures'].get(name, '')}".rstrip())
    return "\n".join(lines)
