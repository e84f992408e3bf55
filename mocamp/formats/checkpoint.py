"""fairseq checkpoints, opened without running anything in them."""

import argparse
import os
import pickle
import re
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mocamp.errors import InputError
from mocamp.formats.agreement import Languages, check_dictionaries, check_direction, is_reversed
from mocamp.formats.architecture import STRUCTURE, architecture_name, carried_settings, family_in, network_config
from mocamp.formats.folder import SETTINGS_FILE, Folder
from mocamp.formats.old_files import load_old_file
from mocamp.formats.old_layouts import meter_stand_ins, upgrade, without_bart_mask
from mocamp.nn.facts import fact_keys
from mocamp.nn.transformer import Transformer

Checkpoint = dict[str, Any]

FINGERPRINTS = "dictionary_fingerprints"
# fairseq 0.12.2 saved duplicates for a fused encoder, and a placeholder for each sinusoidal table.
# A BART that was fine-tuned to classify also has heads, which no search reads.
_STRAY = re.compile(
    r"encoder\.layers\.\d+\.(in_proj|out_proj|fc1|fc2)_(weight|bias)|.*\._float_tensor|classification_heads\..*"
)


def plain_types() -> list[Any]:
    """List the plain data in a checkpoint that torch's safe loader does not know: arguments, counts and meters."""
    makers: tuple[Any, ...] = (np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0])
    return [
        argparse.Namespace,
        np.ndarray,
        np.dtype,
        *meter_stand_ins(),
        *(type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")),
        *((maker, f"numpy.{core}.multiarray.{maker.__name__}") for maker in makers for core in ("core", "_core")),
    ]


def reading_plain_types() -> AbstractContextManager[Any]:
    """Let torch's safe loader read the `plain_types` within a block."""
    known_types = torch.serialization.get_safe_globals()  # leaving the block forgets all that it was given
    return torch.serialization.safe_globals([one for one in plain_types() if one not in known_types])


def read_checkpoint(path: Path) -> Checkpoint:
    """Open a checkpoint, in today's layout. Its tensors stay on disk until they are used."""
    if not path.is_file():
        raise InputError(f"there is no checkpoint at {path}; check the path")
    try:
        state = _load_plain_types(path)
    except Exception as error:  # a damaged file can fail anywhere in the loader
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(f"{path} is refused: it asks to load {found[1]}, which could run code") from None
        raise InputError(f"{path} is damaged or not a checkpoint; copy or export it again") from None
    if not isinstance(state, dict) or not isinstance(state.get("model"), dict) or not section(state, "model"):
        raise InputError(f"{path} is not a fairseq checkpoint; give a file that fairseq-train or mocamp wrote")
    upgrade(state)
    return state


def _load_plain_types(path: Path) -> Any:
    """Read a file in either of torch's formats onto the CPU."""
    with reading_plain_types():
        if zipfile.is_zipfile(path):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        with open(path, "rb") as file:
            return load_old_file(file)


def flatten(config: Any) -> dict[str, Any]:
    """List a namespace, or nested settings such as `encoder.layers`, under their command-line names."""
    flat: dict[str, Any] = {}
    for key, value in (vars(config) if isinstance(config, argparse.Namespace) else config or {}).items():
        if isinstance(value, Mapping):
            flat.update({f"{key}_{inner}": item for inner, item in value.items()})
        else:
            flat[key] = value
    return flat


def section(state: Checkpoint, name: str) -> dict[str, Any]:
    """Give the arguments of the checkpoint's `model` or `task`."""
    return flatten(state.get("args") or (state.get("cfg") or {}).get(name))


def set_arguments(state: Checkpoint, name: str, changes: Mapping[str, Any]) -> None:
    """Change arguments of the checkpoint's `model` or `task`."""
    stored = state.get("args") or state["cfg"][name]
    (vars(stored) if isinstance(stored, argparse.Namespace) else stored).update(changes)


def load_weights(network: Transformer, weights: Mapping[str, Tensor], fingerprints: Tensor, name: str) -> None:
    """Load a state dict of any supported fairseq version, after checking that it is meant for this network."""
    weights = {key: value for key, value in weights.items() if not _STRAY.fullmatch(key)}
    weights.setdefault("decoder.output_projection.weight", weights.get("decoder.embed_tokens.weight", torch.empty(0)))
    weights = without_bart_mask(weights, network.config.decoder.vocabulary)
    own = network.state_dict()
    tables = [key for key in ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight") if key in weights]
    same_sizes = all(len(weights[key]) == len(own[key]) for key in tables)
    if not same_sizes or not torch.equal(weights.pop(FINGERPRINTS, fingerprints).cpu(), fingerprints.cpu()):
        raise InputError(
            f"{name} was trained with another dictionary; use the data folder that it was trained on, "
            "or make one with mocamp prepare --tokenizer-from"
        )
    if FINGERPRINTS in own:
        weights[FINGERPRINTS] = fingerprints
    for key in fact_keys(network):
        weights.setdefault(key, own[key])
    for key in sorted(own.keys() | weights.keys()):
        if key not in own or key not in weights or own[key].shape != weights[key].shape:
            raise InputError(f"{name} does not fit this architecture at {key}; use the flags that it was trained with")
    torch.nn.Module.load_state_dict(network, weights)


def load_network(state: Checkpoint, folder: Folder, path: Path) -> Transformer:
    """Build the checkpoint's network for the folder's dictionaries, ready to decode."""
    check_belongs(state, path, folder)
    arguments = section(state, "model")
    config = network_config(arguments, len(folder.source.symbols), len(folder.target.symbols))
    network = family_in(arguments).network_class(config)
    load_weights(network, state["model"], torch.tensor(folder.fingerprints), str(path))
    return network.requires_grad_(False).eval()


def check_belongs(state: Checkpoint, path: Path, folder: Folder) -> None:
    """Refuse a checkpoint whose direction or dictionaries are not the folder's."""
    home, trained = Folder.beside(path), trained_languages(state, path)
    if is_reversed(trained, folder.languages):  # other languages may be meant, as in transfer learning
        check_direction(str(path), trained, str(folder.path), folder.languages)
    recorded = (state.get("task_state") or {}).get("fingerprints")
    for fingerprints in (recorded, home.fingerprints if home and home.path != folder.path else None):
        check_dictionaries(str(path), fingerprints, str(folder.path), folder.fingerprints)


def trained_languages(state: Checkpoint, path: Path) -> Languages:
    """Find the direction that a checkpoint was trained in, as far as it can be known.

    Stock fairseq records none unless it is given both languages. The run then took that of its data folder.
    """
    if home := Folder.beside(path):
        return home.languages
    task = section(state, "task")
    recorded = task.get("source_lang"), task.get("target_lang")
    data = first_folder(str(task.get("data")))
    if all(recorded) or not os.path.isfile(data / SETTINGS_FILE):
        return recorded
    try:
        return Folder.open(data).languages
    except InputError:  # that folder is no part of this command
        return recorded


def first_folder(paths: str) -> Path:
    """Take the first of several data folders, written `A:B` as for fairseq. It holds the dictionaries."""
    return Path(paths if os.path.isdir(paths) else paths.split(os.pathsep)[0])


def weights_only(state: Checkpoint) -> Checkpoint:
    """Copy a checkpoint without optimizer, shadow or meters. fairseq still decodes and fine-tunes it."""
    return {
        "args": state.get("args"),
        "cfg": state.get("cfg"),
        "model": state["model"],
        "task_state": {key: value for key, value in (state.get("task_state") or {}).items() if key == "fingerprints"},
        "optimizer_history": [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def portable(arguments: Mapping[str, Any], network: Transformer, folder: Folder) -> Checkpoint:
    """Make a checkpoint for sharing: the architecture and the weights, and nothing of the run that made them."""
    family = family_in(arguments)
    task, criterion = family.stored_task()
    kept = {
        name: arguments[name] for name in (*STRUCTURE, *carried_settings(family)) if arguments.get(name) is not None
    }
    kept.update(
        task=task, criterion=criterion, data=".", source_lang=folder.source_lang, target_lang=folder.target_lang
    )
    weights = dict(network.state_dict())
    if not family.opens_in_stock_fairseq():
        weights[FINGERPRINTS] = torch.tensor(folder.fingerprints)
    args = argparse.Namespace(arch=architecture_name(arguments), **kept)
    return weights_only({"args": args, "model": weights, "task_state": {"fingerprints": folder.fingerprints}})


def write_checkpoint(state: Checkpoint, path: Path) -> None:
    with open(path, "wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch meets the system's error, and then fails to close its archive
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
