"""The decoding flags of `generate` and `distill`."""

from argparse import ArgumentParser, Namespace
from typing import Any

SETTINGS = (
    "passes",
    "lengths",
    "beam",
    "length_penalty",
    "no_repeat_ngram",
    "min_len",
    "max_len_a",
    "max_len_b",
    "fast",
)


def add_decoding_flags(parser: ArgumentParser) -> None:
    """Add a flag for each decoding setting."""
    group = parser.add_argument_group("decoding", "The defaults are the model's.")
    group.add_argument("--passes", type=int, metavar="T", help="a CMLM's passes")
    group.add_argument("--lengths", type=int, metavar="L", help="a CMLM's length beam")
    group.add_argument("--beam", type=int, metavar="K", help="an autoregressive model's beam")
    group.add_argument("--length-penalty", type=float, metavar="X", help="beam search divides by length to this power")
    group.add_argument("--no-repeat-ngram", type=int, metavar="N", help="beam search repeats no n-gram of this size")
    group.add_argument("--min-len", type=int, metavar="N", help="the fewest tokens in an output")
    group.add_argument("--max-len-a", type=float, metavar="A", help="the most tokens are A * source length + B")
    group.add_argument("--max-len-b", type=int, metavar="B")
    group.add_argument("--fast", action="store_true", default=None, help="a CMLM trades a little exactness for speed")


def decoding_changes(args: Namespace) -> dict[str, Any]:
    """Collect the settings that the user gave, under the Python API's names."""
    return {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
