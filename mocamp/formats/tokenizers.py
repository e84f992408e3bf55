"""Text to dictionary ids and back. Special symbols in a text are only ever text."""

import io
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from mocamp.errors import InputError, first_line, import_extra
from mocamp.symbols import BOS, EOS, PAD, UNK

SPACE_MARK = "\u2581"
THREADS_FROM = 16  # texts
_BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")
_SPACES = re.compile(r"[^\S\n]+")
_ENDS_IN_HAN = re.compile(r"[\u4e00-\u9fff]$")


def normalize_source(text: str) -> str:
    """Compose accents (NFC), and make each run of spaces of any kind one plain space. Line breaks stay."""
    if "  " in text or not text.isprintable():  # the plain space is the only printable one
        text = _SPACES.sub(" ", text)
    return unicodedata.normalize("NFC", text).strip()


class Tokenizer:
    """Words between spaces. It also undoes SentencePiece's or subword-nmt's marks if the dictionary has them."""

    kind: ClassVar[str] = "space"
    file: ClassVar[str | None] = None
    prefix: tuple[int, ...] = ()  # the ids before each text
    suffix: tuple[int, ...] = (EOS,)  # and after it

    def __init__(self, symbols: Sequence[str], path: Path | None = None) -> None:
        self.symbols, self.path = symbols, path
        self.normalizes = False

    @classmethod
    def copy_file(cls, origin: Path, destination: Path) -> None:
        """Put this kind of tokenizer's file in a new folder."""
        shutil.copyfile(origin, destination)

    @property
    def reads_raw_text(self) -> bool:
        """Whether it has rules for splitting a text, beyond taking what lies between spaces."""
        return self.kind != Tokenizer.kind

    def for_sources(self) -> "Tokenizer":
        """Make this the tokenizer of sources. One that mocamp trained then normalizes them; others keep their rules."""
        self.normalizes = self._is_our_own()
        return self

    def normalize(self, text: str) -> str:
        """Give a text as `encode` reads it."""
        return normalize_source(text) if self.normalizes else text

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Turn each text into ids that end in EOS. Only the first mBART's sources have a token after that."""
        normalized = [self.normalize(text) for text in texts]
        return [[*self.prefix, *ids, *self.suffix] for ids in self._encode(normalized)]

    def decode(self, ids: Iterable[int]) -> str:
        """Turn ids into text. BOS, padding and EOS leave no trace."""
        return self._decode([index for index in ids if index > EOS])

    def coverage(self) -> float:
        """Measure the share of the dictionary's longer symbols that this tokenizer can produce."""
        longer = [symbol for symbol in self._ids if len(symbol.removesuffix("@@")) > 1 and "madeupword" not in symbol]
        return sum(map(self._produces, longer)) / len(longer) if longer else 1.0

    def _is_our_own(self) -> bool:
        return False

    def _produces(self, symbol: str) -> bool:
        return True

    def _encode(self, texts: Sequence[str]) -> Iterable[list[int]]:
        return (self._look_up(text.split()) for text in texts)

    def _look_up(self, pieces: Iterable[str]) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in pieces]

    def _decode(self, ids: list[int]) -> str:
        if self.marks == SPACE_MARK:
            return b"".join([self._bytes[index] for index in ids]).decode(errors="replace").removeprefix(" ")
        text = " ".join(self.symbols[index] for index in ids)
        return f"{text} ".replace("@@ ", "").rstrip() if self.marks else text

    @cached_property
    def marks(self) -> str | None:
        """The subword mark that the dictionary shows, if any."""
        least = len(self.symbols) / 50
        if SPACE_MARK in self.symbols or sum(symbol.startswith(SPACE_MARK) for symbol in self.symbols) > least:
            return SPACE_MARK
        return "@@" if sum(len(symbol) > 2 and symbol.endswith("@@") for symbol in self.symbols) > least else None

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols) if index > UNK}

    @cached_property
    def _bytes(self) -> list[bytes]:
        return [
            bytes.fromhex(byte[1])
            if (byte := _BYTE_PIECE.fullmatch(symbol))
            else symbol.replace(SPACE_MARK, " ").encode()
            for symbol in self.symbols
        ]


