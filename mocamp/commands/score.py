"""`mocamp score`: corpus scores, and the comparison of two systems."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mocamp.commands.helpers.flags import add_device_flag, positive_integer
from mocamp.errors import InputError
from mocamp.formats.text import STANDARD_STREAM, aligned, label, read_texts
from mocamp.metrics import Metric, MetricOptions, build_metric


def corpus_scores(metric: Metric, rows: Sequence[Sequence[float]]) -> dict[str, float]:
    return metric.summary([sum(column) for column in zip(*rows, strict=True)])


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--hyp", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    parser.add_argument(
        "--metric", nargs="+", action="extend", metavar="NAME", help="bleu, chrf, rouge, bertscore or module:function"
    )
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="another system, compared by paired bootstrap")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--hyp-field", default="text", metavar="NAME", help="in JSON Lines (default: %(default)s)")
    parser.add_argument("--ref-field", default="target", metavar="NAME", help="in JSON Lines (default: %(default)s)")
    parser.add_argument("--language", metavar="CODE", help="such as en, zh or ja (default: from the references)")
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer (default: by language)")
    parser.add_argument("--bertscore-model", metavar="NAME", help="(default: by language)")
    parser.add_argument(
        "--bertscore-layer", type=positive_integer, metavar="N", help="(default: tuned, for known models)"
    )
    add_device_flag(parser)


def run(args: Namespace) -> None:
    names = ("language", "tokenize", "bertscore_model", "bertscore_layer", "device")
    options = MetricOptions(**{name: getattr(args, name) for name in names})
    fields = (args.hyp_field, args.ref_field)
    report = score(args.hyp, args.ref, args.metric or ["bleu"], baseline=args.baseline, fields=fields, options=options)
    print(json.dumps(report) if args.json else format_report(report))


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
