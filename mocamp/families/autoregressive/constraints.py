"""The words that beam search may not choose next."""

import torch
from torch import Tensor

from mocamp.decoding import Decoding
from mocamp.symbols import BOS, EOS, PAD


def constrain(log_probs: Tensor, tokens: Tensor, limits: Tensor, decoding: Decoding) -> None:
    """Ban words in place. (M, V), each row's tokens so far (M, step), each row's length limit (M,)."""
    step = tokens.size(1)
    log_probs.nan_to_num_(nan=-torch.inf, neginf=-torch.inf)
    end = log_probs[:, EOS].clone()
    log_probs[:, PAD] = -torch.inf
    if step == 0 and decoding.force_bos:
        log_probs[:, BOS + 1 :] = -torch.inf
    if step < decoding.min_len:
        log_probs[:, EOS] = -torch.inf
    if 0 < decoding.no_repeat_ngram <= step:
        log_probs.scatter_(1, repeating_words(tokens, decoding.no_repeat_ngram), -torch.inf)
    full = (limits <= step).nonzero()[:, 0]
    log_probs[full] = -torch.inf
    log_probs[full, EOS] = end[full]


def repeating_words(tokens: Tensor, size: int) -> Tensor:
    """List the words that would repeat an n-gram, with padding elsewhere. (M, step) -> (M, step - n + 1)."""
    ngrams = tokens.unfold(1, size, 1)
    repeats = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(2)
    return ngrams[:, :, -1].masked_fill(~repeats, PAD)
