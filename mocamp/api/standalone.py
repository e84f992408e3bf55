"""A model exported to ONNX, which translates with ONNX Runtime and its tokenizer alone.

Its folder holds `translate.pyz`, a runnable archive of mocamp's source that starts at this module's `main`.
"""

import json
import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mocamp.api.paragraphs import decode_by_sentence
from mocamp.api.results import Result, Search, cleaned, decode_whole
from mocamp.api.windows import prompt_windows
from mocamp.errors import InputError
from mocamp.formats.folder import Folder
from mocamp.formats.onnx_folder import GRAPH_FILE, SEARCH_FILE
from mocamp.formats.readers.base import Field
from mocamp.formats.text import one_line, read_texts

# A family's function that takes a graph, the settings of its search and a number of threads.
OpenSearch = Callable[[bytes, Mapping[str, Any], int], Search]


class Translator:
    """An exported model. The archive's `translate.load(folder)` makes one."""

    def __init__(self, open_search: OpenSearch, path: str | PathLike[str], *, threads: int | None = None) -> None:
        self.folder = Folder.open(Path(path))
        try:
            graph, settings = Path(path, GRAPH_FILE).read_bytes(), json.loads(Path(path, SEARCH_FILE).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a whole ONNX export ({error}); export it again") from None
        search = open_search(graph, settings, threads or os.cpu_count() or 1)
        self._decode = partial(decode_whole, folder=self.folder, source_limit=settings["source_limit"], search=search)

    def decode(self, texts: Sequence[str]) -> list[Result]:
        """Decode texts that are already clean."""
        return decode_by_sentence(texts, self.folder, self._decode)

    def generate(self, texts: Iterable[str]) -> list[str]:
        """Give one output for each text, in order. A cut input or a capped output gives a warning."""
        results = self.decode(list(cleaned(texts)))
        for index, result in enumerate(results):
            for note in result.notes:
                warnings.warn(f"text {index}: {note}", stacklevel=2)
        return [result.text for result in results]


def main(open_search: OpenSearch) -> None:
    """Translate standard input to standard output, with the model that lies beside the archive."""
    parser = ArgumentParser(description="Translate each line of standard input.")
    parser.add_argument("--threads", type=int, metavar="N", help="(default: one for each processor)")
    threads = parser.parse_args().threads
    try:
        translator, number = Translator(open_search, Path(sys.argv[0]).parent, threads=threads), 0
        for window in prompt_windows(read_texts(Path("-"), Field("source"))):
            for result in translator.decode(window):
                number += 1
                for note in result.notes:
                    print(f"line {number}: {note}", file=sys.stderr)
                sys.stdout.buffer.write(f"{one_line(result.text)}\n".encode())
            sys.stdout.buffer.flush()
    except InputError as error:
        raise SystemExit(f"translate: error: {error}") from None
