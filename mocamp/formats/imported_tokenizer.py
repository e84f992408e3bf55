"""The tokenizer of an imported model. It runs without Transformers, and gives ids in our order."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from mocamp.errors import InputError, first_line
from mocamp.formats.imported import Imported, Side, language_tokens
from mocamp.formats.tokenizers import SPACE_MARK, Tokenizer, open_backend
from mocamp.symbols import EOS, SPECIAL_SYMBOLS, UNK

BACKEND_FILE = "tokenizer.json"
# Marian and M2M100 have no tokenizer.json. They split with SentencePiece, and number the pieces in their own way.
SENTENCEPIECE_FILES = {
    "source": ("source.spm", "sentencepiece.bpe.model"),
    "target": ("target.spm", "sentencepiece.bpe.model"),
}
TOKENIZER_FILES = (
    *(BACKEND_FILE, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "source.spm", "target.spm"),
)
UNTIDY_SPACES = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
SPARE_SYMBOL = re.compile(r"madeupword\d+")  # names a row of the model that the tokenizer has no token for
_open_shared_backend = lru_cache(maxsize=1)(open_backend)  # a large one takes seconds, and both sides use it


class ImportedTokenizer(Tokenizer):
    """One side of a Hugging Face tokenizer, whose own files lie in one archive."""

    kind, file = "imported", "tokenizer.zip"

    def __init__(self, symbols: Sequence[str], path: Path, imported: Imported, side: Side) -> None:
        super().__init__(symbols, path)
        self.prefix, self.suffix = (tuple(map(self._frame_id, part)) for part in imported.around(side))
        self.task_prefix = imported.prefix if side == "source" else ""
        self.tidies_spaces = imported.tidies_spaces
        self.original_ids = imported.original_ids(len(symbols))
        self.our_ids = {theirs: ours for ours, theirs in enumerate(self.original_ids)}
        languages = language_tokens(symbols).values() if imported.is_multilingual else ()
        self.special_ids = {*range(UNK), *(self._ids[token] for token in languages)}
        self.backend: Any = None
        self.processor: Any = None
        files = read_archive(path)
        if BACKEND_FILE in files:
            self.backend = _open_shared_backend(path, files[BACKEND_FILE])
            added = self.backend.get_added_tokens_decoder()
            self.special_ids |= {self.our_ids.get(index, EOS) for index, token in added.items() if token.special}
            self.special_ids.discard(UNK)
        else:
            self._open_sentencepiece(files, side)

    def _frame_id(self, symbol: str) -> int:
        if symbol not in SPECIAL_SYMBOLS and symbol not in self._ids:
            raise InputError(f"the dictionary beside {self.path} has no token {symbol}; mend mocamp.json")
        return SPECIAL_SYMBOLS.index(symbol) if symbol in SPECIAL_SYMBOLS else self._ids[symbol]

    def _open_sentencepiece(self, files: Mapping[str, bytes], side: Side) -> None:
        import sentencepiece

        try:
            name = next(name for name in SENTENCEPIECE_FILES[side] if name in files)
            self.processor = sentencepiece.SentencePieceProcessor(model_proto=files[name])
        except (StopIteration, RuntimeError):
            raise InputError(f"{self.path} holds no tokenizer that can be read; restore it") from None
        self.marks = SPACE_MARK

    def _encode(self, texts: Sequence[str]) -> Iterable[list[int]]:
        return map(self._as_plain_text, self._split([self.task_prefix + text for text in texts]))

    def _split(self, texts: list[str]) -> Iterable[list[int]]:
        if self.processor is not None:
            return (self._look_up(self.processor.encode(text, out_type=str)) for text in texts)
        rows = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        return ([self.our_ids.get(index, UNK) for index in row.ids] for row in rows)

    def _as_plain_text(self, ids: list[int]) -> list[int]:
        """Spell out any special token that a text happened to contain, letter by letter."""
        if self.special_ids.isdisjoint(ids):
            return ids
        return [letter for index in ids for letter in (self._spelled(index) if index in self.special_ids else [index])]

    def _spelled(self, index: int) -> list[int]:
        token = self.backend.id_to_token(self.original_ids[index]) if self.backend else self.symbols[index]
        return self._look_up(token)

    def _decode(self, ids: list[int]) -> str:
        text = self._join(ids)
        if self.task_prefix:
            text = text.removeprefix(self._prefix_as_read).lstrip()
        for untidy in UNTIDY_SPACES if self.tidies_spaces else ():
            text = text.replace(untidy, untidy.strip())
        return text

    def _join(self, ids: list[int]) -> str:
        """Turn ids into text. As in Transformers, special tokens and <unk> leave no trace."""
        words = [index for index in ids if index != UNK and index not in self.special_ids]
        if self.backend is not None:
            return str(self.backend.decode([self.original_ids[index] for index in words]))
        return super()._decode([index for index in words if not SPARE_SYMBOL.fullmatch(self.symbols[index])])

    @cached_property
    def _prefix_as_read(self) -> str:
        (ids,) = self._encode([""])
        return self._join(ids).rstrip()


def write_archive(path: Path, folder: Path) -> None:
    """Pack the tokenizer that Transformers saved in `folder`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in TOKENIZER_FILES:
            if (folder / name).exists():  # a bare ZipInfo has no date, so the same tokenizer gives the same bytes
                archive.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)


def read_archive(path: Path) -> dict[str, bytes]:
    """Read a packed tokenizer's files, by name."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist() if name in TOKENIZER_FILES}
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a tokenizer ({first_line(error)}); restore it") from None
