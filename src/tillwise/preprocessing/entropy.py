"""Entropy weights: a column counts for more the less evenly its values are spread over the rows."""

import numpy as np
from scipy.special import entr

from tillwise.errors import InputError

_NEARLY_ALL = 0.8


def entropy_weights(scaled: np.ndarray) -> np.ndarray:
    """Weight each column of non-negative values. The weights sum to 1, and a constant column gets 0.

    p_ij = z_ij / Σ_i z_ij,  e_j = −Σ_i p_ij ln p_ij / ln N,  ω_j = (1 − e_j) / Σ(1 − e)
    """
    if not np.isfinite(scaled).all() or (scaled < 0).any():
        raise InputError("Entropy weights need finite values of 0 or more. Scale each column to 0 to 1.")
    divergence = np.zeros(scaled.shape[1])
    for j, column in enumerate(scaled.T):
        if (column != column[:1]).any():
            divergence[j] = max(0.0, 1 - entr(column / column.sum()).sum() / np.log(len(column)))
    if not divergence.any():
        raise InputError("Every column is the same in all rows, so none can be weighted.")
    return divergence / divergence.sum()


def bound_flags(weights: np.ndarray, scaled: np.ndarray, deviations: float) -> np.ndarray:
    """Hold down the weight of each flag: a column with two values, or with one value in nearly all rows.

    Entropy gives a flag that is set in a share p of the rows a weight in proportion to ln(1 / p), which has
    no bound. Here it weighs no more than the average of the other columns, and in the distance
    Σ_j ω_j (z_j − c_j)² its being set counts for at most `deviations` standard deviations of theirs.
    """
    steps = np.array([_flag_step(column) for column in scaled.T])
    flags, others = steps > 0, (steps == 0) & (weights > 0)
    if not flags.any():
        return weights
    if others.any():
        variance = (weights * scaled.var(axis=0))[others].mean()
        most = np.minimum(weights[others].mean(), deviations**2 * variance / steps[flags])
    else:
        most = np.quantile(weights[flags], 0.5, method="lower")
    bounded = weights.copy()
    bounded[flags] = np.minimum(weights[flags], most)
    return bounded / bounded.sum()


def _flag_step(column: np.ndarray) -> float:
    """Give the mean squared distance from a flag's usual value to its others, or 0 if it is no flag."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1 or (len(values) > 2 and counts.max() < _NEARLY_ALL * len(column)):
        return 0.0
    usual = values[counts.argmax()]
    return float(np.mean((column[column != usual] - usual) ** 2))
