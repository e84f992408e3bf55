"""Print the first COUNT dialogues of at most 400 characters: python subset.py FILE COUNT."""

import json
import sys
from itertools import islice
from pathlib import Path

from mocamp.formats.text import read_fields

rows = (row for row in read_fields(Path(sys.argv[1]), ["source", "target"]) if 0 < len(row[0]) <= 400)
for source, target in islice(rows, int(sys.argv[2])):
    print(json.dumps({"source": source, "target": target}))
