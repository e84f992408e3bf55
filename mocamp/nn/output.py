"""The output layer, a few rows at a time."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mocamp.nn.products import add_weight_gradient, in_product_precision, linear

KEPT_PROBABILITIES = 2**25  # up to this many wait for the backward pass, and any others are computed again


def chunk_rows(vocabulary: int, device: torch.device) -> int:
    """Choose enough rows to keep the matrix product efficient, and on a CPU few enough to stay in cache."""
    return max((2**20 if device.type == "cpu" else 2**26) // vocabulary, 192)


def mixed_log_probs(logits: Sequence[Tensor]) -> Tensor:
    """Take the log of an ensemble's mean probabilities, in fp32 and without gradients. Each (M, V) -> (M, V).

    It may overwrite the logits, which spares the cache a second table of their size.
    """
    each = [torch.log_softmax(scores, -1, out=scores) for scores in (one.float().contiguous() for one in logits)]
    return each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))


def top_k(scores: Tensor, k: int, block: int = 32) -> tuple[Tensor, Tensor]:
    """Compute `scores.topk(k)`, several times as fast on long rows. (M, V) -> values and columns (M, k).

    The k best lie in the k blocks with the highest maxima, and a plain maximum is vectorised where top-k is not.
    """
    if k == 1 and scores.is_cuda:
        return scores.max(1, keepdim=True)
    rows, columns = scores.shape
    whole = columns // block * block
    if whole < 8 * k * block:
        return scores.topk(k)
    blocks = scores[:, :whole].unflatten(1, (-1, block)).amax(2).topk(k).indices
    inside = (blocks[:, :, None] * block + torch.arange(block, device=scores.device)).flatten(1)
    shortlist = torch.cat([inside, torch.arange(whole, columns, device=scores.device).expand(rows, -1)], 1)
    values, picks = scores.gather(1, shortlist).topk(k)
    return values, shortlist.gather(1, picks)


def word_log_probs(
    states: Tensor, weight: Tensor, rows: Tensor, words: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Compute log p(words[i] | states[rows[i]]), and that row's mean log-probability, which label smoothing needs.

    (M, D), (V, D), (P,), (P,) -> (P,), (P,), in fp32. The `bias` (V,) is fixed, and gets no gradient.
    """
    states, weight = in_product_precision(states, weight)
    picked, mean = _WordLogProbs.apply(states, weight, rows, words, None if bias is None else bias.to(weight.dtype))
    return picked, mean[rows]


def smoothed_loss(picked: Tensor, mean: Tensor, smoothing: float) -> Tensor:
    """Compute the cross-entropy of a target that spreads `smoothing` over the vocabulary. (P,), (P,) -> (P,)."""
    return -((1 - smoothing) * picked + smoothing * mean)


class _WordLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, rows: Tensor, words: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        size = chunk_rows(len(weight), states.device)
        picked, means, kept = states.new_zeros(len(rows), dtype=torch.float32), [], []
        for index, chunk in enumerate(states.split(size)):
            if len(chunk):
                log_probs = mixed_log_probs([linear(chunk, weight, bias)])
                local = (rows - index * size).clamp(0, len(chunk) - 1)
                picked = torch.where(rows // size == index, log_probs[local, words], picked)
                means.append(log_probs.mean(1))
                kept.append(log_probs if (index + 1) * size * len(weight) <= KEPT_PROBABILITIES else None)
        ctx.save_for_backward(states, weight, rows, words, bias, *kept)
        return picked, torch.cat(means) if means else picked.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        picked, mean = grads
        states, weight, rows, words, bias, *kept = ctx.saved_tensors
        size = chunk_rows(len(weight), states.device)
        total = mean.index_add(0, rows, picked)
        to_states, to_weight = torch.empty_like(states), torch.zeros_like(weight)
        for start, log_probs in zip(range(0, len(states), size), kept, strict=True):
            part = slice(start, start + size)
            chunk = states[part]
            # d log p(w) / d logits = onehot(w) - p, and the mean over w has 1 / V in place of the one-hot.
            to_logits = mixed_log_probs([linear(chunk, weight, bias)]).exp_() if log_probs is None else log_probs.exp()
            to_logits.mul_(-total[part, None]).add_(mean[part, None] / len(weight))
            local = (rows - start).clamp(0, len(chunk) - 1)
            to_logits.index_put_((local, words), picked * (rows // size == start // size), accumulate=True)
            to_logits = to_logits.to(weight.dtype)
            to_states[part] = linear(to_logits, weight.T)
            add_weight_gradient(to_weight, to_logits, chunk)
        return to_states, to_weight, None, None, None
