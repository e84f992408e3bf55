"""The stages of `mocamp train`: a teacher, its translations, and a one-pass student that learns from them."""

import hashlib
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from mocamp.api.model import Model
from mocamp.commands.driver.corpus import check_is_file, write_records
from mocamp.commands.driver.given import GivenModel, identify, open_given
from mocamp.commands.driver.job import Job
from mocamp.commands.driver.plan import (
    TranslatorPlan,
    choose_vocabulary,
    plan_translator,
    translator_bytes,
    with_budget,
)
from mocamp.commands.driver.report import Measure, Report, measure, publish
from mocamp.commands.driver.stages import Stage, data_stages, run_mocamp, say, training_stage, valued_flags
from mocamp.commands.driver.training import Training
from mocamp.commands.helpers.splicing import splice
from mocamp.commands.helpers.vocabulary import LARGEST_DEFAULT
from mocamp.commands.prepare import checked_languages
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.formats.agreement import check_direction, check_not_reversed
from mocamp.formats.atomic import new_file
from mocamp.formats.languages import label_of_file
from mocamp.formats.text import read_texts
from mocamp.formats.tokenizers import SentencePiece

HELD_OUT_PAIRS = 500  # at most
TIMED_SOURCES = 200


def train(args: Namespace) -> None:
    """Plan the stages and carry them out."""
    if args.teacher is None and (args.task is not None or args.prefix is not None):
        raise InputError("--task and --prefix are for a Hugging Face model as --teacher; add one, or leave them out")
    job = Job(args, sample_size=HELD_OUT_PAIRS)
    corpus, work = job.corpus, job.work
    plan = plan_translator(corpus.pairs, corpus.characters, on_gpu=job.on_gpu, updates=args.max_update)
    if args.minutes:
        plan = with_budget(plan, args.minutes, has_teacher=args.teacher is not None)

    request = {"--teacher": identify(args.teacher), "--extra": _extra_digest(args), "--vocab-size": args.vocab_size}
    with job.claim({"command": "train", **request, "kind of device": plan.width}):  # a GPU may get wider models
        given = None if args.teacher is None else open_given(args.teacher, work / "teacher", args)
        lender = given if given and not args.vocab_size and _can_lend(given, plan) else None
        languages = _choose_languages(job, given)
        vocabulary = args.vocab_size or choose_vocabulary(corpus.characters, len(corpus.alphabet))
        tokenizer = ["--tokenizer-from", lender.path] if lender else valued_flags(vocab_size=vocabulary)

        teacher = given.path if given else work / "teacher"
        start = teacher if lender or not given else None
        teacher_run = job.training("teacher", plan.teacher, "data", None)
        student_run = job.training("student", plan.student, "distilled", start)
        overlap_run = job.training("overlap", plan.overlap, "data", work / "student")
        runs = [student_run, overlap_run] if given else [teacher_run, student_run, overlap_run]

        stages = data_stages(corpus, work, languages, tokenizer)
        if not given:
            stages.append(training_stage("Train a teacher", teacher_run, teacher))
        stages += [
            *_distilling_stages(job, plan, teacher),
            training_stage("Train a one-pass student on those translations", student_run, work / "student"),
            training_stage("Calibrate the student on the real targets", overlap_run, work / "calibrated"),
            Stage("Measure the models, and write the best student", args.out, partial(_finish, job, teacher, runs)),
        ]
        origin = "the teacher's" if start else "random"
        note = f"The student translates {languages[0]} to {languages[1]}, and starts from {origin} weights."
        disk_bytes = translator_bytes(plan, corpus.characters, vocabulary or LARGEST_DEFAULT)
        if given and given.import_command:
            disk_bytes += given.weight_bytes
        job.carry_out(stages, given, note, disk_bytes)


def _can_lend(teacher: GivenModel, plan: TranslatorPlan) -> bool:
    """Say whether a student can take a teacher's tokenizer and weights. Its learning rate suits only one width."""
    has_plain_tokenizer = teacher.folder.tokenizer == SentencePiece.kind
    return Ability.LEND_WEIGHTS in teacher.abilities and has_plain_tokenizer and teacher.width == plan.width


