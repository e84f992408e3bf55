"""What data folders and model folders share: languages, dictionaries, a tokenizer and decoding defaults."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mocamp.decoding import Decoding, with_plain_names
from mocamp.errors import InputError, first_line
from mocamp.formats.agreement import Languages
from mocamp.formats.dictionary import fingerprint, read_dictionary
from mocamp.formats.gpt2 import Gpt2, Gpt2WithBos, is_gpt2_dictionary
from mocamp.formats.imported import Imported, Side
from mocamp.formats.imported_tokenizer import ImportedTokenizer
from mocamp.formats.languages import are_two_languages
from mocamp.formats.tokenizers import (
    HuggingFace,
    LongestMatch,
    MarkedSubwords,
    Moses,
    SentencePiece,
    SubwordNmt,
    Tokenizer,
)
from mocamp.symbols import BOS

FORMAT = 2  # it adds the tokenizers of imported models; any other folder is still written as format 1
_FIRST_TOKENIZERS = (Tokenizer, SentencePiece, HuggingFace, SubwordNmt)
TOKENIZERS: dict[str, type[Tokenizer]] = {
    cls.kind: cls for cls in (*_FIRST_TOKENIZERS, ImportedTokenizer, Gpt2, Gpt2WithBos, LongestMatch)
}
UNNAMED_LANGUAGES = ("src", "tgt")
SETTINGS_FILE = "mocamp.json"
WEIGHTS_FILE = "model.pt"
LANGUAGE = re.compile(r"[A-Za-z0-9_]+")
_STORED_LANGUAGE = re.compile(r"[\w.-]+")  # fairseq-preprocess also takes codes such as zh-CN and bpe.en
_SPLIT_FILE = re.compile(r"[^.]+\.(.+)-(.+)\.(\1|\2)(\.idx)?")
_SHARED_FILES = (SETTINGS_FILE, "dict.*.txt", *(cls.file for cls in TOKENIZERS.values() if cls.file))
DATA_FILES = (*_SHARED_FILES, "*.*-*.*.bin", "*.*-*.*.idx", "valid.jsonl", "test.jsonl")


@dataclass(kw_only=True)
class Folder:
    path: Path
    source_lang: str
    target_lang: str
    tokenizer: str = Tokenizer.kind
    tokenizer_path: Path | None = None  # where its file is, if not yet in the folder
    moses: bool = False
    split_hyphens: bool = True  # whether Moses splits a word at a hyphen
    split_sentences: bool | None = None  # None: see `splits_sentences`
    decoding: dict[str, Any] = field(default_factory=dict)
    imported: Imported | None = None
    dictionary_path: Path | None = None  # the one file for both sides, where other languages were chosen for decoding
    reversed: bool = False  # whether it was opened against the direction that its files are named for

    @classmethod
    def open(cls, path: Path, languages: tuple[str, str] | None = None) -> "Folder":
        """Open a folder of ours, or one from `fairseq-preprocess`."""
        if not path.is_dir():
            raise InputError(f"{path} is not a folder; check the path")
        if not (path / SETTINGS_FILE).exists():
            source, target = languages or _infer_languages(path)
            is_reversed = _has_pair(path, target, source) and not _has_pair(path, source, target)
            kind = Gpt2.kind if is_gpt2_dictionary(path / f"dict.{target}.txt") else Tokenizer.kind
            return cls(path=path, source_lang=source, target_lang=target, tokenizer=kind, reversed=is_reversed)
        try:
            settings = json.loads((path / SETTINGS_FILE).read_text(encoding="utf-8-sig"))
            version = settings.pop("format")
            if version <= FORMAT:
                if "imported" in settings:
                    settings["imported"] = Imported(**settings["imported"])
                folder = cls(path=path, tokenizer_path=None, dictionary_path=None, reversed=False, **settings)
                folder._check()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{path / SETTINGS_FILE} is damaged ({first_line(error)}); mend or restore it") from None
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, and this mocamp reads up to {FORMAT}; upgrade mocamp")
        if languages:
            folder.reversed = languages != folder.languages and languages == folder.languages[::-1]
            if folder.reversed and folder.imported and not folder.imported.treats_sides_alike:
                raise InputError(f"{path} marks its sources and targets differently; prepare the other direction anew")
            folder.source_lang, folder.target_lang = languages
        return folder

    @classmethod
    def beside(cls, checkpoint: Path) -> "Folder | None":
        """Open the model folder whose weights these are, if any."""
        ours = checkpoint.name == WEIGHTS_FILE and (checkpoint.parent / SETTINGS_FILE).exists()
        return cls.open(checkpoint.parent) if ours else None

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @cached_property
    def fingerprints(self) -> list[int]:
        return [fingerprint(self.source.symbols), fingerprint(self.target.symbols)]

    def _check(self) -> None:
        if self.tokenizer not in TOKENIZERS:
            raise ValueError(f"unknown tokenizer {self.tokenizer!r}")
        if not all(map(_STORED_LANGUAGE.fullmatch, self.languages)):
            raise ValueError("a language may have only letters, digits, underscores, hyphens and dots")
        if not isinstance(self.decoding, dict):
            raise ValueError("decoding must be an object of settings")
        if not isinstance(self.split_sentences, bool | None):
            raise ValueError("split_sentences must be true, false or null")
        for name in ("moses", "split_hyphens"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false")
        if (self.tokenizer == ImportedTokenizer.kind) != (self.imported is not None):
            raise ValueError("the imported object and the imported tokenizer go together")
        if self.imported:
            self.imported.check()
        self.decoding = with_plain_names(self.decoding)
        self.default_decoding()

    def save(self, path: Path) -> None:
        """Write the settings to `path`, with copies of the dictionaries and the tokenizer if they are elsewhere."""
        for dictionary in map(self.dictionary, self.languages):
            if dictionary != path / dictionary.name:
                shutil.copyfile(dictionary, path / dictionary.name)
        cls = TOKENIZERS[self.tokenizer]
        if cls.file and (origin := self.tokenizer_path or self.path / cls.file) != path / cls.file:
            cls.copy_file(origin, path / cls.file)
        keys = ("source_lang", "target_lang", "tokenizer", "moses", "split_sentences", "decoding")
        settings = {"format": 1 if cls in _FIRST_TOKENIZERS else FORMAT, **{key: getattr(self, key) for key in keys}}
        if self.imported:
            settings.update(imported=asdict(self.imported))
        if self.moses and not self.split_hyphens:
            settings.update(format=FORMAT, split_hyphens=False)
        (path / SETTINGS_FILE).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")

    def default_decoding(self) -> Decoding:
        return Decoding().updated(self.decoding)

    def with_choices(self, languages: Languages, prefix: str | None) -> "Folder":
        """Copy an imported model's folder with other language tokens or another prefix. None keeps the stored one."""
        if prefix is None and not any(languages):
            return self
        if self.imported is None:
            raise InputError(
                "a prefix or a language can be chosen only for a Hugging Face model from mocamp import; leave it out"
            )
        imported = self.imported if prefix is None else replace(self.imported, prefix=prefix)
        if any(languages):
            imported = imported.with_languages(languages, self.target.symbols)
        return replace(self, imported=imported).with_forced_opening()

    def for_decoding(self, languages: Languages, prefix: str | None) -> "Folder":
        """Apply `with_choices` to a model folder, and name its sides for the chosen languages."""
        chosen = self.with_choices(languages, prefix)
        if not any(languages):
            return chosen
        source, target = languages[0] or self.source_lang, languages[1] or self.target_lang
        dictionary = self.dictionary(self.source_lang)
        return replace(chosen, source_lang=source, target_lang=target, dictionary_path=dictionary)

    def with_forced_opening(self) -> "Folder":
        """Copy the folder with the setting that makes a search open each output as the tokenizer opens a target."""
        if not self.target.prefix:
            return self
        token = self.target.prefix[0]
        forced = {"force_bos": True} if token == BOS else {"first_token": token}
        return replace(self, decoding={**self.decoding, **forced})

    def dictionary(self, lang: str) -> Path:
        return self.dictionary_path or self.path / f"dict.{lang}.txt"

    def binarized(self, split: str, lang: str) -> Path:
        """Give the path of a split's `.bin` and `.idx` files, without the suffix."""
        pair = "-".join(self.languages[::-1] if self.reversed else self.languages)
        return self.path / f"{split}.{pair}.{lang}"

    def raw(self, split: str) -> Path:
        """Give the path of a split's untouched text, as JSON Lines with `source` and `target`."""
        return self.path / f"{split}.jsonl"

    @cached_property
    def splits_sentences(self) -> bool:
        """Say whether paragraphs are translated by sentence: as recorded, or else if two languages are named."""
        if self.split_sentences is None:
            return are_two_languages(self.source_lang, self.target_lang)
        return self.split_sentences

    @cached_property
    def source(self) -> Tokenizer:
        return self._tokenizer(self.source_lang, "source").for_sources()

    @cached_property
    def target(self) -> Tokenizer:
        return self._tokenizer(self.target_lang, "target")

    def _tokenizer(self, lang: str, side: Side) -> Tokenizer:
        cls, symbols = TOKENIZERS[self.tokenizer], read_dictionary(self.dictionary(lang))
        path = (self.tokenizer_path or self.path / cls.file) if cls.file else None
        if self.imported and path:
            return ImportedTokenizer(symbols, path, self.imported, side)
        if cls is Gpt2WithBos and side == "target" and not self.decoding.get("force_bos"):
            cls = Gpt2
        tokenizer = cls(symbols, path)
        if self.moses and isinstance(tokenizer, MarkedSubwords):
            tokenizer.moses = Moses(lang, split_hyphens=self.split_hyphens)
        return tokenizer


def check_language_flags(languages: Languages) -> None:
    """Refuse a code that cannot be part of a file's name."""
    for side, language in zip(("source", "target"), languages, strict=True):
        if language is not None and not LANGUAGE.fullmatch(language):
            raise InputError(f"--{side}-lang may have only letters, digits and underscores, not {language!r}")


def _has_pair(path: Path, source: str, target: str) -> bool:
    return any(f".{source}-{target}." in file.name for file in path.iterdir())


def _infer_languages(path: Path) -> tuple[str, str]:
    """Read the direction in the name of a split's file, such as `train.en-de.de.idx`, or `train.en-de.de` if raw."""
    names = (_SPLIT_FILE.fullmatch(file.name) for file in sorted(path.iterdir()))
    found = next(filter(None, names), None)
    if found:
        return found[1], found[2]
    raise InputError(f"{path} has no {SETTINGS_FILE} and no binarized data; make it with mocamp prepare or export")