class SentencePiece(Tokenizer):
    """A SentencePiece model, trained by `mocamp prepare` or brought by the user."""

    kind, file, marks = "sentencepiece", "sentencepiece.model", SPACE_MARK

    def __init__(self, symbols: Sequence[str], path: Path) -> None:
        super().__init__(symbols, path)
        self.processor = open_sentencepiece(path)
        self.table = self._look_up(sentencepiece_symbols(self.processor))
        self.literal_mark = self._look_up(f"<0x{byte:02X}>" for byte in SPACE_MARK.encode())

    def _is_our_own(self) -> bool:
        """Recognize a model from `mocamp prepare`: it has fairseq's special ids, and gives untidy text back as is."""
        processor, untidy = self.processor, "a\xa0b  e\u0301"
        special_ids = (processor.bos_id(), processor.pad_id(), processor.eos_id(), processor.unk_id())
        return special_ids == (BOS, PAD, EOS, UNK) and bool(processor.decode(processor.encode(untidy)) == untidy)

    def _produces(self, symbol: str) -> bool:
        return bool(self.processor.piece_to_id(symbol) != self.processor.unk_id())

    def _encode(self, texts: Sequence[str]) -> Iterable[list[int]]:
        # SentencePiece would read a literal space mark as a space. NUL, which no text holds, stands in for it.
        stand_in = self._ids.get("<0x00>")
        prepared = [text.replace(SPACE_MARK, "\0") for text in texts] if stand_in else list(texts)
        # For a list, SentencePiece starts threads, which takes as long as splitting some sentences.
        rows = self.processor.encode(prepared) if len(texts) >= THREADS_FROM else map(self.processor.encode, prepared)
        for text, row in zip(texts, rows, strict=True):
            ids = [self.table[index] for index in row]
            yield self._with_literal_marks(ids, stand_in) if SPACE_MARK in text else ids

    def _with_literal_marks(self, ids: list[int], stand_in: int | None) -> list[int]:
        """Replace each stand-in by the bytes of a space mark."""
        replaced = []
        for index in ids:
            replaced += self.literal_mark if index == stand_in else [index]
        return replaced


def open_sentencepiece(path: Path) -> Any:
    """Load a SentencePiece model as its library's processor."""
    import sentencepiece

    try:
        return sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is not a SentencePiece model ({first_line(error)}); restore it") from None


def sentencepiece_symbols(processor: Any) -> list[str]:
    """List a SentencePiece model's pieces in order of id."""
    return list(processor.id_to_piece(list(range(processor.get_piece_size()))))


class HuggingFace(Tokenizer):
    """BART's byte-level BPE, in a folder of format 1. Sources and targets both open with BOS, as in pretraining."""

    kind, file, prefix = "huggingface", "tokenizer.json", (BOS,)

    def __init__(self, symbols: Sequence[str], path: Path) -> None:
        super().__init__(symbols, path)
        self.backend = open_backend(path)

    def _encode(self, texts: Sequence[str]) -> Iterable[list[int]]:
        return (row.ids for row in self.backend.encode_batch_fast(list(texts), add_special_tokens=False))

    def _decode(self, ids: list[int]) -> str:
        return str(self.backend.decode(ids))


def open_backend(path: Path, contents: bytes | None = None) -> Any:
    """Load a `tokenizer.json` from its path, or from the contents that were read there. It neither cuts nor pads."""
    tokenizers = import_extra("tokenizers", "hf")
    try:
        backend = tokenizers.Tokenizer.from_buffer(path.read_bytes() if contents is None else contents)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path} is not a tokenizer ({first_line(error)}); restore it") from None
    backend.encode_special_tokens = True
    backend.no_truncation()
    backend.no_padding()
    return backend


