"""Quantiles of demand around a blend's mean, in each period and summed over several.

Errors move together from one period to the next, so those of sums have a model of their own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.blend import Blend
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.error_model import ErrorModel, Predictors
from tillwise.models.store_forecast.members.history import Closures, History, known_mean, ratio, recency

# Where the backtest is small, errors are taken to be as large as a series' usual change, to grow slowly with
# the horizon, and to be a little correlated. The orders are those of the two lists of features.
PERIOD_SLOPES = np.array([-0.3, 0.1, 0, 0.3, 0.5, 0, 0, 0, 0.1])
SUM_SLOPES = np.array([0, 0.15, 1, 0, 0, 0, 0, 0])
FITTED_COVERS = 4
NEW_ERROR = 1.7  # how much further off a series with no past is, as its level is a guess too
YOUNG = 1 / 4  # of the frequency's memory: a backtest holds too few series with so short a past


@dataclass(frozen=True)
class Quantiles:
    closures: Closures
    of_periods: ErrorModel
    of_sums: ErrorModel
    whole: bool  # whether units are counts, so that the quantiles are too

    @classmethod
    def fit(cls, backtest: Backtest, blend: Blend, encoding: Encoding) -> tuple[Self, np.ndarray]:
        """Calibrate on a backtest. Also gives the error expected of each of its forecasts."""
        panel, actual = backtest.panel, np.moveaxis(backtest.actual.clip(0), 1, 0)
        stop = max(backtest.origins, default=0) + 1
        closures = Closures.fit(panel, encoding, stop)
        whole = not np.nan_to_num(panel.units[:, :stop] % 1).any()
        unfitted = cls(closures, ErrorModel.fit([], PERIOD_SLOPES), ErrorModel.fit([], SUM_SLOPES), whole)
        demands = []
        for index, origin in enumerate(backtest.origins):
            forecasts = {name: each[:, index] for name, each in backtest.forecasts.items()}
            demands.append(unfitted.demand(blend, forecasts, History.at(panel, encoding, closures, origin)))
        periods = [(demand.periods, sold) for demand, sold in zip(demands, actual, strict=True)]
        fitted = replace(unfitted, of_periods=ErrorModel.fit(periods, PERIOD_SLOPES))
        demands = [replace(demand, quantiles=fitted) for demand in demands]
        covers = np.unique(np.geomspace(2, max(2, encoding.horizon), FITTED_COVERS).round().astype(int))
        sums = [
            (_of_sums(demand, cover), sold[:, :cover].sum(axis=1))
            for demand, sold in zip(demands, actual, strict=True)
            for cover in covers
        ]
        errors = np.reshape([demand.error for demand in demands], actual.shape)
        return replace(fitted, of_sums=ErrorModel.fit(sums, SUM_SLOPES)), np.moveaxis(errors, 0, 1)

    def demand(self, blend: Blend, forecasts: Mapping[str, np.ndarray], history: History) -> "Demand":
        """Give the distribution around the blend of the members' forecasts."""
        members = np.stack([forecasts[name] for name in blend.weights])
        periods = _of_periods(history, blend, forecasts)
        # A young series' level is in doubt: by chance, and by as much as the members differ on it.
        seen = (~np.isnan(history.units)).sum(axis=1, keepdims=True)
        by_chance = (seen < _grown(history)) * (NEW_ERROR**2 - 1) / (1 + seen)
        noise = self.of_periods.expected(periods).mean(axis=1, keepdims=True)
        disputed = (1 - periods.trust[:, :1]) * members.mean(axis=2).var(axis=0)[:, None]
        doubt = by_chance + np.nan_to_num(ratio(disputed, noise**2))
        periods = replace(periods, size=periods.size * np.sqrt(1 + doubt))
        return Demand(self, history, periods, members, doubt / (1 + doubt))


