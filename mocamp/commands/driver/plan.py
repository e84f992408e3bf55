"""Choose sizes and schedules from the corpus and the device. Nothing here reads a file or runs a command."""

import math
from dataclasses import dataclass, replace

from mocamp.commands.helpers.vocabulary import LARGEST_DEFAULT

TUNED_PAIRS = (20_000, 40_000)  # the tiny schedules were tuned on corpora of this size, and are scaled for others
LITTLE_TEXT = 2_000_000  # characters; below this, a teacher is shallower and both trainings are shorter
LARGE_CORPUS = 250_000  # pairs; from here a GPU trains the base sizes
SPLICED_SOURCES = 145_000  # a small corpus is topped up with about this many
MOST_SPLICES = 8  # for each real source
CHARACTERS_A_TOKEN = 4  # roughly
# The parts of a time budget, in proportion to what each stage takes on Multi30k.
TIME_SHARES = {"teacher": 45, "distill": 16, "student": 62, "overlap": 6}
# A run holds its best and last checkpoints, two of its latest intervals, and one that is being written.
CHECKPOINTS_AT_ONCE = 5
UPDATES_BETWEEN_VALIDATIONS = 100  # of MoCa, at least; a validation costs about as much as 15 of them


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """What is chosen for one run of `fairseq-train`."""

    flags: str
    score: str  # the validation score that chooses the best checkpoint
    updates: int
    warmup: int | None  # a short run takes less; None leaves the warm-up and the decay to the task
    decays_to_zero: bool = False  # whether the learning rate does so, at the last update
    epochs_between_saves: int = 1000
    saves: int = 0  # how many more are spread evenly over the updates
    seconds: float | None = None  # its part of a time budget

    def words(self) -> list[str]:
        """Spell the schedule as fairseq's flags."""
        flags = [
            f"{self.flags} --max-update {self.updates}",
            f"--validate-interval {self.epochs_between_saves} --save-interval {self.epochs_between_saves}",
        ]
        if self.warmup is not None:
            flags.append(f"--warmup-updates {min(self.warmup, math.ceil(self.updates / 5))}")
            if self.decays_to_zero:
                flags.append(f"--lr-scheduler polynomial_decay --total-num-update {self.updates}")
        if self.saves:
            flags.append(f"--save-interval-updates {math.ceil(self.updates / self.saves)} --keep-interval-updates 1")
        if self.seconds:
            flags.append(f"--stop-time-hours {self.seconds / 3600:.6g}")
        return " ".join(flags).split()


@dataclass(frozen=True, kw_only=True)
class TranslatorPlan:
    width: int
    teacher: Schedule
    splices: int  # new sources for each real one
    student: Schedule
    overlap: Schedule  # the student's short run on the real targets
    distill_seconds: float | None = None


def plan_translator(pairs: int, characters: int, *, on_gpu: bool, updates: int | None = None) -> TranslatorPlan:
    """Choose the three trainings. `updates` replaces the teacher's and the student's own number."""
    if on_gpu and pairs >= LARGE_CORPUS:
        width, overlap_rate = 512, "0.00005"
        teacher, student = _base_schedules()
    else:
        width, overlap_rate = 128, "0.0005"
        teacher, student = _tiny_schedules(pairs, characters)
    if updates:
        teacher, student = replace(teacher, updates=updates), replace(student, updates=updates)
    overlap = replace(
        student,
        flags=f"{student.flags} --aligned-overlap --lr {overlap_rate}",
        updates=math.ceil(student.updates / 14),
        warmup=20,
        saves=student.saves // 14,
    )
    splices = min(round(SPLICED_SOURCES / pairs), MOST_SPLICES)
    return TranslatorPlan(width=width, teacher=teacher, splices=splices, student=student, overlap=overlap)


def _base_schedules() -> tuple[Schedule, Schedule]:
    """Give the teacher's and the student's schedule at base size."""
    teacher = Schedule(flags="--task seq2seq --arch teacher_base", score="loss", updates=300_000, warmup=4000, saves=60)
    return teacher, replace(teacher, flags="--task cmlm --arch aligned_base", score="bleu")


