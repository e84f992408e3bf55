"""From each slot's best guesses to a text. This module needs no torch, so an exported model runs it too.

An alignment holds a word or a blank in each slot. Its text is what is left after merging equal neighbours and then
dropping the blanks.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from mocamp.errors import NO_FINITE_SCORE, InputError
from mocamp.families.hypothesis import Hypothesis, Pass, Row
from mocamp.symbols import BLANK, PAD

HIDDEN = PAD  # stands in a slot that the network is asked to predict
UNSURE = math.log(0.8)  # a later pass may predict a slot again if its log-probability is below this


class Guesses(NamedTuple):
    """What the network says about one source. Each list has an item for each slot."""

    words: Row  # the likeliest word
    runners_up: Row  # the second likeliest
    word_log_probs: list[float]
    runner_up_log_probs: list[float]
    blank_log_probs: list[float]


class Decoded(NamedTuple):
    """One source after its last pass."""

    guesses: Guesses
    passes: list[Pass]  # each holds a whole alignment


# Sources, and on a later pass their alignments with some slots hidden -> the guesses for each source
Guesser = Callable[[Sequence[Row], Sequence[Row] | None], list[Guesses]]


def collapse(alignment: Row) -> Row:
    """Merge equal neighbours, and then drop the blanks."""
    return [token for token, _ in groupby(alignment) if token != BLANK]


def best_alignment(guesses: Guesses, blank_penalty: float) -> Row:
    """Give each slot its likeliest token, and then fill the blanks that win by less than the penalty.

    A blank never gives way to a copy of the nearest word on either side. That would merge a real double, or invent one,
    and so turn 400 into 40 or into 4000.
    """
    margins = [blank - word for blank, word in zip(guesses.blank_log_probs, guesses.word_log_probs, strict=True)]
    alignment = [word if margin < 0 else BLANK for word, margin in zip(guesses.words, margins, strict=True)]
    for slot, margin in enumerate(margins):
        if 0 <= margin < blank_penalty and guesses.words[slot] not in _nearest_words(alignment, slot):
            alignment[slot] = guesses.words[slot]
    return alignment


def _nearest_words(alignment: Row, slot: int) -> tuple[int, int]:
    """Find the nearest token on each side of a slot that is not a blank, or else the one at the end."""
    before = after = slot
    while before > 0 and alignment[before] == BLANK:
        before -= 1
    while after < len(alignment) - 1 and alignment[after] == BLANK:
        after += 1
    return alignment[before], alignment[after]


def confidences(guesses: Guesses, alignment: Row) -> list[float]:
    """List the log-probability of each slot's token in a best alignment."""
    slots = zip(alignment, guesses.blank_log_probs, guesses.word_log_probs, strict=True)
    return [blank if token == BLANK else word for token, blank, word in slots]


def slots_to_predict_again(log_probs: list[float], step: int, passes: int) -> set[int]:
    """Choose the least confident of the unsure slots: as in Mask-Predict, a smaller share of them at each step."""
    unsure = sorted((slot for slot, log_prob in enumerate(log_probs) if log_prob < UNSURE), key=log_probs.__getitem__)
    return set(unsure[: math.ceil(len(unsure) * (passes - step) / passes)])


def decode(guess: Guesser, sources: Sequence[Row], *, passes: int, blank_penalty: float) -> list[Decoded]:
    """Predict every slot once, and spend the other passes on the sources that still have unsure slots."""
    results = []
    for guesses in guess(sources, None):
        alignment = best_alignment(guesses, blank_penalty)
        results.append(Decoded(guesses, [Pass(alignment, [True] * len(alignment))]))
    for step in range(1, passes):
        hidden = {
            index: slots
            for index, result in enumerate(results)
            if (slots := slots_to_predict_again(confidences(result.guesses, result.passes[-1].ids), step, passes))
        }
        if not hidden:
            break
        shown = [_hide(results[index].passes[-1].ids, slots) for index, slots in hidden.items()]
        fresh = guess([sources[index] for index in hidden], shown)
        for (index, slots), guesses in zip(hidden.items(), fresh, strict=True):
            _take_over(results[index], guesses, slots, blank_penalty)
    return results


def _hide(alignment: Row, slots: set[int]) -> Row:
    return [HIDDEN if slot in slots else token for slot, token in enumerate(alignment)]


def _take_over(result: Decoded, fresh: Guesses, slots: set[int], blank_penalty: float) -> None:
    """Replace a result's guesses for these slots by the fresh ones, and record the pass."""
    columns: Iterable[tuple[Any, Any]] = zip(result.guesses, fresh, strict=True)
    for kept_values, fresh_values in columns:
        for slot in slots:
            kept_values[slot] = fresh_values[slot]
    alignment = best_alignment(result.guesses, blank_penalty)
    result.passes.append(Pass(alignment, [slot in slots for slot in range(len(alignment))]))


def hypotheses(decoded: Decoded, *, nbest: int = 1, keep_history: bool = False) -> list[Hypothesis]:
    """Give the best alignment's text, and after it the other texts that changing one slot reaches most cheaply.

    A score is the best alignment's log-probability, less the change's cost, for each of the best text's tokens and EOS.
    """
    alignment = decoded.passes[-1].ids
    ids, log_probs = collapse(alignment), confidences(decoded.guesses, alignment)
    total, length = sum(log_probs), len(ids) + 1
    if not math.isfinite(total):
        raise InputError(NO_FINITE_SCORE)
    history = decoded.passes if keep_history else []
    found = [Hypothesis(ids, total / length, len(ids) == len(alignment), history)]
    for cost, slot, token in _changes(decoded.guesses, alignment, log_probs) if nbest > 1 else ():
        other = collapse([*alignment[:slot], token, *alignment[slot + 1 :]])
        if all(other != known.ids for known in found):
            found.append(Hypothesis(other, (total - cost) / length, len(other) == len(alignment), history))
        if len(found) == nbest:
            break
    return found


def _changes(guesses: Guesses, alignment: Row, log_probs: list[float]) -> list[tuple[float, int, int]]:
    """List each slot's other guesses as (cost, slot, token), cheapest first. The cost is the gap in log-probability."""
    changes = []
    for slot, chosen in enumerate(alignment):
        options = {
            BLANK: guesses.blank_log_probs[slot],
            guesses.words[slot]: guesses.word_log_probs[slot],
            guesses.runners_up[slot]: guesses.runner_up_log_probs[slot],
        }
        changes += [(abs(log_probs[slot] - own), slot, token) for token, own in options.items() if token != chosen]
    return sorted(changes)
