"""Sentence pairs that are never lost: neither with the last batch, nor, outside training, for their length."""

import logging
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset, data_utils
from torch.nn.utils.rnn import pad_sequence

from mocamp.formats.tokenizers import cut
from mocamp.symbols import PAD

logger = logging.getLogger(__name__)


class Pairs(LanguagePairDataset):
    order_seed: int | None = None  # decides which pairs of one length share a batch

    def __init__(self, pairs: LanguagePairDataset, split: str, limits: tuple[int, int] | None) -> None:
        """With `limits`, a longer source or target keeps its beginning and its EOS."""
        if pairs.supports_prefetch:  # a cached dataset gives only what was prefetched, and we read outside the loader
            pairs.prefetch(range(len(pairs)))
        sizes = [pairs.src_sizes, pairs.tgt_sizes]
        for side, limit in enumerate(limits or ()):
            if sizes[side] is not None and len(long := np.flatnonzero(sizes[side] > limit)):
                name = ("sources", "targets")[side]
                logger.warning(f"{split}: cut {len(long)} {name} to {limit} tokens, first ids {long[:10].tolist()}")
                sizes[side] = sizes[side].clip(max=limit)
        super().__init__(
            pairs.src, sizes[0], pairs.src_dict, pairs.tgt, sizes[1], pairs.tgt_dict, shuffle=pairs.shuffle
        )
        self.split, self.training = split, limits is None
        self.rows_in_use = np.arange(len(self))

    def keep_sample(self, size: int) -> None:
        """Use at most `size` pairs, or all if it is 0. They are the same, in the same batches, in any run and rank."""
        self.shuffle = False
        if 0 < size < len(self):
            # numpy promises that RandomState's draws never change, so a run can be resumed under another version.
            self.rows_in_use = np.sort(np.random.RandomState(0).permutation(len(self))[:size])
            logger.info(f"{self.split}: validating on {size:,} of {len(self):,} pairs; see --valid-sample-size")

    def ordered_indices(self) -> np.ndarray:
        with data_utils.numpy_seed(self.order_seed):
            indices = super().ordered_indices()
        return indices if len(self.rows_in_use) == len(self) else indices[np.isin(indices, self.rows_in_use)]

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = super().__getitem__(index)
        for side, sizes in (("source", self.src_sizes), ("target", self.tgt_sizes)):
            if sizes is not None and len(item[side]) > sizes[index]:
                item[side] = torch.tensor(cut(item[side].tolist(), sizes[index]))
        return dict(item)

    def batch_by_size(
        self, indices: np.ndarray, max_tokens: int | None = None, max_sentences: int | None = None, **unused: Any
    ) -> Any:
        """fairseq drops a last batch that is not a multiple of 8. Our rows are packed, so multiples gain nothing."""
        sizes = self.num_tokens_vec(indices).astype("int64").clip(1, max_tokens)  # an oversized pair goes alone
        return data_utils.batch_by_size(indices, self.num_tokens, sizes, max_tokens, max_sentences)

    def collater(self, samples: list[dict[str, Any]], **unused: Any) -> dict[str, Any]:
        if not samples and self.training:
            # For a rank that has run out of batches. fairseq's own stand-in also discards the size and the logs of the
            # rank's real batches in that update, which inflates the gradient.
            return {**self.collater([self[int(np.maximum(self.src_sizes, self.tgt_sizes).argmin())]]), "filler": True}
        if not samples:
            return {}
        sources = [sample["source"] for sample in samples]
        targets = None if self.tgt is None else [sample["target"] for sample in samples]
        return {
            "id": torch.tensor([sample["id"] for sample in samples]),
            "split": self.split,
            "nsentences": len(samples),
            "ntokens": sum(map(len, targets or sources)),
            "net_input": {
                "src_tokens": pad_sequence(sources, batch_first=True, padding_value=PAD),
                "src_lengths": torch.tensor([len(source) for source in sources]),
            },
            "target": targets and pad_sequence(targets, batch_first=True, padding_value=PAD),
        }