class Moses:
    """Moses's rules for one language, which set punctuation apart from words."""

    def __init__(self, language: str, *, split_hyphens: bool) -> None:
        sacremoses = import_extra("sacremoses", "bpe")
        self.splitter, self.joiner = sacremoses.MosesTokenizer(language), sacremoses.MosesDetokenizer(language)
        self.split_hyphens = split_hyphens

    def split(self, text: str) -> list[str]:
        return list(self.splitter.tokenize(text, aggressive_dash_splits=self.split_hyphens))

    def join(self, words: list[str]) -> str:
        return str(self.joiner.detokenize(words))


class MarkedSubwords(Tokenizer):
    """Subwords that end in @@ where their word goes on. The words lie between spaces, or are those of Moses."""

    marks = "@@"
    moses: Moses | None = None

    def _split_words(self, words: list[str]) -> list[str]:
        raise NotImplementedError

    def _encode(self, texts: Sequence[str]) -> Iterable[list[int]]:
        for text in texts:
            yield self._look_up(self._split_words(self.moses.split(text) if self.moses else text.split()))

    def _decode(self, ids: list[int]) -> str:
        text = super()._decode(ids)
        return self.moses.join(text.split()) if self.moses else text


class SubwordNmt(MarkedSubwords):
    """The codes of subword-nmt or of fastBPE."""

    kind, file = "subword-nmt", "bpe.codes"

    def __init__(self, symbols: Sequence[str], path: Path) -> None:
        super().__init__(symbols, path)
        self.bpe = import_extra("subword_nmt.apply_bpe", "bpe").BPE(io.StringIO(read_codes(path)))

    def _produces(self, symbol: str) -> bool:
        merged = self.bpe.bpe_codes_reverse
        return symbol.removesuffix("@@") in merged or f"{symbol}</w>" in merged

    def _split_words(self, words: list[str]) -> list[str]:
        if len(self.bpe.cache) > 2**18:
            self.bpe.cache.clear()
        return list(self.bpe.segment_tokens(words))


def read_codes(path: Path) -> str:
    """Read BPE codes in subword-nmt's format. fastBPE's are those of its version 0.2, with a count after each pair."""
    try:
        lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the codes {path} ({first_line(error)}); restore them") from None
    rows = [line.strip(" ").split(" ") for line in lines]
    has_counts = len(rows[0]) == 3 and rows[0][2].isdecimal()
    for number, row in enumerate(rows, 1):
        if len(row) != (3 if has_counts else 2):
            raise InputError(f"{path} line {number} is not a pair of subwords; give subword-nmt's or fastBPE's codes")
    pairs = [" ".join(row[:2]) for row in rows]
    return "\n".join(["#version: 0.2", *pairs] if has_counts else pairs)


class LongestMatch(MarkedSubwords):
    """For a model whose BPE codes are lost: each subword is the longest of the dictionary's that fits."""

    kind = "longest-match"

    def _split_words(self, words: list[str]) -> list[str]:
        subwords = []
        for rest in words:
            while rest:
                subword, size = self._first_subword(rest)
                subwords.append(subword)
                rest = rest[size:]
        return subwords

    def _first_subword(self, word: str) -> tuple[str, int]:
        """Find the symbol that opens a word, and count its letters. An unknown letter stands alone."""
        for size in range(min(len(word), self._longest), 0, -1):
            letters = word[:size]
            may_end_word = size == len(word) or _ENDS_IN_HAN.search(letters)  # Chinese has no spaces between words
            if may_end_word and letters in self._ids:
                return letters, size
            if size < len(word) and f"{letters}@@" in self._ids:
                return f"{letters}@@", size
        return word[0], 1

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.symbols))


def cut(ids: list[int], limit: int) -> list[int]:
    """Shorten a text that is past a model's limit, keeping its beginning, its EOS and any token after that."""
    if len(ids) <= limit:
        return ids
    ending = ids[-2:] if ids[-2] == EOS else [EOS]
    return [*ids[: limit - len(ending)], *ending]
