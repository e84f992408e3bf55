"""The folder of `export --format onnx`: a graph, a tokenizer, and a program that translates with them."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mocamp.formats.folder import Folder

GRAPH_FILE, SEARCH_FILE, PROGRAM_FILE, REQUIREMENTS_FILE = (
    "model.onnx",
    "search.json",
    "translate.pyz",
    "requirements.txt",
)
ONNX_FILES = (GRAPH_FILE, SEARCH_FILE, PROGRAM_FILE, REQUIREMENTS_FILE)
PACKAGES_BY_TOKENIZER = {
    "sentencepiece": ["sentencepiece"],
    "subword-nmt": ["subword-nmt"],
    "gpt2": ["tokenizers"],
    "imported": ["sentencepiece", "tokenizers"],
}

_TRANSLATE_MODULE = '''"""`load(folder).generate(texts)` translates with an exported model."""

from functools import partial

from mocamp.api import standalone
from {runtime} import open_search

load = partial(standalone.Translator, open_search)
main = partial(standalone.main, open_search)
'''


def write_onnx_folder(path: Path, folder: Folder, graph: bytes, settings: Mapping[str, Any], runtime: str) -> None:
    """Write a graph and all that runs it. `runtime` names the family's module that has `open_search`."""
    folder.save(path)
    (path / GRAPH_FILE).write_bytes(graph)
    (path / SEARCH_FILE).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")

    packages = ["onnxruntime", *PACKAGES_BY_TOKENIZER.get(folder.tokenizer, [])]
    packages += ["sacremoses"] if folder.moses else []
    packages += ["sentencex  # only to split paragraphs"] if folder.splits_sentences else []
    (path / REQUIREMENTS_FILE).write_text("".join(f"{package}\n" for package in packages), encoding="utf-8")

    package_root = Path(__file__).parents[1]
    with zipfile.ZipFile(path / PROGRAM_FILE, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for module in sorted(package_root.rglob("*.py")):
            archive.write(module, module.relative_to(package_root.parent))
        archive.writestr("translate.py", _TRANSLATE_MODULE.format(runtime=runtime))
        archive.writestr("__main__.py", "import translate\n\ntranslate.main()\n")
