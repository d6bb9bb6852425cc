"""Turns a prediction of log sales into a mean of sales, by how such predictions have added up before.

This is smearing (Duan's retransformation) as a ratio of totals, for each size of prediction: a listing that
is predicted to sell two has more room to surprise than one predicted to sell 2,000. Categories differ in
that room too, so each level then corrects the ratio by its own totals.
"""

from typing import NamedTuple

import numpy as np

from tillwise.models.listing_sales._kernels import two_largest

_KNOTS = np.arange(16)  # in log1p(sales); the factor is interpolated between them
_PRIOR_ROWS = 20  # a knot with fewer rows leans on the ratio of all of them
_LEVEL_PRIOR_ROWS = 30  # a level with this many rows gets half of its own correction
_LEAD = 3  # the best seller counts for at most this many times the next, or its own prediction
_TINY = 1e-3  # outweighs the rounding that a difference of running sums leaves at an empty knot


class _Totals(NamedTuple):
    """Sums of outcomes, with a row for each stretch of them and a column for each knot."""

    rows: np.ndarray
    sold: np.ndarray
    foreseen: np.ndarray


def smearing_factors(
    logs: np.ndarray, codes: np.ndarray, outcomes: np.ndarray, known: np.ndarray, kept: int
) -> np.ndarray:
    """Give the factor, at least 1, that takes each exp(`logs`) to the mean of 1 + sales.

    `outcomes` has rows of predicted log1p(sales), the actual, and the same columns of category `codes`.
    Each of `logs` goes by the last `kept` of its first `known` outcomes. One value of `known` serves for all.
    """
    starts = np.maximum(known - kept, 0)
    rows, sold, foreseen = _totals(outcomes, starts, known)
    all_sold = sold.sum(axis=1, keepdims=True)
    overall = all_sold / foreseen.sum(axis=1, keepdims=True)
    factors = (rows * sold / foreseen + _PRIOR_ROWS * overall) / (rows + _PRIOR_ROWS)
    factors *= all_sold / (factors * foreseen).sum(axis=1, keepdims=True)  # so that the outcomes add up

    # The columns' corrections are averaged. Multiplied, they would count a category again in its subcategory.
    correction = np.zeros(len(logs))
    for wanted, levels in zip(codes.T, outcomes[:, 2:].T, strict=True):
        rows, sold, foreseen = _level_totals(outcomes[:, :2], levels, wanted, starts, known)
        count, ratio = rows.sum(axis=1), sold.sum(axis=1) / (factors * foreseen).sum(axis=1)
        correction += (
            np.log((count * ratio + _LEVEL_PRIOR_ROWS) / (count + _LEVEL_PRIOR_ROWS)) / codes.shape[1]
        )
    return np.maximum((factors * _weights(logs)).sum(axis=1) * np.exp(correction), 1)


def _totals(outcomes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> _Totals:
    """Add up each stretch of outcomes. The stretches must move forward."""
    predicted, actual = outcomes[:, 0], outcomes[:, 1]
    weights = _weights(predicted)

    def total(values: np.ndarray) -> np.ndarray:
        running = np.zeros((len(weights) + 1, len(_KNOTS)))
        np.cumsum(weights * values[:, None], axis=0, out=running[1:])
        return running[stops] - running[starts] + _TINY

    sold = total(np.exp(actual))
    # One freak would otherwise be shared out among all listings, and multiply each one's mean.
    best, second = two_largest(actual.copy(), starts, stops)
    best, second = best[paired := second >= 0], second[paired]
    excess = np.exp(actual[best]) - _LEAD * np.exp(np.maximum(actual[second], predicted[best]))
    sold[paired] -= weights[best] * np.maximum(excess, 0)[:, None]
    return _Totals(total(np.ones(len(actual))), sold, total(np.exp(predicted.clip(0, _KNOTS[-1]))))


def _level_totals(
    outcomes: np.ndarray, levels: np.ndarray, wanted: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> _Totals:
    """Add up, for each of the `wanted` levels, the outcomes in its stretch that have that level."""
    distinct, wanted = np.unique(wanted, return_inverse=True)
    places, span = np.flatnonzero(np.isin(levels, distinct)), len(outcomes) + 1
    # In order of level and then of place, what is wanted is again a stretch.
    keys = np.sort(distinct.searchsorted(levels[places]) * span + places)
    order = np.argsort(wanted, kind="stable")
    first, stop = (keys.searchsorted(wanted * span + edge)[order] for edge in (starts, stops))
    return _Totals(*(each[order.argsort()] for each in _totals(outcomes[keys % span], first, stop)))


def _weights(logs: np.ndarray) -> np.ndarray:
    return np.maximum(1 - abs(logs.clip(0, _KNOTS[-1])[:, None] - _KNOTS), 0)
