"""From texts through a search to their results. This module needs no torch, so an exported model runs it too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from mocamp.errors import InputError
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.formats.folder import Folder
from mocamp.formats.text import MAX_LINE_BYTES, clean
from mocamp.formats.tokenizers import Tokenizer, cut
from mocamp.symbols import BLANK

BLANK_PIECE = "_"  # how a trace shows an empty slot

Search = Callable[[list[Row]], list[list[Hypothesis]]]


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


def decode_whole(texts: Sequence[str], *, folder: Folder, source_limit: int, search: Search) -> list[Result]:
    """Decode each text as one source. An empty text is not searched, and gets an empty output."""
    rows = folder.source.encode([text for text in texts if text])
    searched = zip(rows, search([cut(row, source_limit) for row in rows]), strict=True)
    results = []
    for text in texts:
        if text:
            row, hypotheses = next(searched)
            candidates = [_candidate(hypothesis, folder.target) for hypothesis in hypotheses]
            results.append(Result(candidates, _notes(len(row), source_limit, hypotheses[0])))
        else:
            results.append(Result([Candidate("", 0.0)]))
    return results


def _candidate(hypothesis: Hypothesis, target: Tokenizer) -> Candidate:
    passes = [
        [(BLANK_PIECE if token == BLANK else target.symbols[token], new) for token, new in zip(*one, strict=True)]
        for one in hypothesis.passes
    ]
    return Candidate(target.decode(hypothesis.ids).strip(), hypothesis.score, hypothesis.ids, passes)


def cut_notes(name: str, size: int, limit: int) -> list[str]:
    """Say that a text was cut, if its size in tokens is past the limit."""
    return [f"the {name} has {size:,} tokens, and only the first {limit:,} were read"] if size > limit else []


def _notes(source_size: int, source_limit: int, best: Hypothesis) -> list[str]:
    notes = cut_notes("input", source_size, source_limit)
    if best.capped:
        notes.append(f"the output reached the length cap, and may be unfinished at {len(best.ids):,} tokens")
    return notes


def cleaned(texts: Iterable[str]) -> Iterator[str]:
    """Check a caller's texts, and clean them as a file's lines are cleaned."""
    if isinstance(texts, str):
        raise InputError("pass a list of texts, not one string")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"text {index} must be a string, not {type(text).__name__}")
        if len(text) > MAX_LINE_BYTES:
            raise InputError(f"text {index} is longer than {MAX_LINE_BYTES:,} characters; split it")
        yield clean(text, f"text {index}")
