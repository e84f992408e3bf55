"""Is one system really better than another?"""

from collections.abc import Sequence

import numpy as np

from mocamp.metrics.base import Metric

RESAMPLES = 1000


def paired_bootstrap(
    metric: Metric, system: Sequence[Sequence[float]], baseline: Sequence[Sequence[float]]
) -> dict[str, float]:
    """Two-sided p-values for each score's difference, from the two systems' statistics, sentence by sentence.

    The p-value is the share of resampled differences, centred on their mean, as far from zero as the real one.
    """
    rows = np.array([system, baseline], dtype=np.float64)
    count, random = rows.shape[1], np.random.default_rng(12345)

    def differences(weights: np.ndarray) -> list[float]:
        ours, theirs = (metric.summary(totals) for totals in (weights @ rows).tolist())
        return [ours[key] - theirs[key] for key in ours]

    real = np.abs(differences(np.ones(count)))
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    resampled = np.array([differences(weights) for weights in draws])
    extreme = (np.abs(resampled - resampled.mean(0)) >= real).sum(0)
    return dict(zip(metric.summary(system[0]), ((extreme + 1) / (RESAMPLES + 1)).tolist(), strict=True))
