"""GPT-2's byte-level BPE as fairseq's BART uses it: each symbol of the dictionary is one of GPT-2's ids."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mocamp.errors import InputError, first_line, import_extra
from mocamp.formats.dictionary import read_dictionary
from mocamp.formats.tokenizers import Tokenizer, open_backend
from mocamp.symbols import BOS, SPECIAL_SYMBOLS

GPT2_SIZE = 50_257
ENCODER_FILE, MERGES_FILE = "encoder.json", "vocab.bpe"
HUB_MODEL = "openai-community/gpt2"


class Gpt2(Tokenizer):
    """Text to GPT-2's ids, and those to the dictionary's."""

    kind, file, marks = "gpt2", "gpt2.json", None
    path: Path

    @classmethod
    def copy_file(cls, origin: Path, destination: Path) -> None:
        destination.write_text(open_gpt2(origin).to_str(), encoding="utf-8")

    @cached_property
    def backend(self) -> Any:
        """Open the tokenizer at its first use, since training on ids alone does not need it."""
        return open_gpt2(self.path)

    def _encode(self, texts: Sequence[str]) -> Iterable[list[int]]:
        rows = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return (self._look_up(map(str, row.ids)) for row in rows)

    def _decode(self, ids: list[int]) -> str:
        symbols = (self.symbols[index] for index in ids)
        return str(self.backend.decode([int(symbol) for symbol in symbols if symbol.isdecimal()]))


class Gpt2WithBos(Gpt2):
    """The same, for a model whose sources open with BOS. Its targets do if its folder sets `force_bos`."""

    kind, prefix = "gpt2-bos", (BOS,)


def is_gpt2_dictionary(path: Path) -> bool:
    """Say whether a dictionary lists all of GPT-2's ids, or only numbers and has one of GPT-2's files beside it."""
    if not path.is_file():
        return False
    symbols = read_dictionary(path)[len(SPECIAL_SYMBOLS) :]
    words = {symbol for symbol in symbols if not symbol.startswith(("madeupword", "<mask>"))}
    if not all(word.isdecimal() for word in words):
        return False
    has_file = any((path.parent / name).exists() for name in (ENCODER_FILE, MERGES_FILE))
    return has_file or words == set(map(str, range(GPT2_SIZE)))


def open_gpt2(path: Path) -> Any:
    """Load the tokenizer at `path`. If there is none, take GPT-2's two files from that folder, or else the hub's."""
    if path.exists():
        return open_backend(path)
    tokenizers = import_extra("tokenizers", "hf")
    encoder, merges = path.parent / ENCODER_FILE, path.parent / MERGES_FILE
    if not encoder.exists() and not merges.exists():
        return open_backend(_download(path.parent))
    try:
        built = tokenizers.ByteLevelBPETokenizer(str(encoder), str(merges))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"cannot read {encoder} and {merges} ({first_line(error)}); restore both") from None
    return open_backend(path, built.to_str().encode())


def _download(folder: Path) -> Path:
    hub = import_extra("huggingface_hub", "hf")
    try:
        return Path(hub.hf_hub_download(HUB_MODEL, "tokenizer.json"))
    except Exception as error:  # the hub and its HTTP library each have their own
        raise InputError(
            f"{folder} has GPT-2's dictionary, and its tokenizer cannot be fetched from {HUB_MODEL} "
            f"({first_line(error)}); put GPT-2's {ENCODER_FILE} and {MERGES_FILE} in that folder"
        ) from None
