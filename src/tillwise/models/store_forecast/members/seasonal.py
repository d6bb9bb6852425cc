"""The seasonal average: a series' recent level, times what the weekday and time of year usually add."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from tillwise.models.store_forecast.members.history import (
    Closures,
    History,
    known_mean,
    ratio,
    recency,
    volatility,
)
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.periods import Seasonality

HALF_LIVES = (1 / 24, 1 / 12, 1 / 6, 1 / 3, 2 / 3)  # of the level, as shares of the frequency's memory
ANNUAL_SHARES = (0.0, 0.3, 0.6, 0.9)
TUNED_SERIES = 300
TUNED_ORIGINS = 8
WEEK = 7
WILD = 20  # standard deviations; a larger error counts as this


@dataclass(frozen=True)
class SeasonalAverage(Member):
    """Its two constants are those that would have erred least over the last year."""

    half_life: float  # in periods
    annual_share: float  # how much of earlier years' pattern is expected to repeat

    @classmethod
    def learn(cls, history: History, closures: Closures, fitting: Fitting) -> Self:
        rng = fitting.rng
        seasonality, horizon = history.encoding.calendar.seasonality, history.encoding.horizon
        units, length = history.units[history.sample(TUNED_SERIES, rng)], history.length
        scales = volatility(units, seasonality.memory)
        choices = list(product(np.multiply(HALF_LIVES, seasonality.memory).tolist(), ANNUAL_SHARES))
        errors = np.zeros(len(choices))
        earliest = max(length - seasonality.year, length / 2, 1)
        for stop in np.unique(np.linspace(earliest, max(length - 1, 1), TUNED_ORIGINS, dtype=int)):
            past, actual = units[:, :stop], units[:, stop : stop + horizon]
            indices = _indices(past, seasonality, actual.shape[1])
            for choice, constants in enumerate(choices):
                misses = ratio(actual - _average(past, *indices, *constants), scales[:, stop - 1, None])
                errors[choice] += np.nansum(np.minimum(misses**2, WILD**2))
        return cls(closures, *choices[errors.argmin()])

    def expect(self, history: History) -> np.ndarray:
        indices = _indices(history.units, history.encoding.calendar.seasonality, history.encoding.horizon)
        return _average(history.units, *indices, self.half_life, self.annual_share)


def _average(
    units: np.ndarray, weekday: np.ndarray, annual: np.ndarray, half_life: float, annual_share: float
) -> np.ndarray:
    length = units.shape[1]
    index = weekday * (1 + annual_share * (annual - 1))
    weight = ~np.isnan(units) * recency(length, half_life)
    level = ratio((np.nan_to_num(units) * weight).sum(axis=1), (index[:, :length] * weight).sum(axis=1))
    return level[:, None] * index[:, length:]


def _indices(units: np.ndarray, seasonality: Seasonality, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the indices of the weekday and of the time of year, each [series, period up to the horizon]."""
    count, length = units.shape
    weekday = np.ones((count, length + horizon))
    if seasonality.season == WEEK:
        weight = recency(length, seasonality.memory)
        level = known_mean(units, weights=weight)
        for day in range(WEEK):
            mean = known_mean(units[:, day::WEEK], weights=weight[day::WEEK])
            # A week's worth of the overall level steadies a day that has been seen only a few times.
            seen = ~np.isnan(units[:, day::WEEK]) @ weight[day::WEEK]
            departure = np.nan_to_num(ratio(mean, level) - 1) * seen / (seen + 0.5)
            weekday[:, day::WEEK] += departure[:, None]

    year = round(seasonality.year)
    years = min(length // year, seasonality.years)
    if not years:
        return weekday, np.ones_like(weekday)
    by_year = (units / weekday[:, :length])[:, length - years * year :].reshape(count, years, year)
    annual = np.nan_to_num(known_mean(ratio(by_year, known_mean(by_year)[..., None]), axis=1), nan=1)
    return weekday, annual[:, np.arange(-length, horizon) % year]
