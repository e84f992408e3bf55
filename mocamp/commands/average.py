"""`mocamp average`: the mean of several checkpoints' weights."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mocamp.commands.helpers.flags import add_out_flags
from mocamp.errors import InputError
from mocamp.formats.agreement import check_dictionaries, check_direction
from mocamp.formats.atomic import new_file
from mocamp.settings import check_range

logger = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoints", type=Path, nargs="+", metavar="CKPT", help="or a run's folder, with --best")
    parser.add_argument("--best", type=int, metavar="N", help="take the run's N best by validation score")
    add_out_flags(parser, "CKPT")


def run(args: Namespace) -> None:
    average(args.checkpoints, args.out, best=args.best, overwrite=args.overwrite)


def average(paths: Sequence[Path], out: Path, *, best: int | None = None, overwrite: bool = False) -> None:
    """Write the mean of some checkpoints, or of a run's `best` highest-scoring ones."""
    from mocamp.formats.checkpoint import read_checkpoint, weights_only, write_checkpoint

    if len(paths) == 1 and paths[0].is_dir():
        if best is None:
            raise InputError(f"{paths[0]} is a folder; add --best N, or name the checkpoints")
        paths = best_checkpoints(paths[0], best)
    elif best is not None:
        raise InputError("--best takes one run's folder, not checkpoints")
    with new_file(out, overwrite=overwrite, inputs=paths) as scratch:
        states = [read_checkpoint(path) for path in paths]
        for path, state in zip(paths[1:], states[1:], strict=True):
            _check_alike(str(path), state, str(paths[0]), states[0])
        write_checkpoint(weights_only({**states[0], "model": _mean_weights(states)}), scratch)
    logger.info(f"wrote {out}: the mean of {', '.join(path.name for path in paths)}")


def _mean_weights(states: Sequence[dict]) -> dict[str, Any]:
    """Average each floating-point tensor, and take whole-number ones from the first checkpoint."""
    import torch

    means: dict[tuple[int, torch.Size], torch.Tensor] = {}  # by address, so that tied weights are stored once
    weights = dict(states[0]["model"])
    for key, value in weights.items():
        if value.is_floating_point():
            address = (value.data_ptr(), value.shape)
            if address not in means:
                total = torch.stack([state["model"][key] for state in states]).sum(0, dtype=torch.float64)
                means[address] = (total / len(states)).to(value.dtype)
            weights[key] = means[address]
    return weights


def _check_alike(name: str, state: dict, first_name: str, first: dict) -> None:
    """Refuse a checkpoint of another architecture, direction or dictionary than the first."""
    if _identity(state) != _identity(first):
        raise InputError(f"{name} and {first_name} differ in architecture or dictionary; average one run's files")
    check_direction(name, _languages(state), first_name, _languages(first))
    check_dictionaries(name, _fingerprints(state), first_name, _fingerprints(first))


def _languages(state: dict) -> tuple[str | None, str | None]:
    from mocamp.formats.checkpoint import section

    task = section(state, "task")
    return task.get("source_lang"), task.get("target_lang")


def _fingerprints(state: dict) -> list[int] | None:
    return (state.get("task_state") or {}).get("fingerprints")


def _identity(state: dict) -> tuple:
    """Collect what must be equal: the architecture, the weights' shapes, and whole numbers such as fingerprints.

    Tables of whole numbers hold what was learned from the data, which a resumed run may add to.
    """
    from mocamp.formats.architecture import STRUCTURE
    from mocamp.formats.checkpoint import section

    arguments = section(state, "model")
    shapes = {key: value.shape for key, value in state["model"].items() if value.is_floating_point()}
    numbers = {key: value.tolist() for key, value in state["model"].items() if key not in shapes and value.numel() <= 2}
    return shapes, numbers, [arguments.get(name) or None for name in STRUCTURE]


def best_checkpoints(run: Path, count: int) -> list[Path]:
    """Choose a run's best checkpoints by their validation scores. Copies of one update count once."""
    from mocamp.formats.checkpoint import read_checkpoint, section

    check_range("--best", count, 1, 1000)
    scored, newest = {}, dict[str, Any]()
    for path in sorted(run.glob("checkpoint*.pt")):
        state = read_checkpoint(path)
        if (score := state.get("extra_state", {}).get("val_loss")) is not None:
            updates = state["optimizer_history"][-1]["num_updates"]
            scored[updates] = (float(score), path)
            newest = state if updates == max(scored) else newest
    if not scored:
        raise InputError(f"{run} has no checkpoint with a validation score; name the checkpoints to average")
    settings = section(newest, "checkpoint")
    ranked = sorted(scored.values(), reverse=bool(settings["maximize_best_checkpoint_metric"]))
    if len(ranked) < count or (count > 1 and not _kept_the_best(run, settings, newest, count)):
        logger.warning(
            f"{run} holds {len(ranked)} scored checkpoints, and some of the run's best {count} may no longer be on "
            f"disk; averaging the best {min(count, len(ranked))} left. Train with --keep-best-checkpoints {count}"
        )
    return [path for _, path in ranked[:count]]


def _kept_the_best(run: Path, settings: dict, newest: dict, count: int) -> bool:
    """Tell whether the run kept its best by name, or still has all that it ever saved."""
    if settings["keep_best_checkpoints"] >= count and len(list(run.glob("checkpoint.best_*.pt"))) >= count:
        return True
    updates, place = newest["optimizer_history"][-1]["num_updates"], newest["extra_state"]["train_iterator"]
    epochs = range(settings["save_interval"], place["epoch"], settings["save_interval"])
    interval = settings["save_interval_updates"]
    all_updates = not interval or not 0 < settings["keep_interval_updates"] < updates // interval
    return all_updates and all((run / f"checkpoint{epoch}.pt").exists() for epoch in epochs)
