"""The Python API: raw text in, raw text out."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mocamp.api.batching import candidate_count, choose_device, decode_rows, settle
from mocamp.api.paragraphs import decode_by_sentence
from mocamp.api.windows import windows
from mocamp.decoding import Decoding, check_range
from mocamp.errors import InputError
from mocamp.families.cmlm.network import MaskedModel
from mocamp.formats.checkpoint import load_network, read_checkpoint
from mocamp.formats.folder import SETTINGS_FILE, WEIGHTS_FILE, Folder
from mocamp.formats.text import MAX_LINE_BYTES, clean
from mocamp.nn.transformer import Transformer
from mocamp.nn.tuned import tuned


@dataclass(frozen=True)
class Candidate:
    text: str
    score: float  # the log-probability per token, in nats
    ids: list[int] = field(default_factory=list, repr=False)
    passes: list[list[tuple[str, bool]]] = field(default_factory=list, repr=False)  # (piece, predicted in this pass)


@dataclass(frozen=True)
class Result:
    """Everything about one input."""

    candidates: list[Candidate]  # best first
    notes: list[str] = field(default_factory=list)  # says if the input was cut, or the output reached the length cap

    @property
    def text(self) -> str:
        return self.candidates[0].text


class Model:
    """A CMLM, Transformer or BART with its tokenizer. Methods take the fields of `Decoding` as keywords."""

    def __init__(self, network: Transformer, folder: Folder) -> None:
        self.network, self.folder = network, folder
        self._tuned: dict[bool, Transformer] = {}

    @classmethod
    def open(cls, path: str | PathLike[str], *, device: str | None = None) -> "Model":
        path = Path(path)
        if not (path / SETTINGS_FILE).is_file():
            raise InputError(f"{path} is not a model folder; make one with mocamp export or mocamp import")
        folder, weights = Folder.open(path), path / WEIGHTS_FILE
        network = load_network(read_checkpoint(weights), folder, weights)
        return cls(network.to(choose_device(device)), folder)

    @property
    def is_cmlm(self) -> bool:
        return isinstance(self.network, MaskedModel)

    def network_for(self, decoding: Decoding) -> Transformer:
        if decoding.fast not in self._tuned:
            self._tuned[decoding.fast] = tuned(self.network, narrow=decoding.fast, lasting=True)
        return self._tuned[decoding.fast]

    def generate(self, texts: Iterable[str], **settings: Any) -> list[str]:
        """One output for each text, in order. A cut input or a capped output gives a warning."""
        return list(self.stream(texts, **settings))

    def stream(self, texts: Iterable[str], **settings: Any) -> Iterator[str]:
        """Like `generate`, holding only a window of the texts at a time."""
        decoding = self.decoding(**settings)
        results = (result for window in windows(_cleaned(texts)) for result in self.decode(window, decoding))
        for index, result in enumerate(results):
            for note in result.notes:
                warnings.warn(f"text {index}: {note}", stacklevel=2)
            yield result.text

    def results(self, texts: Iterable[str], *, nbest: int = 1, trace: bool = False, **settings: Any) -> list[Result]:
        """The `nbest` candidates for each text with their scores, and with `trace` a CMLM's passes."""
        decoding = self.decoding(nbest=nbest, trace=trace, **settings)
        return self.decode(list(_cleaned(texts)), decoding, nbest=nbest, trace=trace)

    def decoding(self, *, nbest: int = 1, trace: bool = False, **settings: Any) -> Decoding:
        """The model's defaults with these changes, checked."""
        decoding = settle(self.network, self.folder.default_decoding(), settings)
        check_range("nbest", nbest, 1, candidate_count(self.network, decoding))
        if trace and not self.is_cmlm:
            raise InputError("a trace shows Mask-Predict's passes, and this model is autoregressive")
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
        decode_whole = partial(self._decode_whole, decoding=decoding, nbest=nbest, trace=trace, references=references)
        return decode_by_sentence(texts, self.folder, decode_whole) if references is None else decode_whole(texts)

    def _decode_whole(
        self, texts: Sequence[str], *, decoding: Decoding, nbest: int, trace: bool, references: Sequence[str] | None
    ) -> list[Result]:
        """Decode each text as one source."""
        results = [Result([Candidate("", 0.0)]) for _ in texts]
        filled = [index for index, text in enumerate(texts) if text]
        rows, target = self.folder.source.encode([texts[index] for index in filled]), self.folder.target
        gold = None if references is None else target.encode([references[index] for index in filled])
        found = decode_rows(
            self.network_for(decoding), rows, decoding, nbest=nbest, references=gold, keep_history=trace
        )
        for index, row, hypotheses in zip(filled, rows, found, strict=True):
            notes = []
            if len(row) > (limit := self.network.limits[0]):
                notes.append(f"the input has {len(row):,} tokens, and only the first {limit:,} were read")
            if hypotheses[0].capped:
                notes.append(
                    f"the output reached the length cap, and may be unfinished at {len(hypotheses[0].ids):,} tokens"
                )
            candidates = [
                Candidate(
                    target.decode(one.ids).strip(),
                    one.score,
                    one.ids,
                    [list(zip((target.symbols[i] for i in ids), new, strict=True)) for ids, new in one.passes],
                )
                for one in hypotheses
            ]
            results[index] = Result(candidates, notes)
        return results


def _cleaned(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise InputError("pass a list of texts, not one string")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"text {index} must be a string, not {type(text).__name__}")
        if len(text) > MAX_LINE_BYTES:
            raise InputError(f"text {index} is longer than {MAX_LINE_BYTES:,} characters; split it")
        yield clean(text, f"text {index}")
