"""What an analyst would forecast with a spreadsheet. Each gives [series, origin, horizon]."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tillwise.data.state import Arrays
from tillwise.models.store_forecast.demand import with_demand
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.evaluation import actuals, errors, origins_of
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Seasonality

AVERAGED_SEASONS = 8


def last_value(panel: Panel, origins: Sequence[int], horizon: int) -> np.ndarray:
    """Forecast the latest known value."""
    latest = pd.DataFrame(panel.units, copy=False).ffill(axis=1).to_numpy()[:, origins]
    return np.repeat(np.nan_to_num(latest).clip(0)[..., None], horizon, axis=2)


def seasonal_naive(panel: Panel, origins: Sequence[int], horizon: int, season: int) -> np.ndarray:
    """Forecast the same period of the last season, or the last value where that is unknown."""
    column = np.add.outer(origins, np.arange(horizon) % season + 1 - season)
    earlier = np.where(column >= 0, panel.units[:, column.clip(0)], np.nan)
    return np.where(np.isnan(earlier), last_value(panel, origins, horizon), earlier.clip(0))


def moving_average(panel: Panel, origins: Sequence[int], horizon: int, periods: int) -> np.ndarray:
    """Forecast the mean of the known values among the last `periods`, or else the last value."""
    forecast = last_value(panel, origins, horizon)
    for position, origin in enumerate(origins):
        recent = panel.units[:, max(0, origin + 1 - periods) : origin + 1]
        known = (~np.isnan(recent)).sum(axis=1)
        forecast[known > 0, position] = (np.nansum(recent, axis=1) / known.clip(1)).clip(0)[known > 0, None]
    return forecast


def seasonal_average(
    panel: Panel, origins: Sequence[int], horizon: int, season: int, otherwise: np.ndarray
) -> np.ndarray:
    """Forecast the mean of the same period in the last few seasons, or `otherwise` where none is known."""
    total, known = np.zeros_like(otherwise), np.zeros_like(otherwise)
    for back in range(1, AVERAGED_SEASONS + 1):
        column = np.add.outer(origins, np.arange(horizon) % season + 1 - back * season)
        earlier = np.where(column >= 0, panel.units[:, column.clip(0)], np.nan)
        total += np.nan_to_num(earlier)
        known += ~np.isnan(earlier)
    return np.where(known > 0, (total / known.clip(1)).clip(0), otherwise)


def pooled_mean(panel: Panel, origins: Sequence[int], horizon: int, periods: int) -> np.ndarray:
    """Forecast one number for all: the mean over the last `periods` of every series in an open store."""
    forecast, is_open = np.zeros((len(panel.keys), len(origins), horizon), np.float32), panel.is_open(origins)
    for position, origin in enumerate(origins):
        recent = panel.units[is_open[:, position], max(0, origin + 1 - periods) : origin + 1]
        forecast[:, position] = max(0, np.nansum(recent, dtype=float) / max(1, (~np.isnan(recent)).sum()))
    return forecast


def planned_average(
    panel: Panel, origins: Sequence[int], horizon: int, seasonality: Seasonality, otherwise: np.ndarray
) -> np.ndarray:
    """Forecast the mean of the recent periods with the same weekday and plan, or else `otherwise`.

    Two plans are the same if their labels agree, and each number is low, usual or high in both.
    """
    forecast, weekdays = otherwise.copy(), 7 if seasonality.noun == "day" else 1
    for position, origin in enumerate(origins):
        columns = np.arange(max(0, origin + 1 - seasonality.memory), origin + 1 + horizon)
        numbers, units = panel.numbers[:, columns], panel.units[:, columns[:-horizon]]
        departure = numbers - np.median(numbers[:, :-horizon], axis=1, keepdims=True)
        side = np.sign(departure) * (np.abs(departure) > numbers[:, :-horizon].std(axis=1, keepdims=True))
        state = np.broadcast_to(columns % weekdays, side.shape[:2])
        for codes in np.moveaxis(np.concatenate([side + 1, panel.labels[:, columns]], -1).astype(int), -1, 0):
            state = state * 1009 + codes
        alike = (state[:, -horizon:, None] == state[:, None, :-horizon]) & ~np.isnan(units)[:, None]
        count = alike.sum(-1)
        mean = np.einsum("shp,sp->sh", alike, np.nan_to_num(units)).clip(0) / count.clip(1)
        forecast[:, position] = np.where(count > 1, mean, otherwise[:, position])
    return forecast


def simple_forecasts(panel: Panel, encoding: Encoding, origins: range, periods: int) -> Arrays:
    """Give every baseline that learns nothing, with a moving average of `periods`."""
    if panel.stockouts:  # they read the same demand as the members do, or they would be straw men
        known = ((with_demand(panel, encoding, at + 1, drawn=False), range(at, at + 1)) for at in origins)
        each = [simple_forecasts(demand, encoding, origin, periods) for demand, origin in known]
        return {name: np.hstack([found[name] for found in each]) for name in each[0]}
    horizon, seasonality = encoding.horizon, encoding.calendar.seasonality
    average = moving_average(panel, origins, horizon, periods)
    forecasts = {
        "last_value": last_value(panel, origins, horizon),
        "seasonal_naive": seasonal_naive(panel, origins, horizon, seasonality.season),
        "moving_average": average,
        "seasonal_average": seasonal_average(panel, origins, horizon, seasonality.season, average),
        "planned_average": planned_average(panel, origins, horizon, seasonality, average),
        "pooled_mean": pooled_mean(panel, origins, horizon, seasonality.memory),
    }
    return {name: forecast * panel.is_open(origins)[..., None] for name, forecast in forecasts.items()}


def average_lengths(seasonality: Seasonality) -> list[int]:
    return sorted({max(2, seasonality.memory // share) for share in (13, 6, 4, 2, 1)})


def best_average_periods(panel: Panel, validation: range, horizon: int, seasonality: Seasonality) -> int:
    """Choose the length of moving average that has the least RMSE on `validation`."""
    actual, origins = actuals(panel, validation, horizon), origins_of(validation)
    lengths = average_lengths(seasonality)
    return min(lengths, key=lambda n: errors(actual, moving_average(panel, origins, horizon, n))["rmse"])
