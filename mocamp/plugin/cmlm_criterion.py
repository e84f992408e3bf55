"""`--criterion cmlm`."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion

from mocamp.decoding import check_range
from mocamp.families.cmlm.loss import cmlm_losses
from mocamp.families.cmlm.masking import favour_more_masks, fixed_noise
from mocamp.plugin.compat import one_line_errors, option
from mocamp.plugin.criterion import BITS, Logs, SmoothingConfig, SummingCriterion, log_mean, report


@dataclass
class MaskingConfig(SmoothingConfig):
    cmlm_mask_bias: float = option(1.0, "in training, mask the largest of this many uniform shares of a target")


@dataclass
class CmlmCriterionConfig(MaskingConfig):
    cmlm_length_weight: float = option(1.0, "the weight of a sentence's length loss, in masked words")


def check_masking(cfg: MaskingConfig) -> None:
    check_range("--cmlm-mask-bias", cfg.cmlm_mask_bias, 1.0, 100.0)


def mask_noise(sample: dict[str, Any], training: bool, cfg: MaskingConfig) -> torch.Tensor:
    """fairseq seeds each update. A sentence's mask then depends on neither its rank nor its place in a batch."""
    noise = fixed_noise(sample["id"], 1 + sample["target"].size(1), torch.initial_seed() if training else 0)
    return favour_more_masks(noise, cfg.cmlm_mask_bias) if training else noise


@register_criterion("cmlm", dataclass=CmlmCriterionConfig)
class CmlmCriterion(SummingCriterion):
    @one_line_errors()
    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        check_range("--cmlm-length-weight", cfg.cmlm_length_weight, 0.0, 1e4)
        check_masking(cfg)

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict[str, Any]]:
        source, noise = sample["net_input"]["src_tokens"], mask_noise(sample, model.training, self.cfg)
        losses = model(cmlm_losses, source, sample["target"], noise, self.cfg.label_smoothing)
        return report(
            sample,
            (losses.words + self.cfg.cmlm_length_weight * losses.length).sum(),
            losses.masked,
            nll_loss=losses.nll,
            length_loss=losses.length.sum(),
            length_accuracy=losses.right_lengths,
        )

    @classmethod
    def reduce_metrics(cls, logs: Logs) -> None:
        log_mean(logs, "loss", "sample_size", BITS)
        log_mean(logs, "nll_loss", "sample_size", BITS)
        log_mean(logs, "length_loss", "nsentences", BITS)
        log_mean(logs, "length_accuracy", "nsentences", 100)
