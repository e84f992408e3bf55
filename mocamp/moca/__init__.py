"""MoCa (Zhang et al. 2022): rank a momentum copy's candidates as a metric does."""
