"""What our criterions share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics

from mocamp.decoding import check_range
from mocamp.plugin.compat import one_line_errors, option

Logs = Sequence[Mapping[str, Any]]
BITS = 1 / math.log(2)  # fairseq logs likelihoods in bits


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

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def report(sample: Mapping[str, Any], loss: Any, size: int, **sums: Any) -> tuple[Any, int, dict[str, Any]]:
    """A criterion's return value."""
    counts = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"], "sample_size": size}
    logged = {key: value.detach().clone() for key, value in {"loss": loss, **sums}.items()}
    return loss, size, {**logged, **counts}


def counted(sample: Mapping[str, Any], loss: Any, size: int, log: dict[str, Any]) -> tuple[Any, int, dict[str, Any]]:
    """A step's return value. A batch that only keeps an idle rank in step counts for nothing."""
    return (loss, 0, {key: 0 * value for key, value in log.items()}) if sample.get("filler") else (loss, size, log)


def total(logs: Logs, key: str) -> float:
    return float(sum(log.get(key, 0) for log in logs))


def log_mean(logs: Logs, key: str, per: str, scale: float = 1.0) -> None:
    weight = total(logs, per)
    metrics.log_scalar(key, scale * total(logs, key) / max(weight, 1), weight, round=3)
