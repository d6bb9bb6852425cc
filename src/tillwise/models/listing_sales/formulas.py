"""Searches pairs of columns for the arithmetic that gives sales: a product, quotient, sum or difference.

No exponent or weight is fitted, since a fitted formula would match honest causes of sales too.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

LEAST_ROWS = 20
_PARTNERS = 2  # looked at closely, for each column and operator
_NEAR = 0.5  # a formula that leaves less than this unexplained may lack only a discount
_GAIN = 0.8  # a pair must leave less than this share of what its better column leaves alone

Operator = Literal["*", "/", "+", "-"]


class Formula(NamedTuple):
    """sales ≈ first `operator` second. A product or quotient may be in any unit, and net of a discount."""

    operator: Operator
    columns: tuple[str, str]
    unexplained: float  # the share of the variance of log sales


def closest_formulas(numbers: pd.DataFrame, sales: np.ndarray) -> list[Formula]:
    """List the formulas that come nearer to sales than either of their columns does, the nearest first."""
    numbers, sales = numbers[sales > 0], sales[sales > 0]
    if len(sales) < LEAST_ROWS or numbers.shape[1] < 2:
        return []
    values, target = numbers.to_numpy(), np.log(sales)
    logs, discounts = _log(values), _discounts(values)
    found = []
    for operator, pair in _candidates(values, logs, sales):
        first, second = (logs if operator in "*/" else values)[:, pair].T
        total = first + second if operator in "*+" else first - second
        guess = total if operator in "*/" else _log(total)
        missed = _missed(guess, target)
        if operator == "/" and missed < _NEAR:
            others = (net for column, net in discounts if column not in pair)
            missed = min([missed, *(_missed(guess - net, target) for net in others)])
        # On the same rows and by the same measure, or a column that merely drops rows would seem to help.
        shared = np.isfinite(guess)
        if missed < _NEAR and all(
            missed < _GAIN * _missed_alone(logs[shared, column], target[shared]) for column in pair
        ):
            found.append(Formula(operator, (numbers.columns[pair[0]], numbers.columns[pair[1]]), missed))
    return sorted(found, key=lambda formula: formula.unexplained)


def unexplained(x: np.ndarray, y: np.ndarray) -> float:
    """Give the share of the variance of y that a line in x misses, on the rows that have x."""
    x, y = x[known := np.isfinite(x)], y[known]
    if len(y) < LEAST_ROWS or not np.ptp(x) or not np.ptp(y):
        return np.inf
    return _cautious(1 - np.corrcoef(x, y)[0, 1] ** 2, len(y))


def _missed(guess: np.ndarray, target: np.ndarray) -> float:
    """Give the share of the variance that `guess` plus a constant misses, apart from a few wild rows."""
    errors, target = (target - guess)[known := np.isfinite(guess)], target[known]
    if len(target) < LEAST_ROWS or (target != np.median(target)).mean() < 0.25:  # or a constant would fit
        return np.inf
    spread = np.quantile(np.abs(errors - np.median(errors)), 0.9) / 1.645  # σ, were they normal
    return _cautious(max(spread**2 / target.var(), 1e-9), len(target))


def _missed_alone(logs: np.ndarray, target: np.ndarray) -> float:
    return min(unexplained(logs, target), _missed(logs, target))


def _cautious(share: float, rows: int) -> float:
    """Raise a share by about two standard errors, so that few rows can prove only a close fit."""
    return float(share * np.exp(4 / np.sqrt(rows)))


def _candidates(
    numbers: np.ndarray, logs: np.ndarray, sales: np.ndarray
) -> Iterator[tuple[Operator, tuple[int, int]]]:
    """Pair each column with those that leave the least variance, on the rows that have both."""
    forms: list[tuple[Operator, int, np.ndarray, np.ndarray]] = [
        ("*", 1, logs, np.log(sales)),
        ("/", -1, logs, np.log(sales)),
        ("+", 1, numbers, sales),
        ("-", -1, numbers, sales),
    ]
    for operator, sign, terms, target in forms:
        known = (~np.isnan(terms)).astype(float)
        first = np.nan_to_num(terms - target[:, None])
        second = np.nan_to_num(sign * terms)
        rows = np.maximum(known.T @ known, 1)
        mean = (first.T @ known + known.T @ second) / rows
        variance = ((first**2).T @ known + 2 * first.T @ second + known.T @ second**2) / rows - mean**2
        variance[(rows < LEAST_ROWS) | np.eye(len(rows), dtype=bool)] = np.inf
        for one, partners in enumerate(variance.argsort(axis=1, kind="stable")[:, :_PARTNERS]):
            for other in partners[np.isfinite(variance[one, partners])]:
                yield operator, (one, other)


def _discounts(numbers: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Give log(1 − d) for each column d that could be a share or a percentage. A blank takes nothing off."""
    shares = np.nan_to_num(numbers) / np.where((numbers > 1).any(axis=0), 100, 1)
    return [(column, _log(1 - d)) for column, d in enumerate(shares.T) if d.min() >= 0 and d.max() <= 1]


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan))
