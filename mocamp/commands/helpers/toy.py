"""A generated toy corpus: simple English into an invented language.

The language has no articles, puts adjectives after nouns and the verb last, and marks the subject with "ga" and
the object with "wo". Either of the two may come first, so a sentence has two right translations, and a single
parallel pass tends to blend them.
"""

import random
from typing import NamedTuple

NOUNS = {
    "dog": "kano", "cat": "gato", "bird": "avi", "child": "nino", "farmer": "agri", "fox": "vulpo",
    "horse": "ekwo", "queen": "rena", "sailor": "nauta", "baker": "pano", "goat": "kapro", "poet": "bardo",
}  # fmt: skip
ADJECTIVES = {
    "red": "ruba", "small": "mika", "old": "veta", "quick": "rapa", "happy": "gaya", "quiet": "sila",
    "tall": "alta", "clever": "saga",
}  # fmt: skip
VERBS = {"sees": "vidu", "follows": "seku", "helps": "ayu", "finds": "trovu", "greets": "salu", "calls": "voku"}
PLACES = {"in the garden": "horto en", "near the river": "fluvo bi", "at night": "nokte", "on the hill": "monto su"}


class ToyPair(NamedTuple):
    source: str
    targets: tuple[str, str]  # both are right


def _phrase(draws: random.Random) -> tuple[str, str]:
    """Draw a noun phrase, in English and in the invented language."""
    noun, adjectives = draws.choice(list(NOUNS)), draws.sample(list(ADJECTIVES), draws.randint(0, 2))
    english = " ".join([draws.choice(["the", "a"]), *adjectives, noun])
    return english, " ".join([NOUNS[noun], *(ADJECTIVES[word] for word in reversed(adjectives))])


def toy_pair(draws: random.Random) -> ToyPair:
    """Draw a sentence with its two translations."""
    (subject, doer), (thing, done_to), verb = _phrase(draws), _phrase(draws), draws.choice(list(VERBS))
    places = draws.sample(list(PLACES), draws.randint(0, 1))
    ending = [*(PLACES[place] for place in places), VERBS[verb]]
    first, second = (
        " ".join([*order, *ending]) for order in ([doer, "ga", done_to, "wo"], [done_to, "wo", doer, "ga"])
    )
    return ToyPair(" ".join([subject, verb, thing, *places]), (first, second))


def toy_corpus(count: int, seed: int, *, subject_first: float = 0.5) -> list[ToyPair]:
    """Draw pairs with distinct sources. The share `subject_first` of them list that translation before the other."""
    draws, pairs = random.Random(seed), dict[str, ToyPair]()
    while len(pairs) < count:
        source, (first, second) = toy_pair(draws)
        pairs[source] = ToyPair(source, (first, second) if draws.random() < subject_first else (second, first))
    return list(pairs.values())
