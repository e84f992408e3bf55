"""A task's data folder, in the direction that the flags ask for."""

from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.data import data_utils

from mocamp.errors import InputError
from mocamp.families.corpus import Corpus
from mocamp.formats.dictionary import read_dictionary
from mocamp.formats.folder import SETTINGS_FILE, Folder
from mocamp.plugin.dataset import Pairs


def open_folder(cfg: Any) -> Folder:
    """Open the first data folder. One of `--source-lang` and `--target-lang` is enough to choose its direction."""
    path, asked = Path(utils.split_paths(cfg.data)[0]), (cfg.source_lang, cfg.target_lang)
    if all(asked):
        return Folder.open(path, asked)
    plain = path.is_dir() and not (path / SETTINGS_FILE).exists()
    source, target = data_utils.infer_language_pair(str(path)) if plain else (None, None)
    folder = Folder.open(path, (source, target) if source and target else None)
    for languages in (folder.languages, folder.languages[::-1]):
        if all(wanted in (None, language) for wanted, language in zip(asked, languages, strict=True)):
            return Folder.open(path, languages)
    given = f"--source-lang {asked[0]}" if asked[0] else f"--target-lang {asked[1]}"
    raise InputError(f"{given} is not a language of {path}, which has {' and '.join(folder.languages)}")


def check_shards(cfg: Any, first: Folder) -> None:
    """Refuse a further data folder that is missing, or that has dictionaries other than the first's."""
    for path in utils.split_paths(cfg.data)[1:]:
        shard = Folder.open(Path(path), first.languages)
        sides = zip(first.languages, (first.source, first.target), strict=True)
        for language, tokenizer in sides:
            file = shard.dictionary(language)  # fairseq reads only the first folder's, so a shard may have none
            if file.exists() and read_dictionary(file) != tokenizer.symbols:
                raise InputError(f"{file} differs from {first.dictionary(language)}; prepare with --tokenizer-from")


def as_corpus(pairs: Pairs, folder: Folder) -> Corpus:
    """Show a split to a family."""
    return Corpus(
        source_sizes=pairs.src_sizes,
        target_sizes=pairs.tgt_sizes,
        read_pair=lambda index: (pairs.src[index].tolist(), pairs.tgt[index].tolist()),
        target_symbols=folder.target.symbols,
    )
