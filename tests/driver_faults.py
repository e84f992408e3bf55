"""Preludes for `mocamp train` and `mocamp calibrate`: a quick start for fairseq, and a kill inside a stage."""

import logging
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from mocamp.commands.driver import stages, training
from mocamp.formats import atomic


def _become_fairseq(arguments, output):
    code = 1
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.argv, logger = ["fairseq-train", *arguments], logging.getLogger("mocamp")
        logger.handlers, logger.propagate = [], True
        logging.basicConfig(format="| %(levelname)s | %(name)s | %(message)s", level=logging.INFO, force=True)
        from fairseq_cli.train import cli_main

        cli_main()
        code = 0
    except SystemExit as stop:
        code = int(bool(stop.code))
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _forked_lines(arguments):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        _become_fairseq(arguments, writing)
    os.close(writing)
    try:
        with open(reading) as lines:
            yield from lines
    except GeneratorExit:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code:
        raise subprocess.CalledProcessError(code, "fairseq-train")


def fork_fairseq():
    """Run fairseq in a fork of this process, which has already spent the seconds that importing it takes."""
    training.trainer_lines = _forked_lines


def kill_each_stage_once(marks):
    """Die in the first stage that has no mark: at its first update after a save, or before its output is in place."""
    fork_fairseq()
    driver, say, flush, current = os.getpid(), stages.say, atomic._flush, []

    def note_stage(text):
        if text.startswith("\n["):
            current[:] = [Path(marks, text[2])]
        say(text)

    def die_unless_marked():
        if current and not current[0].exists():
            current[0].touch()
            os.kill(driver, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

    def flush_or_die(path):
        if os.getpid() == driver:
            die_unless_marked()
        flush(path)

    from fairseq.trainer import Trainer

    train_step = Trainer.train_step

    def step_or_die(trainer, samples):
        if Path(trainer.cfg.checkpoint.save_dir, "checkpoint_last.pt").exists():
            die_unless_marked()
        return train_step(trainer, samples)

    stages.say, atomic._flush, Trainer.train_step = note_stage, flush_or_die, step_or_die
