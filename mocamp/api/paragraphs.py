"""Decode a translator's paragraphs sentence by sentence, and give one result for each paragraph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

from mocamp.api.documents import join_translations, split_paragraph
from mocamp.api.results import Candidate, Result
from mocamp.formats.folder import Folder

Pass = list[tuple[str, bool]]  # each piece, and whether this pass predicted it


def source_sentences(text: str, folder: Folder) -> list[str]:
    """Split a source into the parts that this folder's model decodes one at a time."""
    if not folder.splits_sentences:
        return [text]
    return split_paragraph(folder.source.normalize(text), folder.source_lang)


def decode_by_sentence(
    texts: Sequence[str], folder: Folder, decode: Callable[[Sequence[str]], list[Result]]
) -> list[Result]:
    """Decode the sentences of all the texts in one call of `decode`, and put each text's together again."""
    paragraphs = [source_sentences(text, folder) for text in texts]
    results = iter(decode([sentence.strip() for sentences in paragraphs for sentence in sentences]))
    return [_joined(sentences, list(islice(results, len(sentences)))) for sentences in paragraphs]


def _joined(sentences: Sequence[str], results: Sequence[Result]) -> Result:
    """Make a paragraph's result. Its second candidate has each sentence's second candidate, and so on."""
    if len(results) == 1:
        return results[0]
    # Every rank has the same weights, so the paragraph's candidates are in order of score as the sentences' are.
    weights = [max(len(result.candidates[0].ids), 1) for result in results]
    candidates = []
    for rank in range(max(len(result.candidates) for result in results)):
        parts = [result.candidates[min(rank, len(result.candidates) - 1)] for result in results]
        candidate = replace(
            parts[0],
            text=join_translations(sentences, [part.text for part in parts]),
            score=sum(part.score * weight for part, weight in zip(parts, weights, strict=True)) / sum(weights),
            ids=[token for part in parts for token in part.ids],
            passes=_joined_passes(parts),
        )
        candidates.append(candidate)
    notes = [f"sentence {number}: {note}" for number, result in enumerate(results, 1) for note in result.notes]
    return replace(results[0], candidates=candidates, notes=notes)


def _joined_passes(parts: Sequence[Candidate]) -> list[Pass]:
    """Set the sentences side by side in each pass. One that has finished early stays as it was."""
    passes: list[Pass] = [[] for _ in range(max(len(part.passes) for part in parts))]
    for part in parts:
        finished = [(piece, False) for piece, _ in part.passes[-1]] if part.passes else []
        for step, pieces in enumerate(passes):
            pieces.extend(part.passes[step] if step < len(part.passes) else finished)
    return passes
