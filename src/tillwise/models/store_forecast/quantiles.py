"""Quantiles around a blend's mean, at any levels, calibrated on its backtest.

A regression gives each forecast its expected error, from its horizon, its size and its series' past. Errors
over that are tabulated, apart for steady and for erratic forecasts, as the two differ in skew and in zeros.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from tillwise.errors import InputError
from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.blend import Blend
from tillwise.models.store_forecast.members.history import Closures, History, known_mean, recency
from tillwise.models.store_forecast.panel import Encoding

LEVELS = np.arange(1, 100) / 100  # those tabulated
MOST_BANDS, BAND_ROWS = 10, 800
FITTED_ROWS = 50_000
# Where the backtest is small, errors are taken to be logistic, to be as large as a series' usual change, and
# to grow slowly with the horizon. The order is that of `_features`.
PRIOR_SLOPES = np.array([-0.3, 0.1, 0, 0.3, 0.5, 0, 0, 0, 0.1])
PRIOR_ROWS = 30
CENTRE = 0.5  # the share of the backtest's bias that is put down to its dates, and not expected to last
SCORING_STEPS = 15


@dataclass(frozen=True)
class Quantiles:
    closures: Closures
    slopes: list[float]  # of the log of expected error over size
    bands: list[float]  # values of that log, rising
    table: list[list[float]]  # [band, level]: quantiles of error over expected error
    whole: bool  # whether units are counts, so that the quantiles are too

    @classmethod
    def fit(cls, backtest: Backtest, blend: Blend, encoding: Encoding) -> Self:
        panel, mean = backtest.panel, blend.mean(backtest.forecasts)
        stop = max(backtest.origins, default=0) + 1
        closures = Closures.fit(panel, encoding, stop)
        features, size = np.empty((*mean.shape, len(PRIOR_SLOPES))), np.empty(mean.shape)
        for index, origin in enumerate(backtest.origins):
            members = [backtest.forecasts[name][:, index] for name in blend.weights]
            history = History.at(panel, encoding, closures, origin)
            features[:, index], size[:, index] = _features(history, mean[:, index], members)
        counted = ~np.isnan(backtest.actual) & (mean > 0)
        features, errors = features[counted], (backtest.actual.clip(0) - mean)[counted] / size[counted]
        slopes = _fit_spread(features, errors)
        spread = features @ slopes
        scores = errors / np.exp(spread)
        bands = np.array_split(np.argsort(spread), np.clip(len(scores) // BAND_ROWS, 1, MOST_BANDS))
        return cls(
            closures,
            slopes.tolist(),
            [float(np.median(spread[band])) if len(band) else 0.0 for band in bands],
            [_tabulate(scores[band]).tolist() for band in bands],
            whole=not np.nan_to_num(panel.units[:, :stop] % 1).any(),
        )

    def at(
        self, levels: Sequence[float], blend: Blend, forecasts: Mapping[str, np.ndarray], history: History
    ) -> np.ndarray:
        """Give quantiles [series, horizon, level] around the blend of the members' forecasts."""
        if outside := [level for level in levels if not LEVELS[0] <= level <= LEVELS[-1]]:
            raise InputError(f"quantiles must be from {LEVELS[0]} to {LEVELS[-1]}, and {outside[0]} is not.")
        mean = blend.mean(forecasts)
        features, size = _features(history, mean, [forecasts[name] for name in blend.weights])
        spread = features @ self.slopes
        table = np.array([np.interp(levels, LEVELS, row) for row in self.table])
        scores = np.stack([np.interp(spread, self.bands, column) for column in table.T], -1)
        found = (mean[..., None] + (size * np.exp(spread))[..., None] * scores).clip(0) * (mean > 0)[
            ..., None
        ]
        return found.round() if self.whole else found


def _features(history: History, mean: np.ndarray, members: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Describe how uncertain each forecast is, [series, horizon, feature], and give its size."""
    seasonality, units = history.encoding.calendar.seasonality, history.units
    lag = 7 if history.encoding.calendar.frequency == "daily" else 1
    changes = np.abs(units[:, lag:] - units[:, :-lag])

    def lately(values: np.ndarray, share: float) -> np.ndarray:
        """Average a series' past. One that has none is taken to be as erratic as it is large."""
        found = known_mean(values, weights=recency(values.shape[1], share * seasonality.memory))[:, None]
        return np.where(np.isnan(found), mean, found)

    noise, level = lately(changes, 2), lately(units, 2)
    floor = 0.01 * (level + mean) + 1e-9
    size, disagreement = mean + floor, np.std(members, axis=0) + 0.3 * noise
    relative = lately(changes, 1 / 4), noise, lately(units, 1 / 4), level
    columns = [
        np.ones_like(mean),
        np.log(np.arange(1, mean.shape[1] + 1)),
        np.log(size / history.encoding.typical_units).clip(-8, 8),
        *(np.log((values + floor) / size) for values in relative),
        lately(np.sign(units), 1 / 2).clip(0, 1),
        np.log((disagreement + floor) / size),
    ]
    return np.stack(np.broadcast_arrays(*columns), -1), size


def _fit_spread(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Fit the log of the errors' size by gamma regression on their square roots, which tames the outliers."""
    rows = np.random.default_rng(0).permutation(len(errors))[:FITTED_ROWS]
    x, roots, slopes = features[rows], np.sqrt(np.abs(errors[rows])), PRIOR_SLOPES
    prior = PRIOR_ROWS * np.eye(len(slopes))
    information = x.T @ x + prior
    for _ in range(SCORING_STEPS):
        gradient = 2 * x.T @ (roots * np.exp(-x @ slopes / 2) - 1).clip(max=3)
        slopes = slopes + np.linalg.solve(information, gradient - prior @ (slopes - PRIOR_SLOPES))
    return slopes


def _tabulate(scores: np.ndarray) -> np.ndarray:
    prior = logit(LEVELS)
    if not len(scores):
        return prior
    seen = np.quantile(scores, LEVELS) - CENTRE * scores.clip(-8, 8).mean()
    return (len(scores) * seen + PRIOR_ROWS * prior) / (len(scores) + PRIOR_ROWS)
