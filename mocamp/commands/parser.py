"""The commands' arguments."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import NoReturn

from mocamp import __version__
from mocamp.commands import commands


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mocamp: error: {message}; see {self.prog} --help\n")


def build_parser() -> ArgumentParser:
    parser = Parser(prog="mocamp", description="The steps around fairseq-train, from raw text to a score.")
    parser.add_argument("--version", action="version", version=f"mocamp {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, add, run, summary in (
        ("demo", _demo, commands.demo, "train and decode a small CMLM on a generated toy corpus"),
        ("prepare", _prepare, commands.prepare, "tokenize raw text into a fairseq data folder"),
        ("distill", _distill, commands.distill, "rewrite the training targets with a teacher's output"),
        ("average", _average, commands.average, "average checkpoints"),
        ("export", _export, commands.export, "write a self-contained model folder"),
        ("import", _import, commands.import_, "turn a Hugging Face BART into a model folder"),
        ("generate", _generate, commands.generate, "write one output for each line of raw text"),
        ("score", _score, commands.score, "compute BLEU, chrF, ROUGE or BERTScore"),
        ("sweep", _sweep, commands.sweep, "measure quality against speed, and recommend a setting"),
    ):
        command = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add(command)
        command.set_defaults(run=run)
    return parser


def _out(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=what)
    _overwrite(parser)


def _overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def _device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def _decoding(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("decoding", "The defaults are the model's.")
    group.add_argument("--passes", type=int, metavar="T", help="a CMLM's passes")
    group.add_argument("--lengths", type=int, metavar="L", help="a CMLM's length beam")
    group.add_argument("--beam", type=int, metavar="K", help="an autoregressive model's beam")
    group.add_argument("--length-penalty", type=float, metavar="X", help="beam search divides by length to this power")
    group.add_argument("--no-repeat-ngram", type=int, metavar="N", help="beam search repeats no n-gram of this size")
    group.add_argument("--min-len", type=int, metavar="N", help="the fewest tokens in an output")
    group.add_argument("--max-len-a", type=float, metavar="A", help="the most tokens are A * source length + B")
    group.add_argument("--max-len-b", type=int, metavar="B")
    group.add_argument("--fast", action="store_true", default=None, help="a CMLM trades a little exactness for speed")
    _device(parser)


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the corpus, run and model in this new folder")
    parser.add_argument("--updates", type=_positive, default=1600, help="(default: %(default)s)")


def _prepare(parser: ArgumentParser) -> None:
    for split in ("train", "valid", "test"):
        files = "a source and a target file, or one JSON Lines file; may be gzipped"
        parser.add_argument(f"--{split}", type=Path, nargs="+", required=split != "test", metavar="FILE", help=files)
    _out(parser, "DATA")
    parser.add_argument(
        "--tokenizer-from",
        type=Path,
        metavar="PATH",
        help="reuse that of a model or data folder, or a SentencePiece file",
    )
    parser.add_argument("--vocab-size", type=int, metavar="N", help="(default: by the corpus's size, up to 32,000)")
    for side in ("source", "target"):
        parser.add_argument(
            f"--{side}-field", default=side, metavar="NAME", help="in JSON Lines (default: %(default)s)"
        )
        parser.add_argument(f"--{side}-lang", metavar="CODE", help="(default: from the file's name)")
        parser.add_argument(
            f"--max-{side}-positions", type=int, default=1024, metavar="N", help="(default: %(default)s)"
        )


def _distill(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--teacher", type=Path, required=True, metavar="CKPT", help="a checkpoint or a model folder")
    _out(parser, "DATA2")
    parser.add_argument("--extra", type=Path, metavar="FILE", help="more sources for the teacher, as raw text")
    parser.add_argument("--shard", type=_shard, default=(1, 1), metavar="I/N", help="do share I of N, counted from 1")
    _decoding(parser)


def _average(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoints", type=Path, nargs="+", metavar="CKPT", help="or a run's folder, with --best")
    parser.add_argument("--best", type=int, metavar="N", help="take the run's N best by validation score")
    _out(parser, "CKPT")


def _export(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CKPT", help="a checkpoint or a model folder")
    parser.add_argument("--data", type=Path, metavar="DATA", help="the folder that the checkpoint was trained on")
    _out(parser, "MODEL")
    parser.add_argument("--format", choices=("mocamp", "hf"), default="mocamp", help="hf: a BART for Transformers")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--sentencepiece-model", type=Path, metavar="FILE", help="for data from fairseq-preprocess")
    group.add_argument("--bpe-codes", type=Path, metavar="FILE", help="the same, with subword-nmt's codes")
    parser.add_argument("--moses", action="store_true", help="the text was Moses-tokenized before the codes")


def _import(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as facebook/bart-base, or a folder")
    _out(parser, "MODEL")


def _generate(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--input", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--output", type=Path, default="-", metavar="FILE", help="(default: standard output)")
    _overwrite(parser)
    parser.add_argument("--field", metavar="NAME", help="read this field of JSON Lines (default for .jsonl: source)")
    parser.add_argument("--nbest", type=int, metavar="N", help="write N candidates with scores, as JSON Lines")
    parser.add_argument("--trace", action="store_true", help="show a CMLM's passes on standard error")
    _decoding(parser)


def _score(parser: ArgumentParser) -> None:
    parser.add_argument("--hyp", type=Path, default="-", metavar="FILE", help="(default: standard input)")
    parser.add_argument("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    parser.add_argument(
        "--metric", nargs="+", default=["bleu"], metavar="NAME", help="bleu, chrf, rouge, bertscore or module:function"
    )
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="another system, compared by paired bootstrap")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--hyp-field", default="text", metavar="NAME", help="in JSON Lines (default: %(default)s)")
    parser.add_argument("--ref-field", default="target", metavar="NAME", help="in JSON Lines (default: %(default)s)")
    parser.add_argument("--language", metavar="CODE", help="such as en, zh or ja (default: from the references)")
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer (default: by language)")
    parser.add_argument("--bertscore-model", metavar="NAME", help="(default: by language)")
    parser.add_argument("--bertscore-layer", type=_positive, metavar="N", help="(default: tuned, for known models)")
    _device(parser)


def _sweep(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--source", type=Path, required=True, metavar="FILE")
    parser.add_argument("--ref", type=Path, required=True, metavar="FILE")
    _out(parser, "DIR")
    parser.add_argument("--against", type=Path, metavar="MODEL", help="an autoregressive model to set beside the CMLM")
    parser.add_argument("--passes", type=int, nargs="+", metavar="T", help="(default: 1 2 4 6 10)")
    parser.add_argument("--lengths", type=int, nargs="+", metavar="L", help="(default: 1 2 3 5)")
    parser.add_argument("--beams", type=int, nargs="+", metavar="K", help="(default: 1 2 5)")
    parser.add_argument("--metric", default="bleu", metavar="NAME", help="(default: %(default)s)")
    _device(parser)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number above 0, not {text}")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ArgumentTypeError(f"must be I/N with I from 1 to N, not {text}")
    return int(found[1]), int(found[2])
