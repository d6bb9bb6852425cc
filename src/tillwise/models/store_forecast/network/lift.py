"""A first estimate of how the covariates multiply sales.

The network reads sales with this lift divided out, so a past promotion does not look like a trend or a
season, and its forecast is multiplied by the lift of the plan.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Calendar
from tillwise.preprocessing.attributes import FIRST_LEVEL, id_codes

MAX_LEVELS = 12  # a category with more is left to its embedding
MAX_LOG_LIFT = 5.0
NEWTON_STEPS = 5
# A product's slopes are drawn towards the shared ones, as if by this many periods of its own evidence.
SHRINKAGE_PERIODS = 12
PRIOR_PRECISION = 100.0
FITTED_PERIODS = 150_000  # of each product, over its series
DOUBT = 30.0  # see `_PoissonRegression.doubt`
STRETCHES = 12
BATCH = 256


def fit_lift(panel: Panel, encoding: Encoding) -> np.ndarray:
    """Fit slopes [product code, term] by Poisson regression.

    Each series has a free level in each stretch, so that only short-lived differences identify a slope.
    """
    columns = _stretches(panel.length, encoding.calendar)
    shared = np.zeros(_terms(panel, encoding, np.arange(1)).shape[-1])
    slopes = np.zeros((FIRST_LEVEL + len(encoding.products), len(shared)))
    if not len(shared):
        return slopes

    def regressions() -> Iterator[tuple[int, _PoissonRegression]]:
        for code, series in _by_product(panel, encoding):
            series = series[:: -(-len(series) * columns.size // FITTED_PERIODS)]
            terms, units = _terms(panel, encoding, series)[:, columns], panel.units[series][:, columns]
            yield code, _PoissonRegression.of(terms, units)

    doubts = {code: regression.doubt() for code, regression in regressions()}
    least = PRIOR_PRECISION * np.eye(len(shared))
    prior = least + np.diag(np.sum([*doubts.values()], axis=0))
    for _ in range(NEWTON_STEPS):
        each_product = [regression.derivatives(shared) for _, regression in regressions()]
        gradient, hessian = (np.sum(x, axis=0) for x in zip(*each_product, strict=True))
        shared += _newton_step(gradient - prior @ shared, hessian + prior)
    slopes[:] = shared
    for code, regression in regressions():
        for _ in range(NEWTON_STEPS - 2):
            gradient, hessian = regression.derivatives(slopes[code])
            pull = least + np.diag(doubts[code] + hessian.diagonal() * SHRINKAGE_PERIODS / columns.size)
            slopes[code] += _newton_step(gradient - pull @ (slopes[code] - shared), hessian + pull)
    return slopes


def log_lift(panel: Panel, encoding: Encoding, slopes: np.ndarray) -> np.ndarray:
    """Give the logarithm of the fitted lift: [series, period]."""
    found = np.zeros(panel.changes.shape[:2], np.float32)
    codes = id_codes(panel.keys["product_id"], encoding.products)
    for series in np.array_split(np.arange(len(codes)), -(-len(codes) // BATCH)) if slopes.size else ():
        found[series] = (_terms(panel, encoding, series) @ slopes[codes[series], :, None])[..., 0]
    return found.clip(-MAX_LOG_LIFT, MAX_LOG_LIFT, out=found)


@dataclass(frozen=True)
class _PoissonRegression:
    """One product's sales, with log E[units] = the stretch's level + terms · slopes."""

    terms: np.ndarray  # [stretch of a series, period, term]
    units: np.ndarray
    known: np.ndarray

    @classmethod
    def of(cls, terms: np.ndarray, units: np.ndarray) -> Self:
        units = units.reshape(-1, units.shape[-1])
        return cls(terms.reshape(*units.shape, -1), np.nan_to_num(units).clip(0), ~np.isnan(units))

    def doubt(self) -> np.ndarray:
        """Give the precision that holds each slope at zero, as far as its term moves only between stretches.

        Such a term, like the temperature or a price index, would otherwise take credit for the season.
        """
        weight = self.known * (self.units.sum(axis=1) / self.known.sum(axis=1).clip(1))[:, None]
        terms, weight = self.terms.reshape(weight.size, -1), weight.ravel()
        total = weight @ (terms - weight @ terms / max(weight.sum(), 1e-9)) ** 2
        within = self.derivatives(np.zeros(len(total)))[1].diagonal()
        return DOUBT * total * (1 - within / total.clip(1e-9)).clip(0) ** 3

    def derivatives(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the likelihood's gradient and information, with each stretch's level at its best."""
        lift = np.exp((self.terms @ slopes).clip(-MAX_LOG_LIFT, MAX_LOG_LIFT)) * self.known
        share = lift / lift.sum(axis=1, keepdims=True).clip(1e-9)
        mean = (share * self.units.sum(axis=1, keepdims=True)).ravel()
        centred = (self.terms - share[:, None] @ self.terms).reshape(len(mean), -1)
        return centred.T @ (self.units.ravel() - mean), (centred.T * mean) @ centred


def _newton_step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Solve for Newton's step, and shorten it where it would overshoot."""
    step = np.linalg.solve(hessian, gradient)
    return step / max(1, 2 * np.abs(step).max())


def _stretches(length: int, calendar: Calendar) -> np.ndarray:
    """Group the latest columns, [stretch, period]: by quarter, or for days, by weekday within eight weeks."""
    stride, periods = (
        (7, 8) if calendar.frequency == "daily" and length >= 14 else (1, calendar.seasonality.memory // 4)
    )
    periods = min(periods, length // stride)
    count = min(length // (stride * periods), STRETCHES)
    columns = np.arange(length - count * stride * periods, length).reshape(count, periods, stride)
    return columns.transpose(0, 2, 1).reshape(-1, periods)


def _by_product(panel: Panel, encoding: Encoding) -> Iterator[tuple[int, np.ndarray]]:
    codes = id_codes(panel.keys["product_id"], encoding.products)
    return iter(pd.Series(codes).groupby(codes).indices.items())


def _terms(panel: Panel, encoding: Encoding, series: np.ndarray) -> np.ndarray:
    """Stack the regression's terms: [series, period, term].

    They are each number's change now, a period earlier and in the store's other products; then labels.
    """
    changes = panel.changes[series]
    earlier = np.pad(changes[:, :-1], ((0, 0), (1, 0), (0, 0)))
    labels = [
        panel.labels[series, :, index, None] == FIRST_LEVEL + np.arange(len(category.levels))
        for index, category in enumerate(encoding.covariates.categories)
        if len(category.levels) <= MAX_LEVELS
    ]
    return np.concatenate([changes, earlier, panel.cross_changes[series], *labels], -1)
