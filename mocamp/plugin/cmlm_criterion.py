"""`--criterion cmlm`."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion

from mocamp.cmlm.loss import cmlm_losses
from mocamp.cmlm.masking import fixed_noise
from mocamp.plugin.compat import option
from mocamp.plugin.criterion import BITS, Logs, SmoothingConfig, SummingCriterion, log_mean, report


@dataclass
class CmlmCriterionConfig(SmoothingConfig):
    cmlm_length_weight: float = option(1.0, "the weight of a sentence's length loss, in masked words")


@register_criterion("cmlm", dataclass=CmlmCriterionConfig)
class CmlmCriterion(SummingCriterion):
    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict[str, Any]]:
        target = sample["target"]
        columns = 1 + target.size(1)
        if model.training:
            noise = torch.rand(len(target), columns, device=target.device)
        else:
            noise = fixed_noise(sample["id"], columns)
        losses = model(cmlm_losses, sample["net_input"]["src_tokens"], target, noise, self.cfg.label_smoothing)
        return report(
            sample,
            losses.words + self.cfg.cmlm_length_weight * losses.length,
            losses.masked,
            nll_loss=losses.nll,
            length_loss=losses.length,
            length_accuracy=losses.right_lengths,
        )

    @classmethod
    def reduce_metrics(cls, logs: Logs) -> None:
        log_mean(logs, "loss", "sample_size", BITS)
        log_mean(logs, "nll_loss", "sample_size", BITS)
        log_mean(logs, "length_loss", "nsentences", BITS)
        log_mean(logs, "length_accuracy", "nsentences", 100)
