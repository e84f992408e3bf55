"""The Python API: raw text in, raw text out."""

import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mocamp.api.device import choose_device
from mocamp.api.given import Pair, complete_pair, pair_size, paired, score_pairs
from mocamp.api.hub import model_folder
from mocamp.api.paragraphs import decode_by_sentence
from mocamp.api.results import Result, cleaned, decode_whole
from mocamp.api.windows import windows
from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.families.candidates import Request, padded
from mocamp.families.ensemble import Ensemble
from mocamp.formats.agreement import Languages
from mocamp.formats.checkpoint import load_network, read_checkpoint
from mocamp.formats.folder import SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.nn.transformer import Transformer

FolderPath = str | PathLike[str]
Given = Iterable[str] | None  # part of each text's output, where an empty string gives nothing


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
        """Open model folders or hub names. The first gives the tokenizer and the decoding defaults."""
        paths = [model_folder(name, languages) for name in (path, *others)]
        reranker = None if reranker is None else model_folder(reranker, languages)
        folder = Folder.open(_weights_in(paths[0]).parent)
        chosen = folder.for_decoding(languages, prefix)
        return cls(open_ensemble(paths, reranker, folder, device), chosen)

    @property
    def network(self) -> Transformer:
        """Give the first network."""
        return self.ensemble.networks[0]

    def generate(
        self, texts: Iterable[str], *, starts: Given = None, drafts: Given = None, **settings: Any
    ) -> list[str]:
        """Give one output for each text, in order. A cut input or a capped output gives a warning.

        Each output begins with its item of `starts`, or is its item of `drafts` with every `___` filled in.
        """
        return list(self.stream(texts, starts=starts, drafts=drafts, **settings))

    def stream(
        self, texts: Iterable[str], *, starts: Given = None, drafts: Given = None, **settings: Any
    ) -> Iterator[str]:
        """Yield what `generate` returns, holding only a window of the texts at a time."""
        results = self._each_result(texts, starts, drafts, self.decoding(**settings))
        for result in _with_warnings(results):
            yield result.text

    def results(
        self,
        texts: Iterable[str],
        *,
        nbest: int = 1,
        trace: bool = False,
        starts: Given = None,
        drafts: Given = None,
        **settings: Any,
    ) -> list[Result]:
        """Give each text's `nbest` candidates with their scores, and with `trace` a parallel model's passes."""
        decoding = self.decoding(nbest=nbest, trace=trace, **settings)
        return list(self._each_result(texts, starts, drafts, decoding, nbest=nbest, trace=trace))

    def score(self, texts: Iterable[str], targets: Iterable[str], **settings: Any) -> list[float]:
        """Give each target the score that the search would give it as its text's output, in nats for each token."""
        results = self._each_given_result(texts, targets, Ability.SCORE_PAIRS, self.decoding(**settings))
        return [result.candidates[0].score for result in _with_warnings(results)]

    def _each_result(
        self, texts: Iterable[str], starts: Given, drafts: Given, decoding: Decoding, **wanted: Any
    ) -> Iterator[Result]:
        """Decode a caller's texts window by window. `wanted` are the `nbest` and `trace` of `decode`."""
        if starts is not None and drafts is not None:
            raise InputError("give starts or drafts, not both; a draft can hold its own start")
        if starts is not None:
            return self._each_given_result(texts, starts, Ability.FORCE_START, decoding, **wanted)
        if drafts is not None:
            return self._each_given_result(texts, drafts, Ability.FILL_BLANKS, decoding, **wanted)
        return (result for window in windows(cleaned(texts)) for result in self.decode(window, decoding, **wanted))

    def _each_given_result(
        self, texts: Iterable[str], given: Iterable[str], ability: Ability, decoding: Decoding, **wanted: Any
    ) -> Iterator[Result]:
        for window in windows(paired(texts, given), pair_size):
            yield from self.decode_given(window, ability, decoding, **wanted)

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

    def decode_given(
        self, pairs: Sequence[Pair], ability: Ability, decoding: Decoding, *, nbest: int = 1, trace: bool = False
    ) -> list[Result]:
        """Decode clean texts, each with a target, a start or a draft. The `ability` that reads them tells which."""
        self.ensemble.require(ability)
        pairs = [(text, unicodedata.normalize("NFC", given)) for text, given in pairs]  # as the model would write it
        if ability is Ability.SCORE_PAIRS:
            return score_pairs(pairs, self.ensemble, self.folder, decoding)
        request = Request(nbest=nbest, keep_history=trace)
        complete = partial(
            complete_pair,
            ability=ability,
            ensemble=self.ensemble,
            folder=self.folder,
            decoding=decoding,
            request=request,
        )
        free = iter(self.decode([text for text, given in pairs if not given], decoding, nbest=nbest, trace=trace))
        return [complete((text, given)) if given else next(free) for text, given in pairs]


def _with_warnings(results: Iterable[Result]) -> Iterator[Result]:
    """Pass the results on, and warn of their notes."""
    for index, result in enumerate(results):
        for note in result.notes:
            warnings.warn(f"text {index}: {note}", stacklevel=3)
        yield result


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