def _choose_languages(job: Job, teacher: GivenModel | None) -> tuple[str, str]:
    """Choose the languages, and refuse a teacher or extra text that does not go with them."""
    languages = checked_languages(job.corpus.files, teacher.folder if teacher else None)
    if teacher:
        check_direction(f"the teacher {job.args.teacher}", teacher.folder.languages, "the corpus", languages)
    if job.args.extra:
        check_not_reversed(f"--extra {job.args.extra}", (label_of_file(job.args.extra), None), "the corpus", languages)
    return languages


def _extra_texts(args: Namespace) -> Iterator[str]:
    return filter(None, read_texts(args.extra, args.extra_field)) if args.extra else iter(())


def _extra_digest(args: Namespace) -> str | None:
    """Read `--extra` through, so that a fault in it is found before any work, and hash its texts."""
    if args.extra is None:
        return None
    check_is_file(args.extra)
    if not any(_extra_texts(args)):
        raise InputError(f"{args.extra} has no text; check --extra")
    digest = hashlib.sha256()
    for text in _extra_texts(args):
        digest.update(f"{text}\0".encode())
    return digest.hexdigest()


def _distilling_stages(job: Job, plan: TranslatorPlan, teacher: Path) -> list[Stage]:
    """Make the stages that gather more sources, where there are any to gather, and have the teacher translate all."""
    sources, distilled = job.work / "sources.jsonl", job.work / "distilled"
    distill = ["mocamp", "distill", job.work / "data", "--teacher", teacher, "--fast", "--device", job.device]
    distill += ["--out", distilled]
    with_sources = [*distill, "--extra", sources]
    title = "Translate the sources with the teacher"
    gathering = f"Gather more sources: up to {plan.splices} spliced for each real one"
    if not plan.splices and not job.args.extra:
        return [Stage(title, distilled, partial(run_mocamp, distill), [distill])]
    return [
        Stage(
            gathering + (", and those of --extra" if job.args.extra else ""),
            sources,
            partial(_gather_sources, job, plan, teacher, sources),
        ),
        Stage(
            title, distilled, lambda: run_mocamp(with_sources if sources.stat().st_size else distill), [with_sources]
        ),
    ]


def _gather_sources(job: Job, plan: TranslatorPlan, teacher: Path, out: Path) -> None:
    """Write the extra texts and the spliced ones. Any that validation has too is left out."""
    splices = plan.splices
    if splices and plan.distill_seconds:
        affordable = plan.distill_seconds * _sources_a_second(job, teacher) - sum(1 for _ in _extra_texts(job.args))
        splices = min(max(int(affordable / job.corpus.pairs) - 1, 0), splices)
    spliced = splice([source for source, _ in job.corpus.training_pairs()], splices) if splices else []
    say(f"   Spliced {len(spliced):,} new sources.")
    validated = {source for source, _ in job.corpus.valid}
    with new_file(out, overwrite=False) as scratch:
        texts = chain(_extra_texts(job.args), spliced)
        write_records(scratch, ({"source": text} for text in texts if text not in validated))


def _sources_a_second(job: Job, teacher: Path) -> float:
    """Time the teacher on some of the validation sources."""
    model, sources = Model.open(teacher, device=str(job.device)), [pair[0] for pair in job.corpus.sample]
    model.results(sources[:1], fast=True)  # the first call compiles
    started = time.perf_counter()
    return len(model.results(sources[:TIMED_SOURCES], fast=True)) / (time.perf_counter() - started)


def _finish(job: Job, teacher: Path, runs: Sequence[Training]) -> None:
    """Measure the teacher and both students, and publish the better student."""

    def measured(name: str, folder: Path, **settings: bool) -> Measure:
        return measure(job, name, Model.open(folder, device=str(job.device)), "bleu", **settings)

    student, calibrated = job.work / "student", job.work / "calibrated"
    before = measured("student, --fast", student, fast=True)
    after = measured("calibrated student, --fast", calibrated, fast=True)
    if after.score >= before.score:
        chosen, verdict = calibrated, "This model is the calibrated student."
    else:
        chosen, verdict = student, "Calibration lowered BLEU, so this model is the student from before it."
    report = Report(
        title="A one-pass translator",
        summary=f"{verdict} It learned from {job.args.teacher or 'a teacher that was trained on the same corpus'}.",
        metric="bleu",
        measures=[measured("teacher", teacher), measured("teacher, --fast", teacher, fast=True), before, after],
        trainings=runs,
        generate_flags=["--fast"],
    )
    publish(job, report, [chosen])
