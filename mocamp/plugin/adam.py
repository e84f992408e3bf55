"""fairseq's Adam in one pass over the weights, in place of its ten."""

from typing import Any

import torch
from fairseq.optim.adam import FairseqAdam
from torch import Tensor
from torch.optim.adamw import adamw


@torch.no_grad()
def adam_update(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    """The update and the stored state are fairseq's."""
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
    done, state["step"] = weight.new_full((), state["step"]), state["step"] + 1
    beta1, beta2 = group["betas"]
    adamw(
        params=[weight],
        grads=[gradient],
        exp_avgs=[state["exp_avg"]],
        exp_avg_sqs=[state["exp_avg_sq"]],
        max_exp_avg_sqs=[],
        state_steps=[done],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=beta1,
        beta2=beta2,
        lr=group["lr"],
        weight_decay=group["weight_decay"],
        eps=group["eps"] / (1 - beta2 ** state["step"]) ** 0.5,  # fairseq adds it before the bias correction
    )


def take_step(optimizer: Any) -> None:
    """Anything but Adam in fp32 on a CPU takes its own step."""
    if type(optimizer) is not FairseqAdam or not all(w.is_cpu and w.dtype == torch.float32 for w in optimizer.params):
        optimizer.step()
        return
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None:
                adam_update(weight, weight.grad, optimizer.optimizer.state[weight], group)
