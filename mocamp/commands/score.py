"""`mocamp score`: corpus scores, and the comparison of two systems."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mocamp.commands.helpers.flags import add_device_flag, add_field_flags, positive_integer
from mocamp.errors import InputError
from mocamp.formats.readers.base import Field
from mocamp.formats.streams import STDIN, descriptor, label
from mocamp.formats.text import aligned, read_texts
from mocamp.metrics import Metric, MetricOptions, build_metric


class Line(NamedTuple):
    """Everything that the files hold for one source."""

    outputs: Sequence[str]  # the system's, and then the baseline's if there is one
    references: Sequence[str]


def corpus_scores(metric: Metric, rows: Sequence[Sequence[float]]) -> dict[str, float]:
    """Add up the sentences' statistics, and turn the totals into scores."""
    return metric.summary([sum(column) for column in zip(*rows, strict=True)])


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--hyp", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    parser.add_argument(
        "--metric", nargs="+", action="extend", metavar="NAME", help="bleu, chrf, rouge, bertscore or module:function"
    )
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="another system, compared by paired bootstrap")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_field_flags(parser, "--hyp-", "text")
    add_field_flags(parser, "--ref-", "target")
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
    fields: tuple[Field | str, Field | str] = ("text", "target"),
    options: MetricOptions | None = None,
) -> dict[str, Any]:
    """Report each score by name, and `signatures`. With a baseline, add its scores as `baseline`, and `p_values`."""
    systems = [hypothesis, baseline] if baseline else [hypothesis]
    lines = _read_lines(systems, references, fields)
    first_references = [line.references[0] for line in lines]

    scores: dict[str, float] = {}
    signatures, baseline_scores, p_values = {}, {}, {}
    for name in dict.fromkeys(names):
        metric = build_metric(name, first_references, options)
        statistics = [metric.statistics(line.outputs, line.references) for line in lines]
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
    systems: Sequence[Path], references: Sequence[Path], fields: tuple[Field | str, Field | str]
) -> list[Line]:
    """Read the systems' outputs and the references side by side."""
    paths = [*systems, *references]
    if sum(descriptor(path, STDIN) == STDIN for path in paths) > 1:
        raise InputError("only one file can come from standard input")
    output_field, reference_field = fields
    columns = [read_texts(path, output_field) for path in systems]
    columns += [read_texts(path, reference_field) for path in references]
    lines = [Line(row[: len(systems)], row[len(systems) :]) for row in aligned(paths, columns)]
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
