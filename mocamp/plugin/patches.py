"""Every change that the plugin makes to fairseq's or torch's own behaviour, each with its reason.

The two that must come before fairseq can be imported are in `mocamp_startup.py`.
`tests/plugin/test_patches.py` shows each fault on the unpatched library, so a patch can go when its test fails.
"""

import math
import multiprocessing
import shutil
import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils, options, utils
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.file_io import PathManager
from fairseq.registry import REGISTRIES

from mocamp.formats.atomic import new_file
from mocamp.formats.checkpoint import plain_types, write_checkpoint
from mocamp.formats.old_files import load_old_file
from mocamp.formats.old_layouts import upgrade
from mocamp.plugin.errors import one_line_errors

stock_clip_grad_norm = utils.clip_grad_norm_
stock_load_checkpoint = checkpoint_utils.load_checkpoint_to_cpu
stock_parse_args_and_arch = options.parse_args_and_arch
stock_upgrade_state_dict = checkpoint_utils._upgrade_state_dict


def allow_fairseq_checkpoints() -> None:
    """Let torch's safe loader read a checkpoint's arguments and counts. Otherwise fairseq can load none."""
    torch.serialization.add_safe_globals(plain_types())


def read_old_files() -> None:
    """Read a checkpoint from before torch 1.6 with our own safe reader. torch's refuses that format."""

    def load_checkpoint(path: str, *more: Any, **keywords: Any) -> Any:
        if zipfile.is_zipfile(path):
            return stock_load_checkpoint(path, *more, **keywords)
        with patch("torch.load", lambda file, map_location: load_old_file(file)):
            return stock_load_checkpoint(path, *more, **keywords)

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint


def upgrade_old_layouts() -> None:
    """Bring an old checkpoint up to date as it is read. fairseq leaves that to its own modules, which ours replace."""

    def upgrade_state_dict(state: dict[str, Any]) -> Any:
        upgrade(state)
        return stock_upgrade_state_dict(state)

    checkpoint_utils._upgrade_state_dict = upgrade_state_dict


def look_before_parsing(look: Callable[[ArgumentParser, Sequence[str] | None], list[str]]) -> None:
    """Show `look` each command's parser and words first, and parse the words that it gives back.

    fairseq answers `--help` before it has added any task's flags, and crashes on a missing `--arch` before it asks one.
    """

    def parse_args_and_arch(parser: ArgumentParser, input_args: Any = None, *more: Any, **keywords: Any) -> Any:
        return stock_parse_args_and_arch(parser, look(parser, input_args), *more, **keywords)

    options.parse_args_and_arch = parse_args_and_arch


def add_defaults_and_checks(
    parser: ArgumentParser,
    defaults: Callable[[Namespace], dict[str, Any]],
    check: Callable[[Namespace, list[str]], None],
) -> None:
    """Take over fairseq's last parse, since a task has no other way to set or check the flags of fairseq itself.

    `defaults` sees a first reading of the command line. What the user typed always wins over it. `check` sees
    the final flags, and the words that none of them took.
    """
    parse = parser.parse_known_args

    @one_line_errors()
    def parse_with_defaults(args: Sequence[str] | None = None, namespace: None = None) -> tuple[Namespace, list[str]]:
        chosen = defaults(parse(args)[0])
        parsed = parse(args, Namespace(**chosen))[0]
        for name in ("criterion", "optimizer", "lr_scheduler"):
            # fairseq added the flags of its own defaults for these, and ours may differ.
            config = REGISTRIES[name]["dataclass_registry"].get(getattr(parsed, name, None))
            if config is not None:
                gen_parser_from_dataclass(parser, config())
        parsed, rest = parse(args, Namespace(**chosen))
        check(parsed, rest)
        return parsed, rest

    parser.parse_known_args = parse_with_defaults  # type: ignore[method-assign,assignment]


def save_atomically() -> None:
    """Make checkpoints survive a kill or a full disk.

    fairseq copies a new checkpoint straight over the last and the best one. After a failed write it leaves its scratch
    file behind.
    """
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


def clip_on_the_gradients_device() -> None:
    """Clip a CPU's gradients on the CPU. Under `--cpu`, fairseq moves their norm to any GPU it sees, and then fails."""
    utils.clip_grad_norm_ = _clip_grad_norm


def _clip_grad_norm(params: Any, max_norm: float, aggregate_norm_fn: Any = None) -> Any:
    weights = [params] if isinstance(params, torch.Tensor) else list(params)
    if aggregate_norm_fn is not None or not all(weight.is_cpu for weight in weights):
        return stock_clip_grad_norm(weights, max_norm, aggregate_norm_fn)
    gradients = [weight.grad.float() for weight in weights if weight.grad is not None]
    norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
    if max_norm > 0:
        torch.nn.utils.clip_grads_with_norm_(weights, max_norm, norm, foreach=True)
    return norm


def seed_without_gpus() -> None:
    """Keep only the CPU's random state. Under `--cpu`, fairseq starts up any GPU that it sees, to read that one's."""
    utils.get_rng_state = torch.get_rng_state
    utils.set_rng_state = torch.set_rng_state


def load_batches_without_gpus() -> None:
    """Leave batches in ordinary memory. Under `--cpu`, fairseq has them pinned for any GPU that torch sees."""
    torch.accelerator.is_available = lambda: False


def fork_workers() -> None:
    """Fork the workers that load batches. Python 3.14 pickles their dataset instead, which fails on an open file."""
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_start_method("fork", force=True)


def set_score_to_beat(score: float) -> None:
    """Let only a higher score replace `checkpoint_best.pt`.

    fairseq knows nothing of the starting model, forgets its best score under `--reset-optimizer` and `--reset-meters`,
    and lets an equal score win.
    """
    checkpoint_utils.save_checkpoint.best = math.nextafter(score, math.inf)
