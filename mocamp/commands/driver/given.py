"""The model that a user names: a teacher for `train`, or the start of `calibrate`."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mocamp.commands.driver.stages import Words, run_mocamp, say, valued_flags
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.families.registry import family_of
from mocamp.formats.folder import SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.formats.trained import open_trained


@dataclass(frozen=True, kw_only=True)
class GivenModel:
    """What a plan needs to know about the model."""

    path: Path  # of its model folder
    folder: Folder
    import_command: Words | None  # which writes that folder, unless the user gave one
    abilities: frozenset[Ability]
    width: int
    limits: tuple[int, int]  # the most tokens in a source and in a target
    weight_bytes: int


def identify(name: str | None) -> str | None:
    """Describe a model so that another one, or a model folder with new weights, has another description."""
    if name is None or not Path(name).exists():
        return name
    weights = Path(name, WEIGHTS_FILE)
    return f"{Path(name).resolve()} {weights.stat().st_mtime_ns if weights.exists() else ''}"


def open_given(name: str, imported: Path, args: Namespace) -> GivenModel:
    """Open a model folder, or import any other model to `imported`. A dry run imports it to a temporary folder."""
    if Path(name, SETTINGS_FILE).is_file():
        if args.task is not None or args.prefix is not None:
            raise InputError(f"{name} is a model folder, which has its own prefix; leave out --task and --prefix")
        return _describe(Path(name).resolve(), Path(name).resolve(), None)

    choices = valued_flags(**{key: getattr(args, key) for key in ("task", "prefix", "source_lang", "target_lang")})
    command = ["mocamp", "import", name, *choices, "--out"]
    with TemporaryDirectory() as temporary:
        place = Path(temporary, "model") if args.dry_run and not imported.exists() else imported
        if not place.exists():
            say(f"Importing {name}, since the plan depends on it.")
            run_mocamp([*command, place])
        return _describe(place, imported, [*command, imported])


def _describe(place: Path, path: Path, import_command: Words | None) -> GivenModel:
    _, network, folder = open_trained(place, None)
    return GivenModel(
        path=path,
        folder=folder,
        import_command=import_command,
        abilities=family_of(network).abilities,
        width=network.decoder.embed_tokens.weight.size(1),
        limits=network.limits,
        weight_bytes=4 * sum(weight.numel() for weight in network.parameters()),
    )
