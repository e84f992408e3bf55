"""Calibration can wreck a model while its loss improves, so every validation is held against the starting model."""

import atexit
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils

from mocamp.formats.atomic import new_file
from mocamp.formats.checkpoint import read_checkpoint, weights_only, write_checkpoint

logger = logging.getLogger(__name__)


@dataclass
class Safeguard:
    score: str  # the name of the validation score
    start: float
    best: float
    last: float | None = None

    def enter_start(self, start: Path, best: Path | None, eval_arguments: str) -> None:
        """Make the starting model the one to beat for `checkpoint_best.pt`. Only one worker is given `best`."""
        logger.info(f"the starting model has {self.score} {self.start:.2f} on the validation set")
        checkpoint_utils.save_checkpoint.best = self.start
        if best is not None and best.resolve() != start.resolve():
            state = weights_only(read_checkpoint(start))
            task: Any = vars(state["args"]) if state["args"] else state["cfg"]["task"]
            task["eval_bleu_args"] = eval_arguments  # an export then decodes as it was just scored
            with new_file(best, overwrite=True) as scratch:
                write_checkpoint(state, scratch)

    def observe(self, value: float) -> None:
        if self.last is None:
            atexit.register(self.verdict)  # fairseq has no hook for the end of training
        self.last, self.best = value, max(self.best, value)
        level = logging.WARNING if value < self.start else logging.INFO
        logger.log(level, f"{self.score} is {value:.2f}, {value - self.start:+.2f} against the starting model")

    def verdict(self) -> None:
        assert self.last is not None
        kept = f"has {self.best:.2f}" if self.best > self.start else "is no better than the starting model"
        change = f"{self.score} went from {self.start:.2f} to {self.last:.2f}; checkpoint_best.pt {kept}"
        if self.last < self.start:
            logger.warning(f"calibration ended below its start: {change}. Lower --lr or raise --moca-likelihood-weight")
        else:
            logger.info(f"calibration finished: {change}")