@dataclass(frozen=True)
class Demand:
    """The distribution of each series' demand in the periods after one origin."""

    quantiles: Quantiles
    history: History
    periods: Predictors  # [series, horizon]
    members: np.ndarray  # their means: [member, series, horizon]
    shared: np.ndarray  # [series, 1]: the part of each period's variance that is the level's

    @cached_property
    def error(self) -> np.ndarray:
        """The error to expect: [series, horizon]."""
        return self.quantiles.of_periods.expected(self.periods)

    def around(self, mean: np.ndarray) -> Self:
        return replace(self, periods=replace(self.periods, mean=mean))

    def later_by(self, share: float) -> Self:
        """Begin each period this share of one later. Past the horizon, the last period goes on."""
        horizon = self.periods.mean.shape[1]
        following = np.arange(1, horizon + 1).clip(max=horizon - 1)

        def moved(values: np.ndarray, axis: int = 1) -> np.ndarray:
            return values + share * (values.take(following, axis) - values)

        periods = Predictors(*(moved(values) for values in vars(self.periods).values()))
        return replace(self, periods=periods, members=moved(self.members, axis=2))

    def each_period(self, levels: Sequence[float]) -> np.ndarray:
        """Give quantiles [series, horizon, level]."""
        return self._rounded(self.quantiles.of_periods.quantiles(self.periods, levels))

    def summed(self, cover: np.ndarray | int, levels: Sequence[float]) -> np.ndarray:
        """Give quantiles [series, level] of the sum over each series' first `cover` periods."""
        found = np.empty((len(self.error), len(levels)))
        for length in np.unique(cover):
            chosen = np.broadcast_to(cover == length, len(found))
            found[chosen] = self.quantiles.of_sums.quantiles(_of_sums(self, length, chosen), levels)
            # Where the level itself is in doubt, all periods err together, and their quantiles add up.
            doubted = chosen & ((self.shared[:, 0] > 0) | (length == 1))
            periods = self.periods.at(doubted, slice(length))
            mean = periods.mean.sum(axis=1, keepdims=True)
            together = self.quantiles.of_periods.quantiles(periods, levels).sum(axis=1) - mean
            apart, share = found[doubted] - mean, 1 if length == 1 else self.shared[doubted]
            square = share * together * np.abs(together) + (1 - share) * apart * np.abs(apart)
            found[doubted] = (mean + np.sign(square) * np.sqrt(np.abs(square))).clip(0)
        return self._rounded(found)

    def _rounded(self, units: np.ndarray) -> np.ndarray:
        return units.round() if self.quantiles.whole else units


def _of_periods(history: History, blend: Blend, forecasts: Mapping[str, np.ndarray]) -> Predictors:
    """Describe each forecast by its horizon, its size, its series' past and how much the members disagree."""
    mean, units, lag = blend.mean(forecasts), history.units, _week(history)
    changes = np.abs(units[:, lag:] - units[:, :-lag])

    def lately(values: np.ndarray, share: float) -> np.ndarray:
        found = _recent_mean(values, share, history)[:, None]
        return np.where(np.isnan(found), mean, found)  # with no past, it is as erratic as it is large

    noise, level = lately(changes, 2), lately(units, 2)
    floor = 0.01 * (level + mean) + 1e-9
    size = mean + floor
    disagreement = np.std([forecasts[name] for name in blend.weights], axis=0) + 0.3 * noise
    relative = lately(changes, 1 / 4), noise, lately(units, 1 / 4), level
    columns = [
        np.log(np.arange(1, mean.shape[1] + 1)),
        np.log(size / history.encoding.typical_units).clip(-8, 8),
        *(np.log((values + floor) / size) for values in relative),
        lately(np.sign(units), 1 / 2).clip(0, 1),
        np.log((disagreement + floor) / size),
    ]
    known = (~np.isnan(changes)).sum(axis=1, keepdims=True)
    return Predictors.of(mean, size, columns, (known / _grown(history)).clip(max=1))


def _of_sums(demand: Demand, cover: int, series: np.ndarray | slice = slice(None)) -> Predictors:
    """Describe each sum of forecasts: by their own errors, the members' sums, and the series' past sums."""
    history, week = demand.history, _week(demand.history)
    units = history.units[series, -4 * history.encoding.calendar.seasonality.memory :]
    total, known = (
        np.pad(x.cumsum(1, float), ((0, 0), (1, 0))) for x in (np.nan_to_num(units), ~np.isnan(units))
    )
    sums = cover * ratio(total[:, cover:] - total[:, :-cover], known[:, cover:] - known[:, :-cover])
    lag = -(-cover // week) * week
    mean = demand.periods.mean[series, :cover].sum(axis=1)
    independent = np.linalg.norm(demand.error[series, :cover], axis=1)
    disagreement = demand.members[:, series, :cover].sum(axis=2).std(axis=0) + 0.3 * independent
    size = mean + 0.01 * independent + 1e-9
    past = [
        (_recent_mean(np.abs(sums[:, lag:] - sums[:, :-lag]), 2, history), independent),
        (_recent_mean(sums, 2, history), mean),
        (_recent_mean(sums, 1 / 4, history), mean),
    ]
    columns = [
        np.log(cover),
        np.log(independent / size + 0.01),
        np.log(disagreement / size + 0.01),
        np.log(size / history.encoding.typical_units).clip(-8, 8),
        *(np.log(np.where(np.isnan(found), otherwise, found) / size + 0.01) for found, otherwise in past),
    ]
    return Predictors.of(mean, size, columns, demand.periods.trust[series, 0])


def _grown(history: History) -> float:
    """Give the periods after which a series is no longer young."""
    return YOUNG * history.encoding.calendar.seasonality.memory


def _recent_mean(values: np.ndarray, share: float, history: History) -> np.ndarray:
    """Average each series' past, with a half-life of this share of the frequency's memory."""
    half_life = share * history.encoding.calendar.seasonality.memory
    return known_mean(values, weights=recency(values.shape[1], half_life))


def _week(history: History) -> int:
    return 7 if history.encoding.calendar.frequency == "daily" else 1
