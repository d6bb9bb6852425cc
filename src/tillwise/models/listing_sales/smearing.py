"""Turns a prediction of log sales into a mean of sales, by how such predictions have added up before.

This is smearing (Duan's retransformation) as a ratio of totals, for each size of prediction: a listing that
is predicted to sell two has more room to surprise than one predicted to sell 2,000.
"""

import numpy as np

from tillwise.models.listing_sales._kernels import two_largest

_KNOTS = np.arange(16)  # in log1p(sales); the factor is interpolated between them
_PRIOR_ROWS = 20  # a knot with fewer rows leans on the ratio of all of them
_LEAD = 3  # the best seller counts for at most this many times the next, or its own prediction
_TINY = 1e-3  # outweighs the rounding that a difference of running sums leaves at an empty knot


def smearing_factors(logs: np.ndarray, outcomes: np.ndarray, known: np.ndarray, kept: int) -> np.ndarray:
    """Give the factor, at least 1, that takes each exp(`logs`) to the mean of 1 + sales.

    `outcomes` has rows of predicted and actual log1p(sales). Each of `logs` goes by the last `kept` of its
    first `known` outcomes. One value of `known` serves for all.
    """
    predicted, actual = outcomes.T
    weights, starts = _weights(predicted), np.maximum(known - kept, 0)

    def total(values: np.ndarray) -> np.ndarray:
        running = np.zeros((len(weights) + 1, len(_KNOTS)))
        np.cumsum(weights * values[:, None], axis=0, out=running[1:])
        return running[known] - running[starts] + _TINY

    rows, sold = total(np.ones(len(actual))), total(np.exp(actual))
    # One freak would otherwise be shared out among all listings, and multiply each one's mean.
    best, second = two_largest(actual.copy(), starts, known)
    best, second = best[paired := second >= 0], second[paired]
    excess = np.exp(actual[best]) - _LEAD * np.exp(np.maximum(actual[second], predicted[best]))
    sold[paired] -= weights[best] * np.maximum(excess, 0)[:, None]
    foreseen = total(np.exp(predicted.clip(0, _KNOTS[-1])))
    all_sold = sold.sum(axis=1, keepdims=True)
    overall = all_sold / foreseen.sum(axis=1, keepdims=True)
    factors = (rows * sold / foreseen + _PRIOR_ROWS * overall) / (rows + _PRIOR_ROWS)
    factors *= all_sold / (factors * foreseen).sum(axis=1, keepdims=True)  # so that the outcomes add up
    return np.maximum((factors * _weights(logs)).sum(axis=1), 1)


def _weights(logs: np.ndarray) -> np.ndarray:
    return np.maximum(1 - abs(logs.clip(0, _KNOTS[-1])[:, None] - _KNOTS), 0)
