"""Raw text in and out of `fairseq-interactive`, through the folder's own tokenizer."""

from argparse import Namespace
from collections.abc import Sequence

import torch
from torch import Tensor

from mocamp.formats.folder import Folder
from mocamp.formats.text import clean, one_line


def wants_folder_tokenizer(args: Namespace, folder: Folder) -> bool:
    """Say whether the folder has a tokenizer, and the user has named no other."""
    return folder.source.reads_raw_text and not args.bpe and not args.tokenizer


def source_tokens(lines: Sequence[str], folder: Folder) -> list[Tensor]:
    """Turn typed lines into ids, as `mocamp generate` does."""
    return [torch.tensor(ids) for ids in folder.source.encode([clean(line, "the input") for line in lines])]


class Detokenizer:
    """Stands in the place of fairseq's `--bpe`, and turns an `H-` line's pieces into the text of its `D-` line."""

    def __init__(self, folder: Folder) -> None:
        self.tokenizer = folder.target
        self.ids = {symbol: index for index, symbol in enumerate(self.tokenizer.symbols)}

    def decode(self, pieces: str) -> str:
        return one_line(self.tokenizer.decode(self.ids[piece] for piece in pieces.split(" ") if piece).strip())
