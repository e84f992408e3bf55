"""splice.py TEXT OUT TIMES: new sentences for a teacher to translate, up to TIMES as many as TEXT has."""

import sys
from pathlib import Path

from mocamp.commands.helpers.splicing import splice
from mocamp.formats.atomic import new_file
from mocamp.formats.text import read_texts

sentences = splice(list(read_texts(Path(sys.argv[1]), "source")), int(sys.argv[3]))
with new_file(Path(sys.argv[2]), overwrite=False) as scratch:
    scratch.write_text("".join(f"{sentence}\n" for sentence in sentences), encoding="utf-8")
