"""The few target words that a source can lead to, so that fast mode need not score the whole vocabulary."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from mocamp.families.corpus import Corpus
from mocamp.nn.facts import Facts
from mocamp.symbols import BLANK, FIRST_WORD

COMMON_SHARE = 0.01  # a word that this share of the targets holds is offered for every source
FEWEST_TRANSLATIONS, MOST_TRANSLATIONS = 32, 64  # other words for each source token; a larger vocabulary gets more
PAIRS_A_TOKEN = 1000  # more pairs than this change a token's list very little
DOUBT = 2  # added to a token's count, so that one chance meeting weighs less than many
CERTAIN = 10**6  # strengths are shares of this; whole numbers survive half precision and averaging


class Shortlist(Facts):
    """The commonest target words, and for each source token the other words that most often share a pair with it."""

    frequencies: Tensor  # (V,) the share of targets that hold each word
    translations: Tensor  # (source V, translations) filled up with blanks
    strengths: Tensor  # (source V, translations) the share of the token's pairs that hold that word

    def __init__(self, source_vocabulary: int, target_vocabulary: int) -> None:
        super().__init__()
        shape = (source_vocabulary, min(max(target_vocabulary // 250, FEWEST_TRANSLATIONS), MOST_TRANSLATIONS))
        self.register_buffer("frequencies", torch.zeros(target_vocabulary, dtype=torch.int32))
        self.register_buffer("translations", torch.full(shape, BLANK, dtype=torch.int32))
        self.register_buffer("strengths", torch.zeros(shape, dtype=torch.int32))

    def common_words(self) -> Tensor:
        """List the words that are offered for every source. Before any data is seen, that is all of them."""
        threshold = COMMON_SHARE * CERTAIN if self.frequencies.any() else 0
        return FIRST_WORD + (self.frequencies[FIRST_WORD:] >= threshold).nonzero()[:, 0]


def learn_shortlist(shortlist: Shortlist, corpus: Corpus) -> None:
    """Add what a corpus shows. Each word keeps its highest strength, so that fine-tuning forgets only the weakest."""
    vocabulary = len(shortlist.frequencies)
    targets = [np.array(list(set(target[:-1])), dtype=np.int32) for _, target in corpus.sample]
    frequencies = np.bincount(np.concatenate(targets), minlength=vocabulary) * CERTAIN // len(targets)
    shortlist.frequencies.copy_(shortlist.frequencies.cpu().maximum(torch.from_numpy(frequencies)))
    common = shortlist.common_words().cpu().numpy()

    targets_by_token = defaultdict(list)
    for (source, _), target in zip(corpus.sample, targets, strict=True):
        for token in set(source):
            targets_by_token[token].append(target)

    translations, strengths = shortlist.translations.cpu().numpy(), shortlist.strengths.cpu().numpy()
    for token, met in targets_by_token.items():
        met = met[:: -(-len(met) // PAIRS_A_TOKEN)]
        shares = np.bincount(np.concatenate(met), minlength=vocabulary) * CERTAIN // (len(met) + DOUBT)
        shares[translations[token]] = np.maximum(shares[translations[token]], strengths[token])
        shares[common] = shares[:FIRST_WORD] = 0
        seen = np.flatnonzero(shares)
        strongest = seen[np.argsort(-shares[seen], kind="stable")[: translations.shape[1]]]
        translations[token], strengths[token] = BLANK, 0
        translations[token, : len(strongest)], strengths[token, : len(strongest)] = strongest, shares[strongest]
    shortlist.translations.copy_(torch.from_numpy(translations))
    shortlist.strengths.copy_(torch.from_numpy(strengths))
