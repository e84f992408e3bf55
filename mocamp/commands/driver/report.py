"""The end of a job: a table of quality and speed, a plot of the curves, and the model folder with its card."""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mocamp import __version__
from mocamp.api.model import Model
from mocamp.commands.driver.flags import last_value
from mocamp.commands.driver.job import Job
from mocamp.commands.driver.log import read_curve
from mocamp.commands.driver.training import Training
from mocamp.commands.sweep import Bench
from mocamp.formats.atomic import new_folder
from mocamp.formats.readers.base import Field
from mocamp.metrics import MetricOptions

CARD, CURVES = "README.md", "curves.png"


class Measure(NamedTuple):
    """A row of the table."""

    name: str
    score: float
    speed: float  # texts a second


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    summary: str  # in plain text
    metric: str
    measures: Sequence[Measure]  # the first is the one that the others are held against
    trainings: Sequence[Training]
    generate_flags: Sequence[str] = ()


def measure(job: Job, name: str, model: Model, metric: str, **settings: Any) -> Measure:
    """Decode the validation sample, and score it as the trainings did."""
    sample, flags = job.work / "text/sample.jsonl", job.args.fairseq_flags
    layer = last_value(flags, "--moca-bertscore-layer")
    options = MetricOptions(
        tokenize=last_value(flags, "--eval-bleu-tokenizer"),
        bertscore_model=last_value(flags, "--moca-bertscore-model"),
        bertscore_layer=int(layer) if layer else None,
        comet_model=last_value(flags, "--eval-comet-model"),
        device=str(job.device),
    )
    bench = Bench(sample, sample, (Field("source"), Field("target")), model.folder, metric, options)
    run = bench.run(model, model.decoding(**settings))
    return Measure(name, run.score, run.speed)


def publish(job: Job, report: Report, folders: Sequence[Path]) -> None:
    """Write the output from the files of these folders, with its card and plot, and print the report."""
    out, table = job.args.out, _table(report)
    caveat = (
        f"The table is for {len(job.corpus.sample):,} validation pairs, decoded in batches on {job.device}. "
        "Validation also chose the model, so score a test set for a fair figure."
    )
    with new_folder(out, (), overwrite=False) as scratch:
        for folder in folders:
            shutil.copytree(folder, scratch, dirs_exist_ok=True)
        _draw_curves(report.trainings, scratch / CURVES)
        paragraphs = [
            f"# {report.title}",
            _as_markdown_text(report.summary),
            f"```sh\n{_generate_command('MODEL', report)}\n```",
            "## Results",
            table,
            caveat,
            "## Training",
            " ".join([f"It was made with mocamp {__version__}.", *job.corpus.describe()]),
            f"![The training loss and the validation score of each run]({CURVES})",
        ]
        (scratch / CARD).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    print(f"\n{table}\n\n{caveat}\n{report.summary}")
    print(f"The model is in {out}, with its card. You may delete {job.work}, which holds the logs and earlier models.")
    print(f"Next, give it a file of texts:\n{_generate_command(str(out.resolve()), report)}")


def _generate_command(model: str, report: Report) -> str:
    return shlex.join(["mocamp", "generate", model, *report.generate_flags, "--input", "FILE"])


def _table(report: Report) -> str:
    """Lay the measures out as a Markdown table whose columns line up."""
    baseline = report.measures[0]
    rows = [("Model", report.metric, "Change", "Texts a second", "Speed-up")]
    for name, score, speed in report.measures:
        change, speed_up = score - baseline.score, speed / baseline.speed
        rows.append((name, f"{score:.2f}", f"{change:+.2f}", f"{speed:,.1f}", f"{speed_up:.1f}x"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)


def _as_markdown_text(text: str) -> str:
    """Escape what Markdown or HTML would read as markup, since a summary holds names that the user chose."""
    return re.sub(r"[\\`*_\[\]<>&|~$]", r"\\\g<0>", " ".join(text.split()))


def _draw_curves(trainings: Sequence[Training], path: Path) -> None:
    """Plot each run's training loss above its validation score."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(trainings), 5), dpi=120, layout="constrained")
    columns = figure.subplots(2, len(trainings), squeeze=False, sharex="col").T
    for (upper, lower), training in zip(columns, trainings, strict=True):
        for axes, validation in ((upper, False), (lower, True)):
            curve = read_curve(training.log, training.score, validation=validation)
            axes.plot(list(curve), list(curve.values()), "o-" if validation else "-")
            axes.grid(alpha=0.3)
        upper.set(title=training.folder.name, ylabel="training loss")
        lower.set(xlabel="updates", ylabel=f"validation {training.score}")
    figure.savefig(path)
