"""The distribution of a forecast's error, learned from a backtest.

A regression gives each forecast its expected error. Errors over that are tabulated, apart for steady and for
erratic forecasts, as the two differ in skew and in zeros.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import logit

LEVELS = np.arange(1, 100) / 100  # those tabulated
MOST_BANDS, BAND_ROWS = 10, 800
FITTED_ROWS = 50_000
PRIOR_ROWS = 30  # the weight of the prior slopes, and of logistic errors
CENTRE = 0.5  # the share of the backtest's bias that is put down to its dates, and not expected to last
SCORING_STEPS = 15
ROUGH = 3


@dataclass(frozen=True)
class Predictors:
    """Forecasts of any one shape, with what tells how uncertain each is."""

    mean: np.ndarray
    size: np.ndarray  # the mean, kept above zero
    features: np.ndarray  # with one more axis. All but the first `ROUGH` describe the series' past.
    trust: np.ndarray  # in those, from 0 with no past to 1

    @classmethod
    def of(
        cls,
        mean: np.ndarray,
        size: np.ndarray,
        columns: Sequence[np.ndarray],
        trust: np.ndarray | float = 1.0,
    ) -> Self:
        """Stack the features, after an intercept."""
        features = np.stack(np.broadcast_arrays(np.ones_like(mean), *columns), -1)
        return cls(mean, size, features, np.broadcast_to(trust, mean.shape))

    def at(self, *index: np.ndarray | slice) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))


@dataclass(frozen=True)
class ErrorModel:
    slopes: list[float]  # of the log of expected error over size
    bands: list[float]  # values of that log, rising
    table: list[list[float]]  # [band, level]: quantiles of error over expected error
    rough_slopes: list[float] = field(default_factory=list)  # on the features that need no past

    @classmethod
    def fit(cls, cases: Sequence[tuple[Predictors, np.ndarray]], prior_slopes: np.ndarray) -> Self:
        """Learn from forecasts and their outcomes, which are NaN where unknown."""
        rows, misses = [np.empty((0, len(prior_slopes)))], [np.empty(0)]
        for given, actual in cases:
            counted = ~np.isnan(actual) & (given.mean > 0)
            rows.append(given.features[counted])
            misses.append(((actual - given.mean) / given.size)[counted])
        features, errors = np.concatenate(rows), np.concatenate(misses)
        slopes = _fit_spread(features, errors, prior_slopes)
        spread = features @ slopes
        scores = errors / np.exp(spread)
        bands = np.array_split(np.argsort(spread), np.clip(len(scores) // BAND_ROWS, 1, MOST_BANDS))
        return cls(
            slopes.tolist(),
            [float(np.median(spread[band])) if len(band) else 0.0 for band in bands],
            [_tabulate(scores[band]).tolist() for band in bands],
            _fit_spread(features[:, :ROUGH], errors, prior_slopes[:ROUGH]).tolist(),
        )

    def expected(self, given: Predictors) -> np.ndarray:
        """Give the error to expect, in units. A forecast of zero is a closure, and has none."""
        return given.size * np.exp(self._spread(given)) * (given.mean > 0)

    def quantiles(self, given: Predictors, levels: Sequence[float]) -> np.ndarray:
        """Give the forecasts' quantiles, on a last axis."""
        spread = self._spread(given)
        table = np.array([np.interp(levels, LEVELS, row) for row in self.table])
        scores = np.stack([np.interp(spread, self.bands, column) for column in table.T], -1)
        return (given.mean[..., None] + self.expected(given)[..., None] * scores).clip(0)

    def _spread(self, given: Predictors) -> np.ndarray:
        """A short past says little, and lies outside what the slopes were fitted on."""
        rough = given.features[..., :ROUGH] @ self.rough_slopes
        return rough + given.trust * (given.features @ self.slopes - rough)


def _fit_spread(features: np.ndarray, errors: np.ndarray, prior_slopes: np.ndarray) -> np.ndarray:
    """Fit the log of the errors' size by gamma regression on their square roots, which tames the outliers."""
    rows = np.random.default_rng(0).permutation(len(errors))[:FITTED_ROWS]
    x, roots, slopes = features[rows], np.sqrt(np.abs(errors[rows])), prior_slopes
    prior = PRIOR_ROWS * np.eye(len(slopes))
    information = x.T @ x + prior
    for _ in range(SCORING_STEPS):
        gradient = 2 * x.T @ (roots * np.exp(-x @ slopes / 2) - 1).clip(max=3)
        slopes = slopes + np.linalg.solve(information, gradient - prior @ (slopes - prior_slopes))
    return slopes


def _tabulate(scores: np.ndarray) -> np.ndarray:
    prior = logit(LEVELS)
    if not len(scores):
        return prior
    seen = np.quantile(scores, LEVELS) - CENTRE * scores.clip(-8, 8).mean()
    return (len(scores) * seen + PRIOR_ROWS * prior) / (len(scores) + PRIOR_ROWS)
