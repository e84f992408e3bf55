"""A trained network together with its dictionaries, tokenizer and decoding defaults."""

from dataclasses import replace
from pathlib import Path

from mocamp.errors import InputError
from mocamp.formats.agreement import check_direction
from mocamp.formats.checkpoint import (
    Checkpoint,
    load_network,
    portable,
    read_checkpoint,
    section,
    write_checkpoint,
)
from mocamp.formats.folder import SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.formats.generation import from_fairseq, parse_eval_arguments
from mocamp.nn.transformer import Transformer


def open_trained(checkpoint: Path, data: Path | None) -> tuple[Checkpoint, Transformer, Folder]:
    """A checkpoint or a model folder's weights, checked against the dictionaries of `data`.

    The folder that comes back has the decoding settings that the run validated with.
    """
    if checkpoint.is_dir():
        checkpoint /= WEIGHTS_FILE
    state = read_checkpoint(checkpoint)
    home = Folder.beside(checkpoint)
    if data is None and home is None:
        raise InputError(f"{checkpoint} needs its dictionaries; add --data with the folder that it was trained on")
    task = section(state, "task")
    path, trained = data or checkpoint.parent, (str(task.get("source_lang")), str(task.get("target_lang")))
    # A plain folder may hold several language pairs, either way round, or nothing but dictionaries.
    plain = not (path / SETTINGS_FILE).exists() and all((path / f"dict.{lang}.txt").exists() for lang in trained)
    folder = Folder.open(path, trained if plain else None)
    if home is None and trained == (folder.target_lang, folder.source_lang):
        folder = replace(folder, source_lang=folder.target_lang, target_lang=folder.source_lang)
    check_direction(str(checkpoint), home.languages if home else trained, str(path), folder.languages)
    network = load_network(state, folder, checkpoint)
    validated = from_fairseq(parse_eval_arguments(task.get("eval_bleu_args")))
    return state, network, replace(folder, decoding={**folder.decoding, **(home.decoding if home else {}), **validated})


def write_model(path: Path, arguments: dict, network: Transformer, folder: Folder) -> None:
    write_checkpoint(portable(arguments, network, folder), path / WEIGHTS_FILE)
    folder.save(path)
