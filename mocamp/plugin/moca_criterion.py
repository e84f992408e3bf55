"""`--criterion moca`."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.dataclass import ChoiceEnum

from mocamp.families.base import Mean
from mocamp.moca.candidates import no_candidates
from mocamp.moca.loss import Objective, moca_losses
from mocamp.plugin.criterion import SmoothingConfig, SummingCriterion, as_log
from mocamp.plugin.errors import one_line_errors
from mocamp.plugin.flags import option
from mocamp.settings import check_range

PositionWeights = ChoiceEnum(["constant", "late"])


@dataclass
class MocaCriterionConfig(SmoothingConfig):
    moca_margin: float = option(0.05, "λ: the score gap wanted for each step in rank")
    moca_length_exponent: float = option(1.0, "α: a score is the log-probability over length to this power")
    moca_likelihood_weight: float | None = option(None, "β: the reference's weight (default: K(K-1)/7)")
    moca_position_weights: PositionWeights = option("constant", "γ: late puts most weight on the last tokens")  # type: ignore[valid-type]


@register_criterion("moca", dataclass=MocaCriterionConfig)
class MocaCriterion(SummingCriterion):
    @one_line_errors()
    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(cfg, task)
        check_range("--moca-margin", cfg.moca_margin, 0.0, 100.0)
        check_range("--moca-length-exponent", cfg.moca_length_exponent, 0.0, 10.0)
        # The ranking loss is a sum over pairs, so the weight that balances it grows with their number.
        count, weight = task.cfg.moca_candidates, cfg.moca_likelihood_weight
        weight = count * (count - 1) / 7 if weight is None else weight
        check_range("--moca-likelihood-weight", weight, 0.0, 1e6)
        self.objective = Objective(
            margin=cfg.moca_margin,
            length_exponent=cfg.moca_length_exponent,
            likelihood_weight=weight,
            late_weights=str(cfg.moca_position_weights) == "late",
        )

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> tuple[Any, int, dict[str, Any]]:
        batch, sentences = self.as_batch(sample, training=model.training), sample["nsentences"]
        # Validation decodes the real metric, and K more candidates would only multiply its cost.
        ranked = self.task.candidates(batch.source, batch.target) if model.training else no_candidates(batch.target)
        losses = model(moca_losses, batch, ranked, self.objective)
        if not model.training:
            return losses.likelihood, sentences, as_log(sample, sentences, {"loss": Mean(losses.likelihood, sentences)})
        distinct = ranked.present.sum(1)
        means = {
            "loss": Mean(losses.total, sentences),
            "rank_loss": Mean(losses.ranking, sentences),
            "likelihood_loss": Mean(losses.likelihood, sentences),
            "best_candidate": Mean(ranked.quality[:, 0].sum(), sentences),
            "mean_candidate": Mean((ranked.quality.sum(1) / distinct.clamp(min=1)).sum(), sentences),
            "distinct": Mean(distinct.sum(), sentences),
            "pair_accuracy": Mean(100 * losses.right_pairs, losses.pairs),
        }
        return losses.total, sentences, as_log(sample, sentences, means)
