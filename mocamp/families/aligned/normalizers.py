"""Each slot's softmax denominator, which is all that the loss needs of the whole vocabulary."""

from typing import Any

import torch
from torch import Tensor

from mocamp.nn.output import KEPT_PROBABILITIES, chunk_rows
from mocamp.nn.products import add_weight_gradient, in_product_precision, linear


def log_normalizers(states: Tensor, weight: Tensor) -> Tensor:
    """Compute `(states @ weight.T).logsumexp(1)` a few rows at a time. (M, D), (V, D) -> (M,), in fp32."""
    return _LogNormalizers.apply(*in_product_precision(states, weight))


def _softmax(states: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the probabilities (M, V), and the logarithm of each row's denominator (M,)."""
    logits = linear(states, weight).float()
    top_logits = logits.amax(1)
    probs = torch.softmax(logits, 1, out=logits)
    return probs.to(weight.dtype), top_logits - probs.amax(1).log()


class _LogNormalizers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor) -> Tensor:
        size, normalizers, kept = chunk_rows(len(weight), states.device), [], []
        for number, chunk in enumerate(states.split(size), 1):
            probs, own_normalizers = _softmax(chunk, weight)
            normalizers.append(own_normalizers)
            kept.append(probs if number * size * len(weight) <= KEPT_PROBABILITIES else None)
        ctx.save_for_backward(states, weight, *kept)
        return torch.cat(normalizers)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        states, weight, *kept = ctx.saved_tensors
        size, to_states, to_weight = chunk_rows(len(weight), states.device), [], torch.zeros_like(weight)
        for chunk, grad, probs in zip(states.split(size), grads[0][:, None].split(size), kept, strict=True):
            # A normalizer's gradient with respect to the logits is the probabilities.
            probs = _softmax(chunk, weight)[0] if probs is None else probs
            to_states.append((linear(probs, weight.T) * grad).to(states.dtype))
            add_weight_gradient(to_weight, probs, (chunk * grad).to(weight.dtype))
        return torch.cat(to_states), to_weight
