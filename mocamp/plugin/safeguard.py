"""Calibration can wreck a model while its loss improves, so every validation is held against the starting model."""

import atexit
import copy
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from mocamp.families.registry import family_of
from mocamp.formats.atomic import new_file
from mocamp.formats.checkpoint import set_arguments, weights_only, write_checkpoint
from mocamp.nn.facts import fact_keys
from mocamp.nn.transformer import Transformer
from mocamp.plugin.patches import set_score_to_beat
from mocamp.plugin.start import read_once

logger = logging.getLogger(__name__)


class Starter(NamedTuple):
    """A model that exists before the first update."""

    score: float
    path: Path  # of its weights
    network: Transformer


@dataclass
class Safeguard:
    score: str  # the name of the validation score
    start: float
    best: float  # that of checkpoint_best.pt
    last: float | None = None
    last_is_current: bool = False  # whether the weights are still those that it measured
    saves_checkpoints: bool = True

    def __post_init__(self) -> None:
        set_score_to_beat(self.best)

    def observe(self, value: float) -> None:
        """Report a validation's score, just before fairseq decides whether to keep the model as the best."""
        if self.last is None:
            atexit.register(self.verdict)  # fairseq has no hook for the end of training
        set_score_to_beat(self.best)
        self.last, self.last_is_current = value, True
        level = logging.WARNING if value < self.start else logging.INFO
        logger.log(level, f"{self.score} is {value:.2f}, {value - self.start:+.2f} against the starting model")

    def note_update(self) -> None:
        self.last_is_current = False

    def note_saving(self) -> None:
        """Count the last score as kept. A validation that no checkpoint follows raises no bar."""
        if self.last is not None and self.last_is_current:
            self.best = max(self.best, self.last)

    def verdict(self) -> None:
        """Say how the run ended, against its start."""
        assert self.last is not None
        kept = f"has {self.best:.2f}" if self.best > self.start else "is no better than the starting model"
        change = f"{self.score} went from {self.start:.2f} to {self.last:.2f}"
        if self.saves_checkpoints:
            change += f"; checkpoint_best.pt {kept}"
        if self.last < self.start:
            logger.warning(f"calibration ended below its start: {change}. Lower --lr or raise --moca-likelihood-weight")
        else:
            logger.info(f"calibration finished: {change}")


def enter_start(score: str, starters: Sequence[Starter], best_path: Path | None, eval_arguments: str) -> Safeguard:
    """Keep the best of the starters as the one to beat. The first is the model that is trained, as it is validated."""
    own, *others = starters
    logger.info(f"the starting model has {score} {own.score:.2f} on the validation set")
    for other in others:
        logger.info(f"{other.path}, decoded with the options stored in it, has {score} {other.score:.2f}")
    best = max(reversed(starters), key=lambda starter: starter.score)  # what is already on disk wins a tie
    if best_path is not None and best_path.resolve() != best.path.resolve():
        _write_starter(best, best_path, eval_arguments)
    return Safeguard(score, own.score, best.score)


def _write_starter(starter: Starter, path: Path, eval_arguments: str) -> None:
    """Copy a starter's weights, with the settings that make an export decode as it was just scored."""
    network, state = starter.network, weights_only(read_once(starter.path))
    facts = {key: network.state_dict()[key].cpu() for key in fact_keys(network)}
    state.update(args=copy.deepcopy(state["args"]), cfg=copy.deepcopy(state["cfg"]), model={**state["model"], **facts})
    options = {family_of(network).option_flag(name): value for name, value in asdict(network.config.options).items()}
    set_arguments(state, "model", options)
    set_arguments(state, "task", {"eval_bleu_args": eval_arguments})
    with new_file(path, overwrite=True) as scratch:
        write_checkpoint(state, scratch)
