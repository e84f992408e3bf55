"""A stage is a few commands with one output. It is done if that exists, since each appears whole or not at all."""

import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mocamp.commands.driver.corpus import Corpus
from mocamp.commands.driver.training import Training
from mocamp.commands.main import parse
from mocamp.settings import flag

Words = Sequence[object]  # of a command line; each is passed through `str`


@dataclass(frozen=True)
class Stage:
    title: str
    output: Path
    run: Callable[[], None]
    commands: Sequence[Words] = ()  # what `run` does, where a user could type it


def run_mocamp(words: Words) -> None:
    """Run a command line that begins with `mocamp`, in this process."""
    args = parse([str(word) for word in words[1:]])
    args.run(args)


def valued_flags(**values: object) -> list[str]:
    """Spell each value that is not None as `--name=value`, which is safe for a value that begins with a hyphen."""
    return [f"{flag(name)}={value}" for name, value in values.items() if value is not None]


def data_stages(corpus: Corpus, work: Path, languages: tuple[str, str], flags: Words) -> list[Stage]:
    """Make the stages that write `work/text` and, with these flags of `prepare`, `work/data`."""
    text, data = work / "text", work / "data"
    splits = ["--train", text / "train.jsonl", "--valid", text / "valid.jsonl"]
    sides = valued_flags(source_lang=languages[0], target_lang=languages[1])
    prepare = ["mocamp", "prepare", *splits, *sides, *flags, "--out", data]
    return [
        Stage("Write the training and validation pairs", text, lambda: corpus.write(text)),
        Stage("Tokenize them", data, lambda: run_mocamp(prepare), [prepare]),
    ]


def training_stage(title: str, training: Training, model: Path) -> Stage:
    """Make the stage that trains, and exports the best checkpoint as the folder `model`."""
    export = ["mocamp", "export", training.best_checkpoint, "--data", training.data, "--out", model]
    finished, schedule = training.folder / "finished", training.schedule

    def run() -> None:
        if not finished.exists():
            say(f"   The log is {training.log}")
            training.run()
            finished.touch()
        training.delete_spare_checkpoints()
        run_mocamp(export)

    length = f"{schedule.updates:,} updates"
    if schedule.seconds:
        length = f"up to {length} in {schedule.seconds / 60:,.1f} minutes"
    return Stage(f"{title}: {length}", model, run, [["fairseq-train", *training.arguments()], export])


def show_plan(notes: Sequence[str], stages: Sequence[Stage], work: Path, disk_bytes: int) -> None:
    """Say what will be done, and how much disk space it needs."""
    say("\n".join([*notes, "", "The plan:"]))
    for number, stage in enumerate(stages, 1):
        say(f"  {number}. {stage.title}{' (done)' if _is_done(stage) else ''}")
    free = shutil.disk_usage(next(path for path in work.parents if path.exists())).free
    say(f"It needs up to about {_size(disk_bytes)} of disk in {work}, and {_size(free)} are free.")
    if disk_bytes > free:
        say("Warning: that may not be enough. If the disk fills up, free some space and run the command again.")


def print_commands(stages: Sequence[Stage]) -> None:
    """Print each stage's commands on standard output, quoted for a shell."""
    for number, stage in enumerate(stages, 1):
        print(f"# {number}. {stage.title}{'' if stage.commands else ' (no command of its own)'}")
        for words in stage.commands:
            print(shlex.join(map(str, words)))


def run_stages(stages: Sequence[Stage]) -> None:
    """Run the stages that are not done yet, in order."""
    for number, stage in enumerate(stages, 1):
        if not _is_done(stage):
            say(f"\n[{number}/{len(stages)}] {stage.title}")
            stage.run()


def say(text: str) -> None:
    """Write a line about the work, on standard error."""
    print(text, file=sys.stderr, flush=True)


def _is_done(stage: Stage) -> bool:
    return any(stage.output.iterdir()) if stage.output.is_dir() else stage.output.exists()


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"
