"""The checkpoints that a fairseq command starts from, and what a run takes over from them."""

from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import Any

from fairseq import utils

from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.formats.architecture import DEPTHS, LIMITS, STRUCTURE, architecture_name, carried_settings, family_in
from mocamp.formats.checkpoint import Checkpoint, read_checkpoint, section
from mocamp.settings import flag

NO_MODEL_TO_CALIBRATE = "MoCa calibrates a trained model; add --finetune-from-model MODEL"


def read_once(path: Path) -> Checkpoint:
    """Read a checkpoint for all the checks that come before the work. `forget_checkpoints` lets it go."""
    return _read(path.resolve(), path.stat().st_mtime_ns) if path.is_file() else read_checkpoint(path)


@cache
def _read(path: Path, changed_at: int) -> Checkpoint:
    return read_checkpoint(path)


def forget_checkpoints() -> None:
    _read.cache_clear()


def last_checkpoint(cfg: Any) -> Path:
    return Path(cfg.save_dir, f"checkpoint_last{cfg.checkpoint_suffix}.pt")


def checkpoint_to_load(cfg: Any) -> Path | None:
    """Find the file that `fairseq-train` starts from."""
    if cfg.restore_file != "checkpoint_last.pt":
        named = Path(cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix}.pt"))
        if not named.exists() and named.resolve() != last_checkpoint(cfg).resolve():
            raise InputError(f"--restore-file {named} does not exist; check the path")
        return named if named.exists() else None
    if last_checkpoint(cfg).exists():
        return last_checkpoint(cfg)
    return Path(cfg.finetune_from_model) if cfg.finetune_from_model else None


def resumes_own_run(cfg: Any) -> bool:
    """Say whether training starts from a checkpoint of its own `--save-dir`."""
    start = checkpoint_to_load(cfg)
    if start is None or (cfg.finetune_from_model and start != last_checkpoint(cfg)):
        return False
    return start.resolve().parent == Path(cfg.save_dir).resolve()


def checkpoints_to_decode(args: Namespace) -> list[Path]:
    """List the files that `--path` names."""
    if not args.path:
        raise InputError("--path must name a checkpoint or a model folder; add --path MODEL")
    suffix = getattr(args, "checkpoint_suffix", "")  # fairseq-validate has no such flag
    return [Path(path.replace(".pt", f"{suffix}.pt")) for path in utils.split_paths(args.path)]


def is_finished(args: Namespace) -> bool:
    """Say whether the run has made its `--max-update`. fairseq would make one more each time that it is restarted."""
    last = last_checkpoint(args)
    if args.reset_optimizer or checkpoint_to_load(args) != last:
        return False
    state = read_once(last)
    if (other := section(state, "criterion").get("_name", args.criterion)) != args.criterion:
        raise InputError(f"{args.save_dir} holds a run of --criterion {other}; choose another --save-dir")
    return bool(0 < args.max_update <= state["optimizer_history"][-1]["num_updates"])


def starts_from_teacher(args: Any) -> bool:
    """Say whether training starts from the weights of another family's model."""
    start = checkpoint_to_load(args)
    return start is not None and family_in(section(read_once(start), "model")) is not family_in(vars(args))


def inherited_arguments(args: Namespace) -> dict[str, Any]:
    """Take the model's flags from the starting checkpoint. Its sizes may be left out, but not contradicted."""
    path = checkpoint_to_load(args)
    if path is None:
        return {}
    start, family = section(read_once(path), "model"), family_in(vars(args))
    inherited, changeable = [*STRUCTURE, *carried_settings(family)], list(LIMITS)
    if starts_from_teacher(args):
        if Ability.LEND_WEIGHTS not in family_in(start).abilities or resumes_own_run(args):
            raise InputError(f"--arch {args.arch} does not match {path}; use --arch {architecture_name(start)}")
        inherited = list(STRUCTURE)
        if Ability.CHANGE_DEPTH in family.abilities:
            inherited.remove("decoder_layers")
            changeable += DEPTHS
    for name in STRUCTURE:
        if name in start and name not in changeable and getattr(args, name, start[name]) != start[name]:
            raise InputError(f"{flag(name)} differs from that of {path}; leave the flag out")
    return {name: start[name] for name in inherited if start.get(name) is not None}
