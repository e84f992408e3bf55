"""Write a model folder from an unpacked archive of fairseq's: a checkpoint, dictionaries, and perhaps BPE codes."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mocamp.errors import InputError
from mocamp.families.registry import family_of
from mocamp.formats.agreement import Languages, check_direction
from mocamp.formats.architecture import architecture_name
from mocamp.formats.atomic import new_folder
from mocamp.formats.checkpoint import load_network, read_checkpoint, section, trained_languages
from mocamp.formats.dictionary import read_dictionary, write_dictionary
from mocamp.formats.folder import UNNAMED_LANGUAGES, Folder, check_language_flags
from mocamp.formats.gpt2 import Gpt2, Gpt2WithBos, is_gpt2_dictionary
from mocamp.formats.ownership import model_files
from mocamp.formats.tokenizer_fit import check_tokenizer_fits, tokenizer_fits
from mocamp.formats.tokenizers import SPACE_MARK, LongestMatch, SentencePiece, SubwordNmt
from mocamp.formats.trained import write_model
from mocamp.settings import flag

logger = logging.getLogger(__name__)

MAIN_CHECKPOINTS = ("model.pt", "checkpoint_best.pt")
SHARED_DICTIONARY = "dict.txt"
CODES_FILES = ("bpecodes", "code", "bpe.codes")
SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "sentencepiece.model")
SPLIT_HYPHEN = "@-@"  # Moses writes this for a hyphen inside a word, if it is asked to split them
PACKED = (".tar", ".tar.gz", ".tgz", ".tar.bz2")
_PAIR_IN_NAME = re.compile(r"[._]([a-z]{2})[-_]([a-z]{2})(?:\.|$)")  # as in wmt14.en-fr or maskPredict_en_de
BART_WITHOUT_OPENING = "xsum"  # in the name of the one published BART whose outputs do not open with <s>


def is_archive(path: Path) -> bool:
    """Tell fairseq's files from a Hugging Face model's name or folder."""
    if path.is_dir():
        return any(path.glob("*.pt")) and not (path / "config.json").exists()
    return path.name.endswith((".pt", *PACKED))


def import_archive(
    path: Path,
    out: Path,
    *,
    languages: Languages = (None, None),
    decoding: Mapping[str, Any],
    sentencepiece_model: Path | None = None,
    bpe_codes: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write the model folder `out` from an archive's folder, or from one checkpoint in it."""
    check_language_flags(languages)
    checkpoint = _choose_checkpoint(path)
    if Folder.beside(checkpoint):
        raise InputError(f"{checkpoint.parent} is a model folder already; give it to mocamp generate")
    archive, inputs = checkpoint.parent, [path, checkpoint, sentencepiece_model, bpe_codes]
    with new_folder(out, model_files(out), overwrite=overwrite, inputs=inputs) as scratch:
        state = read_checkpoint(checkpoint)
        folder = _copy_dictionaries(checkpoint, trained_languages(state, checkpoint), languages, scratch)
        network = load_network(state, folder, checkpoint)
        family = family_of(network)
        family.apply_changes(family.default_decoding({}), decoding, flag)
        folder = replace(folder, decoding=dict(decoding))
        if sentencepiece_model or bpe_codes:
            folder = _with_subwords(folder, sentencepiece_model, bpe_codes)
            check_tokenizer_fits(folder, archive)
        elif is_gpt2_dictionary(_dictionary_in(archive, folder.source_lang)):
            folder = _with_gpt2(folder, archive)
        else:
            folder = _with_own_subwords(folder, archive)
        arguments = section(state, "model")
        write_model(scratch, arguments, network, folder)
    direction = " to ".join(folder.languages)
    logger.info(f"wrote {out}: {direction}, --arch {architecture_name(arguments)}, tokenizer {folder.tokenizer}")


def _choose_checkpoint(path: Path) -> Path:
    """Find the checkpoint that a path means. Of an ensemble's, that is the first."""
    if path.name.endswith(PACKED) and not path.is_dir():
        raise InputError(f"{path} is packed; unpack it with tar -xf, and give its folder")
    if not path.is_dir():
        return path
    if main := _first_present(path, MAIN_CHECKPOINTS):
        return main
    first, *others = sorted(path.glob("*.pt"))
    if others:
        logger.warning(f"taking {first.name}; to import another, give its path, such as {others[0]}")
    return first


