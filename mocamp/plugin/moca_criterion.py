"""`--criterion moca`."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from mocamp.decoding import check_range
from mocamp.moca.candidates import no_candidates
from mocamp.moca.loss import Objective, moca_cmlm_losses, moca_losses
from mocamp.plugin.cmlm_criterion import MaskingConfig, check_masking, mask_noise
from mocamp.plugin.compat import one_line_errors, option
from mocamp.plugin.criterion import Logs, SummingCriterion, log_mean, report

PositionWeights = ChoiceEnum(["constant", "late"])


@dataclass
class MocaCriterionConfig(MaskingConfig):
    moca_margin: float = option(0.05, "λ: the score gap wanted for each step in rank")
    moca_length_exponent: float = option(1.0, "α: a score is the log-probability over length to this power")
    moca_likelihood_weight: Optional[float] = option(None, "β: the reference's weight (default: K(K-1)/28)")
    moca_position_weights: PositionWeights = option("constant", "γ: late puts most weight on the last tokens")  # type: ignore[valid-type]


@register_criterion("moca", dataclass=MocaCriterionConfig)
class MocaCriterion(SummingCriterion):
    @one_line_errors()
    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        check_masking(cfg)
        check_range("--moca-margin", cfg.moca_margin, 0.0, 100.0)
        check_range("--moca-length-exponent", cfg.moca_length_exponent, 0.0, 10.0)
        # The ranking loss is a sum over pairs, so the weight that balances it grows with their number.
        count, weight = task.cfg.moca_candidates, cfg.moca_likelihood_weight
        weight = count * (count - 1) / 28 if weight is None else weight
        check_range("--moca-likelihood-weight", weight, 0.0, 1e6)
        self.objective = Objective(
            margin=cfg.moca_margin,
            length_exponent=cfg.moca_length_exponent,
            likelihood_weight=weight,
            late_weights=str(cfg.moca_position_weights) == "late",
            smoothing=cfg.label_smoothing,
        )

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict[str, Any]]:
        source, target = sample["net_input"]["src_tokens"], sample["target"]
        # Validation decodes the real metric, and K more candidates would only multiply its cost.
        ranked = self.task.candidates(source, target) if model.training else no_candidates(target)
        if self.task.masked:
            noise = mask_noise(sample, model.training, self.cfg)
            losses = model(moca_cmlm_losses, source, target, ranked, self.objective, noise)
        else:
            losses = model(moca_losses, source, target, ranked, self.objective)
        if not model.training:
            return report(sample, losses.likelihood, sample["nsentences"])
        distinct = ranked.present.sum(1)
        return report(
            sample,
            losses.total,
            sample["nsentences"],
            rank_loss=losses.ranking,
            likelihood_loss=losses.likelihood,
            best_candidate=ranked.quality[:, 0].sum(),
            mean_candidate=(ranked.quality.sum(1) / distinct.clamp(min=1)).sum(),
            distinct=distinct.sum(),
            pairs=losses.pairs,
            pair_accuracy=losses.right_pairs,
        )

    @classmethod
    def reduce_metrics(cls, logs: Logs) -> None:
        log_mean(logs, "loss", "nsentences")
        if any("pairs" in log for log in logs):
            for key in ("rank_loss", "likelihood_loss", "best_candidate", "mean_candidate", "distinct"):
                log_mean(logs, key, "nsentences")
            log_mean(logs, "pair_accuracy", "pairs", 100)
