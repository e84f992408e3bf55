"""`mocamp export`: a checkpoint and its data folder to a self-contained model folder."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from mocamp.errors import InputError
from mocamp.formats.atomic import new_folder
from mocamp.formats.checkpoint import (
    FINGERPRINTS,
    Checkpoint,
    load_network,
    portable,
    read_checkpoint,
    section,
    write_checkpoint,
)
from mocamp.formats.folder import MODEL_FILES, SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.formats.generation import from_fairseq, parse_eval_arguments
from mocamp.formats.tokenizers import SPACE_MARK, SentencePiece, SubwordNmt
from mocamp.nn.transformer import Transformer

logger = logging.getLogger(__name__)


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
    folder = Folder.open(data or checkpoint.parent)
    trained = (task.get("source_lang"), task.get("target_lang"))
    if home is None and trained == (folder.target_lang, folder.source_lang):  # fairseq reads a folder both ways
        folder = replace(folder, source_lang=folder.target_lang, target_lang=folder.source_lang)
    folder.check_dictionaries(state.get("task_state") or {}, checkpoint)
    network = load_network(state, folder, str(checkpoint))
    validated = from_fairseq(parse_eval_arguments(task.get("eval_bleu_args")))
    return state, network, replace(folder, decoding={**folder.decoding, **(home.decoding if home else {}), **validated})


def export(
    checkpoint: Path,
    data: Path | None,
    out: Path,
    *,
    sentencepiece_model: Path | None = None,
    bpe_codes: Path | None = None,
    moses: bool = False,
    overwrite: bool = False,
) -> None:
    with new_folder(out, MODEL_FILES, overwrite=overwrite) as scratch:
        state, network, folder = open_trained(checkpoint, data)
        if moses and bpe_codes is None:
            raise InputError("--moses needs --bpe-codes")
        if sentencepiece_model is not None:
            folder = replace(folder, tokenizer=SentencePiece.kind, tokenizer_path=sentencepiece_model)
        elif bpe_codes is not None:
            folder = replace(folder, tokenizer=SubwordNmt.kind, tokenizer_path=bpe_codes, moses=moses)
        _check_tokenizer(folder)
        write_model(scratch, section(state, "model"), network, folder)
    logger.info(f"wrote {out}")


def write_model(path: Path, arguments: dict, network: Transformer, folder: Folder) -> None:
    weights = network.state_dict()
    state = portable(arguments, weights, (folder.source_lang, folder.target_lang))
    if state["args"].task == "cmlm":
        state["model"][FINGERPRINTS] = torch.tensor(folder.fingerprints)
    write_checkpoint(state, path / WEIGHTS_FILE)
    folder.save(path)


def _check_tokenizer(folder: Folder) -> None:
    """A model that splits text differently from its training data would give poor output without any error."""
    source = folder.source
    if source.file is None and source.marks:
        needed = "--sentencepiece-model" if source.marks == SPACE_MARK else "--bpe-codes"
        raise InputError(
            f"{folder.path} has subwords but no {SETTINGS_FILE} to name their tokenizer; add {needed} FILE"
        )
    if folder.tokenizer_path is not None and source.coverage() < 0.9:
        raise InputError(
            f"{folder.tokenizer_path} does not match {folder.path}'s dictionary; give the one that made it"
        )
