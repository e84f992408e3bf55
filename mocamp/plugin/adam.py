"""fairseq's Adam in one pass over the weights, in place of its ten."""

from collections import defaultdict
from typing import Any

import torch
from fairseq.optim.adam import Adam, FairseqAdam
from torch import Tensor
from torch.optim.adamw import adamw


@torch.no_grad()
def take_step(optimizer: Any) -> None:
    """The update and the stored state are fairseq's. Anything but its own Adam in fp32 on a CPU takes its own step."""
    plain = type(optimizer) is FairseqAdam and type(optimizer.optimizer) is Adam
    if not plain or not all(weight.is_cpu and weight.dtype == torch.float32 for weight in optimizer.params):
        optimizer.step()
        return
    states = optimizer.optimizer.state
    for group in optimizer.param_groups:
        by_step: defaultdict[int, list[Tensor]] = defaultdict(list)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if not states[weight]:
                states[weight].update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
            states[weight]["step"] += 1
            by_step[states[weight]["step"]].append(weight)
        beta1, beta2 = group["betas"]
        for step, weights in by_step.items():
            adamw(
                params=weights,
                grads=[weight.grad for weight in weights],  # type: ignore[misc]
                exp_avgs=[states[weight]["exp_avg"] for weight in weights],
                exp_avg_sqs=[states[weight]["exp_avg_sq"] for weight in weights],
                max_exp_avg_sqs=[],
                state_steps=list(weights[0].new_full((len(weights),), step - 1)),
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=beta1,
                beta2=beta2,
                lr=group["lr"],
                weight_decay=group["weight_decay"],
                eps=group["eps"] / (1 - beta2**step) ** 0.5,  # fairseq adds it before the bias correction
            )
