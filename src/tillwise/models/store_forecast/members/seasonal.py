"""The seasonal average: a series' recent level, times what the weekday and time of year usually add."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from tillwise.models.store_forecast.members.history import Closures, History, ratio, volatility
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.members.seasons import seasonal_indices, seasonal_mean

HALF_LIVES = (1 / 24, 1 / 12, 1 / 6, 1 / 3, 2 / 3)  # of the level, as shares of the frequency's memory
ANNUAL_SHARES = (0.0, 0.3, 0.6, 0.9)
TUNED_SERIES = 300
TUNED_ORIGINS = 8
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
            indices = seasonal_indices(past, seasonality, actual.shape[1])
            for choice, constants in enumerate(choices):
                misses = ratio(actual - seasonal_mean(past, *indices, *constants), scales[:, stop - 1, None])
                errors[choice] += np.nansum(np.minimum(misses**2, WILD**2))
        return cls(closures, *choices[errors.argmin()])

    def expect(self, history: History) -> np.ndarray:
        indices = seasonal_indices(
            history.units, history.encoding.calendar.seasonality, history.encoding.horizon
        )
        return seasonal_mean(history.units, *indices, self.half_life, self.annual_share)
