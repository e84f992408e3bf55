"""Each slot's softmax denominator, which is all that the loss needs of the whole vocabulary."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.nn.output import KEPT_PROBABILITIES, chunk_rows, top_k
from mocamp.nn.products import add_weight_gradient, in_product_precision, linear


def log_normalizers(states: Tensor, weight: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """Compute `(states @ weight.T).logsumexp(1)` a few rows at a time. (M, D), (V, D) -> (M,), all in fp32.

    The large product is in `precision`, but each row's top logit is computed apart, in fp32. Where the model is sure
    and right, that logit's gradient all but cancels the target's, and its rounding would swamp what is left.
    """
    excess, top_words = _ExcessOverTop.apply(*in_product_precision(states.to(precision), weight.to(precision)))
    return (states * F.embedding(top_words, weight)).sum(1) + excess


def _softmax(states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compute each row's excess (M,), its top word (M,), and the excess's gradient for the logits (M, V)."""
    logits = linear(states, weight).float()
    _, top_words = top_k(logits, 1)
    probs = torch.softmax(logits, 1, out=logits)
    top_probs = probs.gather(1, top_words)
    to_logits = probs.scatter_(1, top_words, top_probs - 1)
    return -top_probs[:, 0].log(), top_words[:, 0], to_logits.to(weight.dtype)


class _ExcessOverTop(torch.autograd.Function):
    """By how much each row's log-normalizer exceeds its top logit."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        size, excesses, top_words, kept = chunk_rows(len(weight), states.device), [], [], []
        for number, chunk in enumerate(states.split(size), 1):
            excess, words, to_logits = _softmax(chunk, weight)
            excesses.append(excess)
            top_words.append(words)
            kept.append(to_logits if number * size * len(weight) <= KEPT_PROBABILITIES else None)
        ctx.save_for_backward(states, weight, *kept)
        return torch.cat(excesses), torch.cat(top_words)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        states, weight, *kept = ctx.saved_tensors
        size, to_states, to_weight = chunk_rows(len(weight), states.device), [], torch.zeros_like(weight)
        for chunk, grad, to_logits in zip(states.split(size), grads[0][:, None].split(size), kept, strict=True):
            to_logits = _softmax(chunk, weight)[2] if to_logits is None else to_logits
            to_states.append((linear(to_logits, weight.T) * grad).to(states.dtype))
            add_weight_gradient(to_weight, to_logits, (chunk * grad).to(weight.dtype))
        return torch.cat(to_states), to_weight
