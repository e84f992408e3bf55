"""splice.py TEXT OUT TIMES: new sentences for a teacher to translate, up to TIMES as many as TEXT has.

Each begins as one sentence and, from a pair of words that the two share, ends as another. In a script without spaces,
characters stand for words.
"""

import random
import sys
from collections import defaultdict
from pathlib import Path

from mocamp.formats.atomic import new_file
from mocamp.formats.text import read_texts

TRIES = 20  # for each sentence wanted: a small corpus may not have that many

texts = list(read_texts(Path(sys.argv[1]), "source"))
space = " " if sum(" " in text for text in texts) > len(texts) / 2 else ""
sentences = [text.split() if space else list(text) for text in texts]
joints = defaultdict(list)
for words in sentences:
    for index in range(2, len(words) - 2):
        joints[words[index], words[index + 1]].append((words, index))
starts = [(words, index, others) for others in joints.values() for words, index in others]

draws, wanted = random.Random(0), int(sys.argv[3]) * len(sentences)
known, new = {space.join(words) for words in sentences}, {}
for first, end, others in draws.choices(starts, k=TRIES * wanted):
    second, start = draws.choice(others)
    if len(new) < wanted and (sentence := space.join(first[:end] + second[start:])) not in known:
        new[sentence] = None
with new_file(Path(sys.argv[2]), overwrite=False) as scratch:
    scratch.write_text("".join(f"{sentence}\n" for sentence in new), encoding="utf-8")
