"""How many slots a source token needs, by the training data."""

import logging
from itertools import pairwise

import numpy as np

from mocamp.families.aligned.network import MOST_SLOTS, Aligned
from mocamp.families.corpus import Corpus

logger = logging.getLogger(__name__)

FEWEST_SLOTS = 2  # with fewer, no word could move ahead of another
FITTING_SHARE = 0.995


def learn_slots(network: Aligned, corpus: Corpus) -> None:
    """Give a new model the fewest slots that nearly all targets fit into, and report the targets that do not fit."""
    needed = np.array([slots_needed(target[:-1]) / len(source) for source, target in corpus.sample])
    if not network.slots.value:
        enough = np.quantile(needed, FITTING_SHARE, method="higher")
        network.slots.value = int(np.ceil(enough).clip(FEWEST_SLOTS, MOST_SLOTS))
    unfit = int((needed > network.slots_a_token).sum())
    logger.log(
        logging.WARNING if unfit > (1 - FITTING_SHARE) * len(needed) else logging.INFO,
        f"each source token has {network.slots_a_token} slots; "
        f"{unfit:,} of {len(needed):,} training targets checked do not fit, and training skips those",
    )


def slots_needed(words: list[int]) -> int:
    """Count a slot for each word, and one for the blank between two equal neighbours."""
    return len(words) + sum(first == second for first, second in pairwise(words))
