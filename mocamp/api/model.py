"""The Python API: raw text in, raw text out."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mocamp.api.device import choose_device
from mocamp.api.paragraphs import decode_by_sentence
from mocamp.api.results import Result, cleaned, decode_whole
from mocamp.api.windows import windows
from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.candidates import Request, padded
from mocamp.families.ensemble import Ensemble
from mocamp.formats.agreement import Languages
from mocamp.formats.checkpoint import load_network, read_checkpoint
from mocamp.formats.folder import SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.nn.transformer import Transformer

FolderPath = str | PathLike[str]


class Model:
    """A model or an ensemble, with its tokenizer. Methods take the fields of `Decoding` as keywords."""

    def __init__(self, ensemble: Ensemble, folder: Folder) -> None:
        self.ensemble, self.folder, self.family = ensemble, folder, ensemble.family
        self._defaults = self.family.default_decoding(folder.decoding)

    @classmethod
    def open(
        cls,
        path: FolderPath,
        *others: FolderPath,
        reranker: FolderPath | None = None,
        device: str | None = None,
        languages: Languages = (None, None),
        prefix: str | None = None,
    ) -> "Model":
        """Open model folders. The first gives the tokenizer and the decoding defaults."""
        folder = Folder.open(_weights_in(path).parent)
        chosen = folder.for_decoding(languages, prefix)
        return cls(open_ensemble([path, *others], reranker, folder, device), chosen)

    @property
    def network(self) -> Transformer:
        """Give the first network."""
        return self.ensemble.networks[0]

    def generate(self, texts: Iterable[str], **settings: Any) -> list[str]:
        """Give one output for each text, in order. A cut input or a capped output gives a warning."""
        return list(self.stream(texts, **settings))

    def stream(self, texts: Iterable[str], **settings: Any) -> Iterator[str]:
        """Yield what `generate` returns, holding only a window of the texts at a time."""
        decoding = self.decoding(**settings)
        results = (result for window in windows(cleaned(texts)) for result in self.decode(window, decoding))
        for index, result in enumerate(results):
            for note in result.notes:
                warnings.warn(f"text {index}: {note}", stacklevel=2)
            yield result.text

    def results(self, texts: Iterable[str], *, nbest: int = 1, trace: bool = False, **settings: Any) -> list[Result]:
        """Give each text's `nbest` candidates with their scores, and with `trace` a parallel model's passes."""
        decoding = self.decoding(nbest=nbest, trace=trace, **settings)
        return self.decode(list(cleaned(texts)), decoding, nbest=nbest, trace=trace)

    def decoding(self, *, nbest: int = 1, trace: bool = False, **settings: Any) -> Decoding:
        """Apply these changes to the model's defaults, and check them."""
        decoding = self.family.apply_changes(self._defaults, settings)
        self.ensemble.check(decoding, Request(nbest=nbest, keep_history=trace))
        return decoding

    def decode(
        self,
        texts: Sequence[str],
        decoding: Decoding,
        *,
        nbest: int = 1,
        trace: bool = False,
        references: Sequence[str] | None = None,
    ) -> list[Result]:
        """Decode texts that are already clean. With references, a CMLM decodes at their lengths."""
        request = Request(nbest=nbest, keep_history=trace)
        if references is not None and any(texts):
            rows = self.folder.target.encode([other for text, other in zip(texts, references, strict=True) if text])
            request = replace(request, reference=padded(rows, self.network.device))
        search = partial(self.ensemble.search_rows, decoding=decoding, request=request)
        decode = partial(decode_whole, folder=self.folder, source_limit=self.ensemble.source_limit, search=search)
        return decode_by_sentence(texts, self.folder, decode) if references is None else decode(texts)


def open_ensemble(
    paths: Sequence[FolderPath], reranker: FolderPath | None, folder: Folder, device: str | None
) -> Ensemble:
    """Open the networks of model folders, which must all have the direction and the dictionaries of `folder`."""

    def open_network(path: FolderPath) -> Transformer:
        weights = _weights_in(path)
        return load_network(read_checkpoint(weights), folder, weights).to(choose_device(device))

    networks = [open_network(path) for path in paths]
    return Ensemble(networks, reranker=None if reranker is None else open_network(reranker), long_lived=True)


def _weights_in(path: FolderPath) -> Path:
    if not Path(path, SETTINGS_FILE).is_file():
        raise InputError(f"{path} is not a model folder; make one with mocamp export or mocamp import")
    return Path(path, WEIGHTS_FILE)
