"""`--bf16-products`. fairseq's own `--bf16` means a TPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mocamp.errors import InputError
from mocamp.nn import products


def check_has_bf16(weight: torch.Tensor) -> None:
    """Refuse weights in half precision, and a device that would emulate bf16."""
    if weight.dtype != torch.float32:
        raise InputError("--bf16-products keeps the weights in fp32; leave out --fp16")
    if not products.has_bf16(weight.device):
        device = "GPU" if weight.is_cuda else "processor"
        raise InputError(f"this {device} cannot multiply in bf16; leave out --bf16-products")


@contextmanager
def bf16_step(criterion: Any, device: torch.device) -> Iterator[Callable[..., Any]]:
    """Multiply in bf16 during fairseq's training step, and yield the criterion that the step should call."""
    # fairseq switches a GPU's autocast off around the criterion, and a CPU may recompute a layer in the backward pass.
    with products.bf16_products(device):
        yield products.bf16_products(device)(criterion)
