"""`mocamp export`: a checkpoint and its data folder to a self-contained model folder."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from mocamp.commands.helpers.flags import add_out_flags
from mocamp.errors import InputError
from mocamp.formats.atomic import new_folder
from mocamp.formats.folder import SETTINGS_FILE, Folder
from mocamp.formats.ownership import model_files
from mocamp.formats.tokenizers import SPACE_MARK, SentencePiece, SubwordNmt
from mocamp.symbols import UNK

logger = logging.getLogger(__name__)

LEAST_COVERAGE = 0.9  # the share of the dictionary that the right tokenizer can produce
MOST_NEW_UNKNOWNS = 0.05


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CKPT", help="a checkpoint or a model folder")
    parser.add_argument("--data", type=Path, metavar="DATA", help="the folder that the checkpoint was trained on")
    add_out_flags(parser, "MODEL")
    parser.add_argument(
        "--format",
        choices=("mocamp", "hf", "onnx"),
        default="mocamp",
        help="hf: an imported model for Transformers; onnx: an alignment model for ONNX Runtime",
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--sentencepiece-model", type=Path, metavar="FILE", help="for data from fairseq-preprocess")
    group.add_argument("--bpe-codes", type=Path, metavar="FILE", help="the same, with subword-nmt's codes")
    parser.add_argument("--moses", action="store_true", help="the text was Moses-tokenized before the codes")


def run(args: Namespace) -> None:
    tokenizer = {"sentencepiece_model": args.sentencepiece_model, "bpe_codes": args.bpe_codes, "moses": args.moses}
    if args.format == "hf":
        if any(tokenizer.values()):
            raise InputError("--format hf keeps the model's own tokenizer; leave out the tokenizer flags")
        from mocamp.pretrained.exporting import export_model

        export_model(args.checkpoint, args.data, args.out, overwrite=args.overwrite)
    else:
        export(args.checkpoint, args.data, args.out, onnx=args.format == "onnx", overwrite=args.overwrite, **tokenizer)


def export(
    checkpoint: Path,
    data: Path | None,
    out: Path,
    *,
    sentencepiece_model: Path | None = None,
    bpe_codes: Path | None = None,
    moses: bool = False,
    onnx: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a model folder, or one for ONNX Runtime. Data from `fairseq-preprocess` needs its tokenizer."""
    from mocamp.formats.checkpoint import section
    from mocamp.formats.trained import learn_missing_facts, open_trained, write_model, write_onnx

    inputs = [checkpoint, data, sentencepiece_model, bpe_codes]
    with new_folder(out, model_files(out), overwrite=overwrite, inputs=inputs) as scratch:
        state, network, folder = open_trained(checkpoint, data)
        if moses and bpe_codes is None:
            raise InputError("--moses needs --bpe-codes")
        if sentencepiece_model is not None:
            folder = replace(folder, tokenizer=SentencePiece.kind, tokenizer_path=sentencepiece_model, imported=None)
        elif bpe_codes is not None:
            folder = replace(folder, tokenizer=SubwordNmt.kind, tokenizer_path=bpe_codes, moses=moses, imported=None)
        _check_tokenizer(folder)
        learn_missing_facts(network, state, folder)
        if onnx:
            write_onnx(scratch, network, folder)
        else:
            write_model(scratch, section(state, "model"), network, folder)
    logger.info(f"wrote {out}")


def _check_tokenizer(folder: Folder) -> None:
    """Refuse a tokenizer that splits text otherwise than the training data, which would silently spoil the output."""
    source = folder.source
    if source.file is None and source.marks:
        needed = "--sentencepiece-model" if source.marks == SPACE_MARK else "--bpe-codes"
        raise InputError(
            f"{folder.path} has subwords but no {SETTINGS_FILE} to name their tokenizer; add {needed} FILE"
        )
    if folder.tokenizer_path is not None and (
        source.coverage() < LEAST_COVERAGE or _new_unknowns(folder) > MOST_NEW_UNKNOWNS
    ):
        raise InputError(
            f"{folder.tokenizer_path} does not match {folder.path}'s dictionary; give the one that made it"
        )


def _new_unknowns(folder: Folder) -> float:
    """Measure the share of validation tokens that become unknown when the tokenizer splits their text again."""
    from mocamp.formats.binarized import Binarized

    prefix, source = folder.binarized("valid", folder.source_lang), folder.source
    if not Path(f"{prefix}.idx").exists():
        return 0.0
    rows = Binarized(prefix)
    texts = [source.decode(rows[index]) for index in range(min(len(rows), 200)) if UNK not in rows[index]]
    again = [index for row in source.encode(texts) for index in row]
    return again.count(UNK) / max(len(again), 1)
