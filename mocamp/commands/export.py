"""`mocamp export`: a checkpoint and its data folder to a self-contained model folder."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from mocamp.commands.helpers.flags import add_out_flags, add_tokenizer_flags
from mocamp.errors import InputError
from mocamp.formats.atomic import new_folder
from mocamp.formats.folder import SETTINGS_FILE, Folder
from mocamp.formats.ownership import model_files
from mocamp.formats.tokenizers import SPACE_MARK, SentencePiece, SubwordNmt

logger = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CKPT", help="a checkpoint or a model folder")
    parser.add_argument("--data", type=Path, metavar="DATA", help="the folder that the checkpoint was trained on")
    add_out_flags(parser, "MODEL")
    parser.add_argument(
        "--format",
        choices=("mocamp", "hf", "onnx", "ctranslate2"),
        default="mocamp",
        help="hf: an imported model for Transformers; onnx: an alignment model for ONNX Runtime; "
        "ctranslate2: an autoregressive model for CTranslate2",
    )
    add_tokenizer_flags(parser, "for data from fairseq-preprocess")
    parser.add_argument("--moses", action="store_true", help="the text was Moses-tokenized before the codes")


def run(args: Namespace) -> None:
    tokenizer = {"sentencepiece_model": args.sentencepiece_model, "bpe_codes": args.bpe_codes, "moses": args.moses}
    if args.format == "hf":
        if any(tokenizer.values()):
            raise InputError("--format hf keeps the model's own tokenizer; leave out the tokenizer flags")
        from mocamp.pretrained.exporting import export_model

        export_model(args.checkpoint, args.data, args.out, overwrite=args.overwrite)
    else:
        export(args.checkpoint, args.data, args.out, kind=args.format, overwrite=args.overwrite, **tokenizer)


def export(
    checkpoint: Path,
    data: Path | None,
    out: Path,
    *,
    sentencepiece_model: Path | None = None,
    bpe_codes: Path | None = None,
    moses: bool = False,
    kind: str = "mocamp",
    overwrite: bool = False,
) -> None:
    """Write a folder of the `kind` mocamp, onnx or ctranslate2. Data from `fairseq-preprocess` needs its tokenizer."""
    from mocamp.formats.checkpoint import section
    from mocamp.formats.trained import learn_missing_facts, open_trained, write_model, write_onnx
    from mocamp.pretrained.ctranslate import ctranslate2_files, write_ctranslate2

    inputs = [checkpoint, data, sentencepiece_model, bpe_codes]
    with new_folder(out, model_files(out) | ctranslate2_files(out), overwrite=overwrite, inputs=inputs) as scratch:
        state, network, folder = open_trained(checkpoint, data)
        if moses and bpe_codes is None:
            raise InputError("--moses needs --bpe-codes")
        if sentencepiece_model is not None:
            folder = replace(folder, tokenizer=SentencePiece.kind, tokenizer_path=sentencepiece_model, imported=None)
        elif bpe_codes is not None:
            folder = replace(folder, tokenizer=SubwordNmt.kind, tokenizer_path=bpe_codes, moses=moses, imported=None)
        _check_tokenizer(folder)
        learn_missing_facts(network, state, folder)
        if kind == "onnx":
            write_onnx(scratch, network, folder)
        elif kind == "ctranslate2":
            write_ctranslate2(scratch, section(state, "model"), network, folder)
        else:
            write_model(scratch, section(state, "model"), network, folder)
    logger.info(f"wrote {out}")


def _check_tokenizer(folder: Folder) -> None:
    """Refuse a tokenizer that splits text otherwise than the training data, which would silently spoil the output."""
    from mocamp.formats.tokenizer_fit import check_tokenizer_fits

    source = folder.source
    if source.marks and not source.reads_raw_text:
        needed = "--sentencepiece-model" if source.marks == SPACE_MARK else "--bpe-codes"
        raise InputError(
            f"{folder.path} has subwords but no {SETTINGS_FILE} to name their tokenizer; add {needed} FILE"
        )
    if folder.tokenizer_path is not None:
        check_tokenizer_fits(folder, folder.path)
