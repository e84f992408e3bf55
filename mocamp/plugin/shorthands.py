"""What a fairseq command line may leave unsaid: the file in a model folder, and a starting model's `--arch`."""

import os
from argparse import Namespace
from pathlib import Path

from mocamp.errors import InputError
from mocamp.families.registry import FAMILIES, known_architectures
from mocamp.formats.architecture import architecture_name, family_in
from mocamp.formats.checkpoint import section
from mocamp.formats.folder import WEIGHTS_FILE
from mocamp.plugin.start import NO_MODEL_TO_CALIBRATE, checkpoint_to_load, read_once
from mocamp.settings import flag

CHECKPOINT_FLAGS = ("path", "finetune_from_model", "restore_file")


def weights_in_folders(asked: Namespace) -> dict[str, str]:
    """Find the flags that name a model folder, and give each the path of the folder's weights."""
    changes = {}
    for name in CHECKPOINT_FLAGS:
        if given := getattr(asked, name):
            paths = given.split(os.pathsep) if name == "path" else [given]
            if any(map(os.path.isdir, paths)):
                changes[name] = os.pathsep.join(_weights(path, name) for path in paths)
    return changes


def _weights(path: str, name: str) -> str:
    if not os.path.isdir(path):
        return path
    if not Path(path, WEIGHTS_FILE).is_file():
        found = sorted(Path(path).glob("checkpoint_*.pt"))
        remedy = f"give {flag(name)} {found[0]}" if found else "make one with mocamp export or mocamp import"
        raise InputError(f"{path} is not a model folder; {remedy}")
    return str(Path(path, WEIGHTS_FILE))


def starting_architecture(asked: Namespace) -> str:
    """Find the `--arch` of the model that training starts from, or resumes."""
    path = checkpoint_to_load(asked)
    if path is None and asked.task == "moca":
        raise InputError(NO_MODEL_TO_CALIBRATE)
    if path is None:
        raise InputError(f"--task {asked.task} needs --arch or --finetune-from-model; choose {known_architectures()}")
    arguments = section(read_once(path), "model")
    family = family_in(arguments)
    if asked.task == "cmlm" and family.task != asked.task:
        students = ", ".join(name for other in FAMILIES if other.task == asked.task for name in other.architectures)
        raise InputError(
            f"{path} is {family.description}; use --task {family.task}, or add a student's --arch: {students}"
        )
    return architecture_name(arguments)
