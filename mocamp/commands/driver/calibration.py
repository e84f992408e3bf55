"""The stages of `mocamp calibrate`: MoCa on a given model, and an export for mocamp and for Transformers."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mocamp.api.model import Model
from mocamp.commands.driver.given import GivenModel, identify, open_given
from mocamp.commands.driver.job import Job
from mocamp.commands.driver.plan import calibration_bytes, plan_calibration
from mocamp.commands.driver.report import Report, measure, publish
from mocamp.commands.driver.stages import Stage, data_stages, run_mocamp, training_stage, valued_flags
from mocamp.commands.driver.training import Training
from mocamp.commands.driver.tuning import tune_decoding, tuning_measures
from mocamp.commands.prepare import Preparation, checked_languages
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.formats.checkpoint import read_checkpoint
from mocamp.formats.folder import Folder
from mocamp.formats.languages import are_two_languages
from mocamp.metrics import METRICS

HELD_OUT_PAIRS = 300  # at most; each validation decodes them all


def calibrate(args: Namespace) -> None:
    """Plan the stages and carry them out."""
    if args.metric is not None and args.metric not in METRICS and ":" not in args.metric:
        raise InputError(f"--metric must be {', '.join(METRICS)} or module:function, not {args.metric}")
    job = Job(args, sample_size=HELD_OUT_PAIRS)
    corpus, work = job.corpus, job.work
    with job.claim({"command": "calibrate", "model": identify(args.model), "--metric": args.metric}):
        start = open_given(args.model, work / "start", args)
        languages = checked_languages(corpus.files, start.folder)
        metric = args.metric or ("bleu" if are_two_languages(*languages) else "rouge")
        score = metric if metric in METRICS else "metric"
        schedule = plan_calibration(corpus.characters, score, updates=args.max_update)
        if args.minutes:
            schedule = replace(schedule, seconds=60 * args.minutes)
        run = job.training("moca", schedule, "data", start.path, "--moca-metric", metric)

        source_limit, target_limit = map(min, start.limits, Preparation.limits)
        limits = valued_flags(max_source_positions=source_limit, max_target_positions=target_limit)
        stages = data_stages(corpus, work, languages, ["--tokenizer-from", start.path, *limits])
        calibrated, tuned = work / "calibrated", work / "tuned"
        stages.append(training_stage("Calibrate with MoCa", run, calibrated))
        tune = partial(tune_decoding, job, calibrated, metric, tuned)
        stages.append(Stage("Choose the decoding settings on the validation pairs", tuned, tune))
        results = [tuned]
        if start.folder.imported and Ability.PREDICT_NEXT in start.abilities:
            results.append(work / "transformers")
            export = ["mocamp", "export", results[0], "--format", "hf", "--out", results[1]]
            stages.append(Stage("Export for Transformers", results[1], partial(run_mocamp, export), [export]))
        finish = partial(_finish, job, start, run, metric, results)
        stages.append(Stage("Measure the model against its start, and write it", args.out, finish))
        note = f"MoCa ranks the model's outputs by {metric}."
        job.carry_out(stages, start, note, calibration_bytes(start.weight_bytes, corpus.characters))


def _finish(job: Job, start: GivenModel, run: Training, metric: str, results: Sequence[Path]) -> None:
    """Measure the start with the settings that the calibration was validated with, and publish the result."""
    folder, name = Folder.open(job.work / "calibrated"), job.args.model
    validated, chosen = tuning_measures(job)
    best_update = read_checkpoint(run.best_checkpoint)["optimizer_history"][-1]["num_updates"]
    if best_update:
        title = "A calibrated model"
        summary = f"This model is {name}, calibrated with MoCa for {best_update:,} updates to raise its {metric}."
        original = Model(Model.open(start.path, device=str(job.device)).ensemble, folder)
        measures = [measure(job, "start", original, metric), validated._replace(name="calibrated")]
    else:
        title = "A model that calibration did not improve"
        summary = f"Calibration did not help: no validation beat the start, so this model has the weights of {name}."
        measures = [validated._replace(name="start, which was kept")]
    if chosen != validated:
        measures.append(chosen._replace(name=f"the same, {chosen.name}"))
        summary += f" Its decoding defaults are now {chosen.name}, which scored higher."
    if len(results) > 1:
        summary += " Transformers loads the same folder."
        if folder.imported and (opening := folder.imported.opening_text):
            summary += f" There, open each source with {opening!r}."
    publish(job, Report(title=title, summary=summary, metric=metric, measures=measures, trainings=[run]), results)