def _first_present(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _dictionary_in(archive: Path, language: str) -> Path:
    own = archive / f"dict.{language}.txt"
    return own if own.exists() else archive / SHARED_DICTIONARY


def _copy_dictionaries(checkpoint: Path, trained: Languages, asked: Languages, scratch: Path) -> Folder:
    """Copy the dictionaries, and describe the folder that then holds them."""
    archive = checkpoint.parent
    source, target = _choose_languages(archive, trained, asked)
    if all((archive / f"dict.{language}.txt").exists() for language in trained):
        check_direction(str(checkpoint), trained, "the command", (source, target))
    folder = Folder(path=scratch, source_lang=source, target_lang=target)
    for language in folder.languages:
        write_dictionary(folder.dictionary(language), read_dictionary(_dictionary_in(archive, language)))
    return folder


def _choose_languages(archive: Path, trained: Languages, asked: Languages) -> tuple[str, str]:
    """Name the two sides by the flags, the checkpoint or the folder's name: the first that have dictionaries."""
    in_name = _PAIR_IN_NAME.findall(archive.resolve().name)
    for guess in (trained, *in_name, UNNAMED_LANGUAGES, ("source", "target")):
        source, target = asked[0] or guess[0], asked[1] or guess[1]
        if source and target and all(_dictionary_in(archive, language).is_file() for language in (source, target)):
            return source, target
    if present := sorted(file.name for file in archive.glob("dict.*.txt")):
        raise InputError(f"{archive} has {', '.join(present)}; name two of these with --source-lang and --target-lang")
    raise InputError(f"{archive} has no dictionaries; put the model's dict.LANG.txt files beside its checkpoint")


def _with_subwords(folder: Folder, sentencepiece_model: Path | None, codes: Path | None) -> Folder:
    """Choose SentencePiece, or else Moses and then BPE. Without codes, the dictionary alone splits the words."""
    if sentencepiece_model:
        return replace(folder, tokenizer=SentencePiece.kind, tokenizer_path=sentencepiece_model)
    kind = SubwordNmt.kind if codes else LongestMatch.kind
    split_hyphens = SPLIT_HYPHEN in folder.source.symbols or SPLIT_HYPHEN in folder.target.symbols
    return replace(folder, tokenizer=kind, tokenizer_path=codes, moses=True, split_hyphens=split_hyphens)


def _with_own_subwords(folder: Folder, archive: Path) -> Folder:
    """Choose the tokenizer by the archive's own files, or else by the marks in its dictionary."""
    sentencepiece_model, codes = _first_present(archive, SENTENCEPIECE_FILES), _first_present(archive, CODES_FILES)
    if sentencepiece_model or codes:
        folder = _with_subwords(folder, sentencepiece_model, codes)
        if not tokenizer_fits(folder):  # some archives were published with another model's codes
            logger.warning(f"{folder.tokenizer_path} does not match the dictionary, so the output may be poor")
        return folder
    if folder.source.marks == SPACE_MARK:
        raise InputError(f"{archive} has SentencePiece's subwords, but not its model; add --sentencepiece-model FILE")
    if folder.source.marks is None:
        return folder
    logger.warning(
        f"{archive} has no BPE codes, so words are split into the dictionary's longest subwords, "
        "and some otherwise than in training; add --bpe-codes FILE if you have them"
    )
    return _with_subwords(folder, None, None)


def _with_gpt2(folder: Folder, archive: Path) -> Folder:
    """Choose GPT-2's tokenizer, with the <s> that fairseq's BART interface puts before sources and outputs."""
    opens_outputs = BART_WITHOUT_OPENING not in archive.resolve().name
    decoding = {**folder.decoding, "force_bos": opens_outputs}
    return replace(folder, tokenizer=Gpt2WithBos.kind, tokenizer_path=archive / Gpt2.file, decoding=decoding)
