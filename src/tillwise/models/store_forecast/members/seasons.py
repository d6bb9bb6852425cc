"""Indices of the weekday and the time of year, and the forecast that they make of a recent level."""

import numpy as np

from tillwise.models.store_forecast.members.history import known_mean, ratio, recency
from tillwise.models.store_forecast.periods import Seasonality

WEEK = 7


def seasonal_mean(
    units: np.ndarray, weekday: np.ndarray, annual: np.ndarray, half_life: float, annual_share: float
) -> np.ndarray:
    """Forecast the recent level, times the indices of the periods ahead."""
    length = units.shape[1]
    index = weekday * (1 + annual_share * (annual - 1))
    weight = ~np.isnan(units) * recency(length, half_life)
    level = ratio((np.nan_to_num(units) * weight).sum(axis=1), (index[:, :length] * weight).sum(axis=1))
    return level[:, None] * index[:, length:]


def seasonal_indices(
    units: np.ndarray, seasonality: Seasonality, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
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
