"""A trained network together with its dictionaries, tokenizer and decoding defaults."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mocamp.decoding import SETTINGS, parse_eval_arguments
from mocamp.errors import InputError
from mocamp.families.base import Ability, Family
from mocamp.families.corpus import Corpus
from mocamp.families.registry import family_of
from mocamp.formats.agreement import check_direction
from mocamp.formats.binarized import Binarized
from mocamp.formats.checkpoint import (
    Checkpoint,
    first_folder,
    load_network,
    portable,
    read_checkpoint,
    section,
    trained_languages,
    write_checkpoint,
)
from mocamp.formats.folder import SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.formats.onnx_folder import write_onnx_folder
from mocamp.nn.facts import fact_keys
from mocamp.nn.transformer import Transformer


def open_trained(checkpoint: Path, data: Path | None) -> tuple[Checkpoint, Transformer, Folder]:
    """Open a checkpoint or a model folder's weights, checked against the dictionaries of `data`.

    The folder that comes back has the decoding settings that the run validated with.
    """
    if checkpoint.is_dir():
        checkpoint /= WEIGHTS_FILE
    state = read_checkpoint(checkpoint)
    home = Folder.beside(checkpoint)
    if data is None and home is None:
        raise InputError(f"{checkpoint} needs its dictionaries; add --data with the folder that it was trained on")
    path, (source, target) = first_folder(str(data or checkpoint.parent)), trained_languages(state, checkpoint)
    # A plain folder may hold several language pairs, either way round, or nothing but dictionaries.
    has_dictionaries = all((path / f"dict.{lang}.txt").exists() for lang in (source, target))
    plain = has_dictionaries and not (path / SETTINGS_FILE).exists()
    folder = Folder.open(path, (source, target) if plain and source and target else None)
    if home is None and (target, source) == folder.languages:
        folder = replace(folder, source_lang=folder.target_lang, target_lang=folder.source_lang, reversed=True)
    check_direction(str(checkpoint), (source, target), str(path), folder.languages)
    network = load_network(state, folder, checkpoint)
    if home and home.imported and folder.imported:  # the model's own prefix and language tokens
        folder = replace(folder, imported=home.imported)
    eval_arguments = parse_eval_arguments(section(state, "task").get("eval_bleu_args"))
    validated = {key: value for key, value in eval_arguments.items() if key in SETTINGS}
    decoding = {**stored_decoding(folder, family_of(network)), **(home.decoding if home else {}), **validated}
    return state, network, replace(folder, decoding=decoding)


def stored_decoding(folder: Folder, family: Family) -> dict[str, Any]:
    """Give a folder's decoding settings for a model of this family.

    A data folder has those of the model whose tokenizer it took, so they give way to the family's own defaults.
    """
    if (folder.path / WEIGHTS_FILE).exists():
        return folder.decoding
    return {name: value for name, value in folder.decoding.items() if name not in family.decoding_defaults}


def learn_missing_facts(network: Transformer, state: Checkpoint, folder: Folder) -> None:
    """Learn from the folder's training data, if it has any, what a checkpoint was stored without."""
    prefixes = [folder.binarized("train", language) for language in folder.languages]
    if fact_keys(network) <= state["model"].keys() or not all(Path(f"{one}.idx").exists() for one in prefixes):
        return
    sources, targets = map(Binarized, prefixes)
    corpus = Corpus(
        source_sizes=sources.sizes,
        target_sizes=targets.sizes,
        read_pair=lambda index: (sources[index], targets[index]),
        target_symbols=folder.target.symbols,
    )
    family_of(network).learn_from(network, corpus)


def write_model(path: Path, arguments: dict, network: Transformer, folder: Folder) -> None:
    """Fill a model folder."""
    write_checkpoint(portable(arguments, network, folder), path / WEIGHTS_FILE)
    folder.save(path)


def write_onnx(path: Path, network: Transformer, folder: Folder) -> None:
    """Fill a folder that translates with ONNX Runtime."""
    family = family_of(network)
    if Ability.EXPORT_ONNX not in family.abilities:
        raise InputError(f"--format onnx is for alignment models, and this model is {family.description}")
    graph, settings, runtime = family.export_onnx(network, family.default_decoding(folder.decoding))
    write_onnx_folder(path, folder, graph, {**settings, "source_limit": network.limits[0]}, runtime)