def _tiny_schedules(pairs: int, characters: int) -> tuple[Schedule, Schedule]:
    """Give the teacher's and the student's schedule, as tuned on Multi30k or, for little text, on English-Chinese."""
    teacher = Schedule(
        flags="--task seq2seq --arch teacher_tiny",
        score="loss",
        updates=6000,
        warmup=800,
        decays_to_zero=True,
        epochs_between_saves=max(round(2 * 29_000 / pairs), 1),
    )
    student = Schedule(
        flags="--task cmlm --arch aligned_tiny", score="bleu", updates=7000, warmup=200, decays_to_zero=True, saves=4
    )
    if characters < LITTLE_TEXT:
        shallow = f"{teacher.flags} --encoder-layers 2 --decoder-layers 2 --max-tokens 1536 --lr 0.005"
        even = f"{student.flags} --encoder-layers 3 --decoder-layers 3 --max-tokens 1536"
        teacher, student = (
            replace(teacher, flags=shallow, updates=2000, warmup=400),
            replace(student, flags=even, updates=5000),
        )
    nearest_tuned = min(max(pairs, TUNED_PAIRS[0]), TUNED_PAIRS[1])
    scale = math.sqrt(pairs / nearest_tuned)
    return replace(teacher, updates=round(teacher.updates * scale)), replace(
        student, updates=round(student.updates * scale)
    )


def with_budget(plan: TranslatorPlan, minutes: float, *, has_teacher: bool) -> TranslatorPlan:
    """Share a time budget among the stages that will run."""
    total = sum(TIME_SHARES.values()) - (TIME_SHARES["teacher"] if has_teacher else 0)
    seconds = {stage: 60 * minutes * share / total for stage, share in TIME_SHARES.items()}
    return replace(
        plan,
        teacher=replace(plan.teacher, seconds=seconds["teacher"]),
        distill_seconds=seconds["distill"],
        student=replace(plan.student, seconds=seconds["student"]),
        overlap=replace(plan.overlap, seconds=seconds["overlap"]),
    )


def plan_calibration(characters: int, score: str, *, updates: int | None = None) -> Schedule:
    """Choose a few passes over the corpus, and at most the task's own 2,000 updates. All else stays the task's."""
    batches = characters / CHARACTERS_A_TOKEN / 1024
    updates = updates or min(max(round(2 * batches), 20), 2000)
    return Schedule(
        flags="--task moca",
        score=score,
        updates=updates,
        warmup=None,
        decays_to_zero=True,
        saves=min(max(updates // UPDATES_BETWEEN_VALIDATIONS, 2), 10),
    )


def choose_vocabulary(characters: int, alphabet: int) -> int | None:
    """Choose a round number near `prepare`'s own, or None to leave a large script such as Chinese to `prepare`."""
    if alphabet >= 500:
        return None
    return min(max(round(2 * math.isqrt(characters), -3), 1000), LARGEST_DEFAULT)


def translator_bytes(plan: TranslatorPlan, characters: int, vocabulary: int) -> int:
    """Estimate the most disk space that `train` uses."""
    layers = 12  # no model of a plan has more
    weights = 4 * (vocabulary * plan.width + layers * 14 * plan.width**2)
    checkpoint = 3 * weights  # with Adam's two moments
    finished_runs_and_models = 2 * checkpoint + 4 * weights
    return CHECKPOINTS_AT_ONCE * checkpoint + finished_runs_and_models + (4 + 3 * plan.splices) * characters


def calibration_bytes(weights: int, characters: int) -> int:
    """Estimate the most disk space that `calibrate` uses, from the bytes of the model's weights."""
    checkpoint = 4 * weights  # with Adam's two moments and the shadow
    return CHECKPOINTS_AT_ONCE * checkpoint + weights + 3 * characters
