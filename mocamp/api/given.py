"""Decode texts whose outputs are given: whole, to be scored, or in part, as a start or a draft with blanks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from mocamp.api.drafts import draft_parts, start_ids
from mocamp.api.results import Candidate, Result, cleaned, cut_notes, decode_whole
from mocamp.decoding import Decoding
from mocamp.errors import InputError
from mocamp.families.base import Ability
from mocamp.families.candidates import Request
from mocamp.families.ensemble import Ensemble
from mocamp.families.hypothesis import Hypothesis, Row
from mocamp.formats.folder import Folder
from mocamp.formats.tokenizers import cut

Pair = Sequence[str]  # a text, and what is given of its output


def paired(texts: Iterable[str], given: Iterable[str]) -> Iterator[Pair]:
    """Check and clean a caller's texts together with what is given of their outputs."""
    for index, (text, other) in enumerate(zip_longest(cleaned(texts), cleaned(given))):
        if text is None or other is None:
            raise InputError(f"the two lists must be equally long, but one ends after {index:,} texts")
        yield text, other


def pair_size(pair: Pair) -> int:
    """Count a pair's characters, for `windows`."""
    return sum(map(len, pair))


def score_pairs(pairs: Sequence[Pair], ensemble: Ensemble, folder: Folder, decoding: Decoding) -> list[Result]:
    """Give each pair a result whose one candidate is its target, with the search's score for it."""
    sources = folder.source.encode([source for source, _ in pairs])
    targets = folder.target.encode([target for _, target in pairs])
    source_limit, target_limit = ensemble.source_limit, ensemble.target_limit
    scores = ensemble.score_rows(
        [cut(row, source_limit) for row in sources], [cut(row, target_limit) for row in targets], decoding
    )
    results = []
    for (_, text), source, target, score in zip(pairs, sources, targets, scores, strict=True):
        notes = cut_notes("input", len(source), source_limit) + cut_notes("target", len(target), target_limit)
        results.append(Result([Candidate(text, score, target[:-1])], notes))
    return results


def complete_pair(
    pair: Pair, ability: Ability, ensemble: Ensemble, folder: Folder, decoding: Decoding, request: Request
) -> Result:
    """Decode a text whole. Its output begins as is given for `FORCE_START`, and follows a draft for `FILL_BLANKS`."""
    (text, given), most_tokens = pair, ensemble.target_limit - 1

    def search(rows: list[Row]) -> list[list[Hypothesis]]:
        if ability is Ability.FORCE_START:
            start = start_ids(given, folder.target, most_tokens)
            return [ensemble.continue_row(row, start, decoding, request) for row in rows]
        parts = draft_parts(given, folder.target, most_tokens)
        return [ensemble.fill_row(row, parts, decoding, request) for row in rows]

    return decode_whole([text], folder=folder, source_limit=ensemble.source_limit, search=search)[0]
