"""shallow.py TEACHER OUT: copy a model folder with only the last layer of its decoder, to start a shallow student."""

import sys
from pathlib import Path

from mocamp.formats.atomic import new_folder
from mocamp.formats.checkpoint import section
from mocamp.formats.trained import open_trained, write_model

state, network, folder = open_trained(Path(sys.argv[1]), None)
network.decoder.layers = network.decoder.layers[-1:]
with new_folder(Path(sys.argv[2]), (), overwrite=False) as scratch:
    write_model(scratch, {**section(state, "model"), "decoder_layers": 1}, network, folder)
