"""Is one system really better than another? The paired bootstrap test of `sacrebleu --paired-bs`, for any metric."""

from collections.abc import Sequence

import numpy as np

from mocamp.metrics.base import Metric

RESAMPLES, SEED = 1000, 12345  # sacreBLEU's defaults, so that both draw the same sentences


def paired_bootstrap(
    metric: Metric, system: Sequence[Sequence[float]], baseline: Sequence[Sequence[float]]
) -> dict[str, float]:
    """Give a p-value for the gap in each score, from the two systems' statistics for each sentence.

    Test sets are drawn from the real one with replacement. Their gaps, less the mean gap, show what chance alone can
    do, and the p-value is the share of them that reach the real gap.
    """
    statistics = np.array([system, baseline], dtype=np.float64)  # (2, sentences, columns)
    sentences = len(system)
    names = list(metric.summary(system[0]))

    def gaps(times_drawn: np.ndarray) -> list[float]:
        """Measure each score's gap on a test set that holds each sentence so many times."""
        ours, theirs = (metric.summary(totals) for totals in (times_drawn @ statistics).tolist())
        return [abs(ours[name] - theirs[name]) for name in names]

    random = np.random.default_rng(SEED)
    draws = (random.choice(sentences, size=sentences) for _ in range(RESAMPLES))
    resampled_gaps = np.array([gaps(np.bincount(drawn, minlength=sentences)) for drawn in draws])
    chance_gaps = resampled_gaps - resampled_gaps.mean(axis=0)
    # sacreBLEU leaves out ties, and so finds p = 0.001 between a system and itself. Counting them gives p = 1.
    reaching = (chance_gaps >= gaps(np.ones(sentences))).sum(axis=0)
    p_values = (reaching + 1) / (RESAMPLES + 1)
    return dict(zip(names, p_values.tolist(), strict=True))
