"""The words that beam search may choose next."""

from typing import NamedTuple

import numpy as np

from mocamp.decoding import Decoding
from mocamp.symbols import EOS, PAD


class Options(NamedTuple):
    """The likeliest next words of M beams, likeliest first."""

    words: np.ndarray  # (M, C)
    log_probs: np.ndarray  # (M, C)
    end_log_probs: np.ndarray  # (M,) that of EOS, whether or not it is among the words


def banned_words(tokens: np.ndarray, decoding: Decoding) -> np.ndarray:
    """List the words that may not follow each beam's tokens (M, step). -> (M or 1, bans), filled up with padding."""
    step = tokens.shape[1]
    always = np.array([[PAD, EOS] if step < decoding.min_len else [PAD]])
    if not 0 < decoding.no_repeat_ngram <= step:
        return always
    repeating = np.sort(repeating_words(tokens, decoding.no_repeat_ngram), axis=1)
    most = (repeating >= 0).sum(1).max()
    repeating = repeating[:, repeating.shape[1] - most :]
    return np.concatenate([always.repeat(len(tokens), 0), np.where(repeating < 0, PAD, repeating)], 1)


def repeating_words(tokens: np.ndarray, size: int) -> np.ndarray:
    """List the words that would repeat an n-gram, with -1 elsewhere. (M, step) -> (M, step - n + 1)."""
    count = tokens.shape[1] - size + 1
    repeats = np.ones((len(tokens), count), dtype=bool)
    for offset in range(size - 1):
        repeats &= tokens[:, offset : offset + count] == tokens[:, count + offset, None]
    return np.where(repeats, tokens[:, size - 1 :], -1)


def ban(options: Options, banned: np.ndarray) -> None:
    """Make the banned words (M or 1, bans) impossible, in place, and so too any word that has no probability."""
    is_banned = (options.words[:, :, None] == banned[:, None]).any(2)
    options.log_probs[is_banned | np.isnan(options.log_probs)] = -np.inf


def force(options: Options, beams: np.ndarray | slice, word: int, log_probs: np.ndarray | float) -> None:
    """Make a word the only option of these beams, in place."""
    options.log_probs[beams] = -np.inf
    options.words[beams, 0], options.log_probs[beams, 0] = word, log_probs
