"""splice.py TEXT OUT TIMES: new captions for the teacher to translate, up to TIMES as many as TEXT has.

Each begins as one caption and, from a pair of words that the two share, ends as another.
"""

import random
import sys
from collections import defaultdict
from pathlib import Path

from mocamp.formats.atomic import new_file
from mocamp.formats.text import read_texts

TRIES = 20  # for each caption wanted: a small corpus may not have that many

captions = [text.split() for text in read_texts(Path(sys.argv[1]), "source")]
joints = defaultdict(list)
for words in captions:
    for index in range(2, len(words) - 2):
        joints[words[index], words[index + 1]].append((words, index))
starts = [(words, index, others) for others in joints.values() for words, index in others]

draws, wanted = random.Random(0), int(sys.argv[3]) * len(captions)
known, new = {" ".join(words) for words in captions}, {}
for first, end, others in draws.choices(starts, k=TRIES * wanted):
    second, start = draws.choice(others)
    if len(new) < wanted and (caption := " ".join(first[:end] + second[start:])) not in known:
        new[caption] = None
with new_file(Path(sys.argv[2]), overwrite=False) as scratch:
    scratch.write_text("".join(f"{caption}\n" for caption in new), encoding="utf-8")
