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
        weight = torch.nn.Parameter(start.clone())
        optimizer = FairseqAdam(settings, [weight, torch.nn.Parameter(start.clone())])
        for step, gradient in zip(steps, gradients, strict=True):
            weight.grad = gradient.clone()
            step(optimizer)
        results.append((weight, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results)
