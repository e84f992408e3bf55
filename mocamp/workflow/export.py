"""`mocamp export`: a checkpoint and its data folder to a self-contained model folder."""

import logging
from dataclasses import replace
from pathlib import Path

from mocamp.errors import InputError
from mocamp.formats.atomic import new_folder
from mocamp.formats.binarized import Binarized
from mocamp.formats.checkpoint import (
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
from mocamp.symbols import UNK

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
    path, trained = data or checkpoint.parent, (str(task.get("source_lang")), str(task.get("target_lang")))
    # A plain folder may hold several language pairs, either way round, or nothing but dictionaries.
    plain = not (path / SETTINGS_FILE).exists() and all((path / f"dict.{lang}.txt").exists() for lang in trained)
    folder = Folder.open(path, trained if plain else None)
    if home is None and trained == (folder.target_lang, folder.source_lang):
        folder = replace(folder, source_lang=folder.target_lang, target_lang=folder.source_lang)
    network = load_network(state, folder, checkpoint)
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
    write_checkpoint(portable(arguments, network, folder), path / WEIGHTS_FILE)
    folder.save(path)


def _check_tokenizer(folder: Folder) -> None:
    """A model that splits text differently from its training data would give poor output without any error."""
    source = folder.source
    if source.file is None and source.marks:
        needed = "--sentencepiece-model" if source.marks == SPACE_MARK else "--bpe-codes"
        raise InputError(
            f"{folder.path} has subwords but no {SETTINGS_FILE} to name their tokenizer; add {needed} FILE"
        )
    if folder.tokenizer_path is not None and (source.coverage() < 0.9 or _new_unknowns(folder) > 0.05):
        raise InputError(
            f"{folder.tokenizer_path} does not match {folder.path}'s dictionary; give the one that made it"
        )


def _new_unknowns(folder: Folder) -> float:
    """The share of validation tokens that become unknown when the tokenizer splits their text again."""
    prefix, source = folder.binarized("valid", folder.source_lang), folder.source
    if not Path(f"{prefix}.idx").exists():
        return 0.0
    rows = Binarized(prefix)
    texts = [source.decode(rows[index]) for index in range(min(len(rows), 200)) if UNK not in rows[index]]
    again = [index for row in source.encode(texts) for index in row]
    return again.count(UNK) / max(len(again), 1)
