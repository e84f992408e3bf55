"""Checkpoints that survive a kill or a full disk, and runs that know when they are finished."""

import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from mocamp.errors import InputError
from mocamp.formats.atomic import new_file
from mocamp.formats.checkpoint import read_checkpoint, section, write_checkpoint
from mocamp.plugin.compat import one_line_errors


def save_atomically() -> None:
    """fairseq writes one file safely, but copies it straight over `checkpoint_last.pt` and `checkpoint_best.pt`."""
    checkpoint_utils.torch_persistent_save = _save
    checkpoint_utils.PathManager = _AtomicCopies


@one_line_errors()
def _save(state: Any, filename: str, async_write: bool = False) -> None:
    with new_file(Path(filename), overwrite=True) as scratch:
        write_checkpoint(state, scratch)


class _AtomicCopies(PathManager):
    @staticmethod
    @one_line_errors()
    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        with new_file(Path(dst_path), overwrite=overwrite) as scratch:
            shutil.copyfile(src_path, scratch)
        return True


def last_checkpoint(cfg: Any) -> Path:
    return Path(cfg.save_dir, f"checkpoint_last{cfg.checkpoint_suffix}.pt")


def checkpoint_to_load(cfg: Any) -> Path | None:
    """The file that `fairseq-train` starts from."""
    if cfg.restore_file != "checkpoint_last.pt":
        named = Path(cfg.restore_file.replace(".pt", f"{cfg.checkpoint_suffix}.pt"))
        return named if named.exists() else None
    last = last_checkpoint(cfg)
    return last if last.exists() else cfg.finetune_from_model and Path(cfg.finetune_from_model)


def is_finished(args: Namespace) -> bool:
    """Whether the run has made its `--max-update`. fairseq would make one more each time that it is restarted."""
    last = last_checkpoint(args)
    if args.reset_optimizer or checkpoint_to_load(args) != last:
        return False
    state = read_checkpoint(last)
    if (other := section(state, "criterion").get("_name", args.criterion)) != args.criterion:
        raise InputError(f"{args.save_dir} holds a run of --criterion {other}; choose another --save-dir")
    return bool(0 < args.max_update <= state["optimizer_history"][-1]["num_updates"])
