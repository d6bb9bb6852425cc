"""What a series' whole past says of it, where `history` reads only stretches of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tillwise.models.store_forecast.members.history import History, ratio, running_mean

WEEK = 7
LONG = 2  # the half-life of a habit, in the frequency's memories
WEEKDAY_HALF_LIVES = (12, 52)  # in weeks
ROUGH = 0.4  # a series that moves by this share of its mean is half steady


@dataclass(frozen=True)
class Habits:
    """Arrays are [series, period, ...], and no column depends on later units."""

    mean: np.ndarray  # zero until the first sale
    # [..., feature]: how far its product's series move as one and how steady it is, each from 0 to 1; then
    # how rough it is, and how well each year has repeated the last
    traits: np.ndarray
    weekday: np.ndarray  # [..., feature]: the logarithm of the index of the column's weekday
    closures: np.ndarray  # [..., feature], up to the horizon: whether an unusual closure is a day or two away

    @classmethod
    def of(cls, plain: np.ndarray, by_product: sparse.csr_array, history: History) -> Self:
        """Read the units without their lift. `by_product` sums series into products."""
        calendar, shut = history.encoding.calendar, history.shut
        seasonality, daily = calendar.seasonality, calendar.frequency == "daily"
        lag = WEEK if daily else 1

        def long_run(values: np.ndarray) -> np.ndarray:
            return running_mean(values, LONG * seasonality.memory)

        mean, steps = long_run(plain), plain - shifted(plain, lag)
        roughness = ratio(long_run(np.abs(steps)), mean)
        # If the series moved by chance, the square of their sum would be the sum of their squares.
        steps = np.nan_to_num(steps)
        agreement = 1 - ratio(long_run(by_product @ steps**2), long_run((by_product @ steps) ** 2))
        relative = np.log(0.2 + 0.8 * ratio(plain, running_mean(plain, seasonality.memory / 4)))
        moves = relative - shifted(relative, 2 * lag)
        last_year = shifted(moves, round(seasonality.year))
        traits = [
            by_product.T @ agreement.clip(0),
            1 / (1 + (roughness / ROUGH) ** 2),
            np.log(roughness + 0.05) / 2,
            4 * ratio(long_run(moves * last_year), long_run(moves**2 + last_year**2)),
        ]
        weekday = [_weekday_index(plain, weeks) for weeks in WEEKDAY_HALF_LIVES if daily]
        unusual = shut & ~shifted(shut, WEEK, True)
        closures = [shifted(unusual, days, False) for days in (1, 2, -1, -2) if daily]
        return cls(
            np.nan_to_num(mean), _stacked(traits, plain), _stacked(weekday, plain), _stacked(closures, shut)
        )

    @classmethod
    def none(cls, series: int) -> Self:
        """Say nothing of any series."""
        return cls(np.zeros((series, 1), np.float32), *np.zeros((3, series, 1, 0), np.float32))


def shifted(values: np.ndarray, lag: int, fill: float = np.nan) -> np.ndarray:
    """Give each column the value `lag` columns earlier, or `fill` where there is none."""
    padded = np.pad(values, ((0, 0), (max(lag, 0), max(-lag, 0))), constant_values=fill)
    return padded[:, max(-lag, 0) :][:, : values.shape[1]]


def _weekday_index(plain: np.ndarray, weeks: float) -> np.ndarray:
    return np.log(0.05 + 0.95 * ratio(running_mean(plain, weeks, WEEK), running_mean(plain, weeks * WEEK)))


def _stacked(features: list[np.ndarray], like: np.ndarray) -> np.ndarray:
    """Put features on the last axis, with zero for the unknown."""
    stack = np.empty((*like.shape, len(features)), np.float32)
    for index, values in enumerate(features):
        stack[..., index] = np.where(np.isnan(values), 0, values)
    return stack
