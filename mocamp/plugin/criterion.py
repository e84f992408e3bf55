"""`--criterion cmlm` and `--criterion seq2seq`, which are a family's likelihood, and what all our criterions share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics

from mocamp.families.base import BITS, Batch, Mean
from mocamp.families.noise import fixed_noise
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.flags import option
from mocamp.settings import check_range

Logs = Sequence[Mapping[str, Any]]
WEIGHT = "/weight"  # ends the key of the second part of a mean


@dataclass
class SmoothingConfig(FairseqDataclass):
    label_smoothing: float = option(0.1, "the share of each target's probability that is spread over the vocabulary")


class SummingCriterion(FairseqCriterion):
    """Returns and logs sums, so that any split into batches and workers gives the same update."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        with one_line_errors():
            check_range("--label-smoothing", cfg.label_smoothing, 0.0, 1.0)
        self.cfg = cfg

    def as_batch(self, sample: Mapping[str, Any], *, training: bool) -> Batch:
        """Give a family its view of a sample."""
        # fairseq seeds each update. A sentence's noise then depends on neither its rank nor its place in a batch.
        noise = partial(fixed_noise, sample["id"], seed=torch.initial_seed() if training else 0)
        source, target = sample["net_input"]["src_tokens"], sample["target"]
        return Batch(source=source, target=target, smoothing=self.cfg.label_smoothing, noise=noise)

    @classmethod
    def reduce_metrics(cls, logs: Logs) -> None:
        names = [key.removesuffix(WEIGHT) for key in (logs[0] if logs else ()) if key.endswith(WEIGHT)]
        for name in names:
            weight = total(logs, name + WEIGHT)
            metrics.log_scalar(name, total(logs, name) / max(weight, 1), weight, round=3)
        if "nll_loss" in names:
            metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


class LikelihoodCriterion(SummingCriterion):
    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict[str, Any]]:
        loss, size, logged = model(self.task.family.likelihood, self.as_batch(sample, training=model.training))
        return loss, size, as_log(sample, size, {"loss": Mean(BITS * loss, size), **logged})


# A checkpoint records its criterion's class name, and fairseq resumes it only with a class of that name.
@register_criterion("cmlm", dataclass=SmoothingConfig)
class CmlmCriterion(LikelihoodCriterion):
    pass


@register_criterion("seq2seq", dataclass=SmoothingConfig)
class Seq2seqCriterion(LikelihoodCriterion):
    pass


def as_log(sample: Mapping[str, Any], size: int, means: Mapping[str, Mean]) -> dict[str, Any]:
    """Flatten a batch's figures into the plain sums that fairseq adds up across batches and workers."""
    log = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"], "sample_size": size}
    for name, mean in means.items():
        for key, value in ((name, mean.total), (name + WEIGHT, mean.weight)):
            log[key] = value.detach().clone() if isinstance(value, torch.Tensor) else value
    return log


def without_filler(
    sample: Mapping[str, Any], loss: Any, size: int, log: dict[str, Any]
) -> tuple[Any, int, dict[str, Any]]:
    """Make a step's return value count for nothing if its batch only keeps an idle rank in step."""
    if sample.get("filler"):
        return loss, 0, {key: 0 * value for key, value in log.items()}
    return loss, size, log


def total(logs: Logs, key: str) -> float:
    return float(sum(log.get(key, 0) for log in logs))
