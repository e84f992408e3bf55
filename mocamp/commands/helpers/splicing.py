"""Make new sentences for a teacher to translate, from the sentences of a small corpus."""

import random
from collections import defaultdict
from collections.abc import Sequence

TRIES = 20  # for each sentence wanted: a small corpus may not have that many


def splice(texts: Sequence[str], times: int) -> list[str]:
    """Make up to `times` new sentences for each text, the same ones on every call.

    Each begins as one text and, from a pair of words that the two share, ends as another. In a script without spaces,
    characters stand for words.
    """
    space = " " if sum(" " in text for text in texts) > len(texts) / 2 else ""
    sentences = [text.split() if space else list(text) for text in texts]
    joints = defaultdict(list)
    for words in sentences:
        for index in range(2, len(words) - 2):
            joints[words[index], words[index + 1]].append((words, index))
    starts = [(words, index, others) for others in joints.values() for words, index in others]
    if not starts:
        return []

    draws, wanted = random.Random(0), times * len(sentences)
    known, new = {space.join(words) for words in sentences}, dict[str, None]()
    for first, end, others in draws.choices(starts, k=TRIES * wanted):
        second, start = draws.choice(others)
        if len(new) < wanted and (sentence := space.join(first[:end] + second[start:])) not in known:
            new[sentence] = None
    return list(new)
