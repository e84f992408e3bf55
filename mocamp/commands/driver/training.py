"""Run one `fairseq-train`, with its log in a file and its progress on the screen."""

import subprocess
import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import mocamp
from mocamp.commands.driver.flags import last_value
from mocamp.commands.driver.log import read_curve, read_point, read_warning
from mocamp.commands.driver.plan import Schedule
from mocamp.commands.driver.progress import Pace, Progress
from mocamp.errors import InputError
from mocamp.formats.atomic import new_file

TRIAL_UPDATES, TRIAL_SECONDS = 50, 15  # a trial ends at whichever comes first
UPDATING_SHARE = 0.85  # of a stage's time; the rest is left for validating and saving

# This is fairseq-train, which ends when its input closes. Otherwise it would outlive a driver that is killed.
TRAINER = """
import os, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
from fairseq_cli.train import cli_main
cli_main()
"""


@dataclass(frozen=True, kw_only=True)
class Training:
    """A schedule, together with its data, its folder and its starting weights."""

    schedule: Schedule
    data: Path
    folder: Path
    start: Path | None  # a checkpoint
    device: torch.device
    more_flags: Sequence[str]  # these come last, so they win

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def best_checkpoint(self) -> Path:
        return self.folder / "checkpoint_best.pt"

    @property
    def score(self) -> str:
        """Name the validation score that chooses the best checkpoint."""
        return last_value(self.more_flags, "--best-checkpoint-metric") or self.schedule.score

    def arguments(self) -> list[str]:
        """List the words that follow `fairseq-train`."""
        start = ["--finetune-from-model", str(self.start)] if self.start else []
        one_gpu = f"--distributed-world-size 1 --device-id {self.device.index or 0}"
        log_interval = min(max(self.schedule.updates // 1000, 1), 100)
        return [
            *(str(self.data), "--user-dir", mocamp.__path__[0], "--save-dir", str(self.folder), *start),
            *self.schedule.words(),
            *("--cpu --distributed-world-size 1" if self.device.type == "cpu" else one_gpu).split(),
            *f"--no-epoch-checkpoints --num-workers 0 --log-format json --log-interval {log_interval}".split(),
            *self.more_flags,
        ]

    def run(self) -> None:
        """Train to the end, from the last checkpoint if there is one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        schedule = self._fitted_schedule()
        earlier_scores = list(read_curve(self.log, self.score, validation=True).values())
        latest_score = earlier_scores[-1] if earlier_scores else None
        progress = Progress(schedule.updates, self.score, time_limit=schedule.seconds, latest_score=latest_score)
        with closing(progress), closing(replace(self, schedule=schedule)._logged_lines(self.log)) as lines:
            for line in lines:
                if point := read_point(line, self.score):
                    progress.show(point)
                elif warning := read_warning(line):
                    progress.say(warning)

    def delete_spare_checkpoints(self) -> None:
        """Delete all but the best checkpoint. The run cannot carry on after this."""
        for path in set(self.folder.glob("checkpoint_*.pt")) - {self.best_checkpoint}:
            path.unlink()

    def _fitted_schedule(self) -> Schedule:
        """Shorten a schedule so that its rate reaches zero within its time. A restart finds the same answer."""
        if not (self.schedule.seconds and self.schedule.decays_to_zero):
            return self.schedule
        answer, updates = self.folder / "updates", self.schedule.updates
        if not answer.exists():
            if seconds_an_update := self._time_a_trial(min(TRIAL_SECONDS, self.schedule.seconds / 10)):
                updates = min(max(int(UPDATING_SHARE * self.schedule.seconds / seconds_an_update), 1), updates)
            with new_file(answer, overwrite=False) as scratch:
                scratch.write_text(str(updates))
        return replace(self.schedule, updates=int(answer.read_text()))

    def _time_a_trial(self, seconds: float) -> float | None:
        """Make a few updates that are not kept, and give the seconds that each took."""
        print("   Timing a few updates, to fit the time budget.", file=sys.stderr)
        flags, pace = [*self.more_flags, *["--no-save", "--log-interval", "1", "--valid-sample-size", "1"]], Pace()
        trial = replace(self, schedule=replace(self.schedule, seconds=None), more_flags=flags)
        with closing(trial._logged_lines(self.folder / "trial-log")) as lines:
            for point in filter(None, (read_point(line, self.score) for line in lines)):
                pace.note(point.update)
                if pace.updates >= TRIAL_UPDATES or (pace.updates and pace.seconds >= seconds):
                    break
        return pace.seconds_an_update

    def _logged_lines(self, log: Path) -> Generator[str, None, None]:
        """Run fairseq, and yield its lines as they are added to the log."""
        last_words = "it wrote nothing"
        with open(log, "a", encoding="utf-8", buffering=1) as file, closing(trainer_lines(self.arguments())) as lines:
            try:
                for line in lines:
                    file.write(line)
                    last_words = line.strip() or last_words
                    yield line
            except subprocess.CalledProcessError as error:
                killed = "it was killed, perhaps for lack of memory"
                reason = killed if error.returncode < 0 else last_words.rpartition("error: ")[2]
                raise InputError(f"fairseq-train failed: {reason} (the log is {log})") from None


def trainer_lines(arguments: Sequence[str]) -> Generator[str, None, None]:
    """Run `fairseq-train` in this Python, and yield its output. Closing the generator ends the process."""
    torch.cuda.empty_cache()  # an earlier stage may have decoded on the GPU
    command, pipe = [sys.executable, "-uc", TRAINER, *arguments], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    ) as process:
        assert process.stdout is not None
        yield from process.stdout
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, command)
