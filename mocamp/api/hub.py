"""Models that are named as on the Hugging Face hub. Each is imported once, into a cache folder."""

import os
import re
from os import PathLike
from pathlib import Path

from filelock import FileLock

from mocamp.errors import InputError
from mocamp.formats.agreement import Languages
from mocamp.formats.folder import SETTINGS_FILE, check_language_flags

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def model_folder(name: str | PathLike[str], languages: Languages) -> Path:
    """Give the folder that a path or a hub name stands for, importing the model if it is new here."""
    if not isinstance(name, str) or not is_hub_name(name):
        return Path(name)
    from mocamp.pretrained.importing import Choices, import_model

    check_language_flags(languages)
    # The first mBART keeps its target language with its weights, so each direction has its own folder.
    direction = [language or "" for language in languages] if any(languages) else []
    folder = cache_folder() / "--".join([*name.split("/"), *direction])
    if not (folder / SETTINGS_FILE).is_file():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not (folder / SETTINGS_FILE).is_file():  # another process may have been importing it
                try:
                    import_model(name, folder, Choices(languages=languages))
                except InputError as error:
                    raise InputError(
                        f"{name} is no folder here, and importing it from the hub failed: {error}"
                    ) from None
    return folder


def is_hub_name(name: str) -> bool:
    """Say whether a name reads as OWNER/MODEL. If a folder here has the owner's name, it is a path."""
    return _HUB_NAME.fullmatch(name) is not None and not Path(name).parent.exists()


def cache_folder() -> Path:
    """Give the folder that holds the imported models."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mocamp")
    return Path(os.environ.get("MOCAMP_CACHE") or usual)
