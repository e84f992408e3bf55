from types import SimpleNamespace

import torch
from fairseq.optim.adam import FairseqAdam

from mocamp.plugin.adam import take_step


def test_the_fused_step_is_fairseqs_and_each_resumes_the_other():
    torch.manual_seed(0)
    start, gradients = torch.randn(50), torch.randn(6, 50) * torch.logspace(-4, 0, 50)
    settings = SimpleNamespace(
        lr=[0.1], adam_betas="(0.9, 0.98)", adam_eps=1e-3, weight_decay=0.1, fp16_adam_stats=False
    )
    results = []
    for steps in ([FairseqAdam.step] * 6, [take_step, take_step, FairseqAdam.step] * 2):
        first, second, late, _ = weights = [torch.nn.Parameter(start.clone()) for _ in range(4)]
        optimizer = FairseqAdam(settings, weights)
        for index, (step, gradient) in enumerate(zip(steps, gradients, strict=True)):
            first.grad, second.grad, late.grad = gradient.clone(), -gradient, gradient.clone() if index else None
            step(optimizer)
        results.append((weights, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results)
