"""Name the files that mocamp wrote in a folder, which are the only ones that `--overwrite` may replace.

A file's name is no proof, since a user may have a `test.jsonl` too. The folder's own settings must account for it.
"""

from pathlib import Path

from mocamp.formats.folder import SETTINGS_FILE, TOKENIZERS, WEIGHTS_FILE, Folder
from mocamp.formats.onnx_folder import ONNX_FILES, PROGRAM_FILE

SPLITS = ("train", "valid", "test")


def model_files(path: Path) -> set[str]:
    """Name the files of a model folder. Any other path has none."""
    if not (path / SETTINGS_FILE).is_file():
        return set()
    return _shared_files(Folder.open(path)) | (set(ONNX_FILES) if (path / PROGRAM_FILE).exists() else {WEIGHTS_FILE})


def data_files(path: Path) -> set[str]:
    """Name the files of a data folder from `mocamp prepare` or `mocamp distill`. Any other path has none."""
    if not (path / SETTINGS_FILE).is_file():
        return set()
    folder = Folder.open(path)
    names = _shared_files(folder)
    for split in SPLITS:
        prefixes = [folder.binarized(split, language).name for language in (folder.source_lang, folder.target_lang)]
        names |= {f"{prefix}.{suffix}" for prefix in prefixes for suffix in ("bin", "idx")}
        if split != "train" and (path / f"{prefixes[0]}.idx").exists():
            names.add(folder.raw(split).name)
    return names


def _shared_files(folder: Folder) -> set[str]:
    dictionaries = {folder.dictionary(language).name for language in (folder.source_lang, folder.target_lang)}
    tokenizer_file = TOKENIZERS[folder.tokenizer].file
    return {SETTINGS_FILE, *dictionaries, *([tokenizer_file] if tokenizer_file else [])}
