"""Forecasts that need no training. Each is [series, origin, horizon]."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.backtest import actuals, origins_of
from tillwise.models.store_forecast.metrics import errors
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Rhythm


def last_value(panel: Panel, origins: Sequence[int], horizon: int) -> np.ndarray:
    latest = pd.DataFrame(panel.units, copy=False).ffill(axis=1).to_numpy()[:, origins]
    return np.repeat(np.nan_to_num(latest).clip(0)[..., None], horizon, axis=2)


def seasonal_naive(panel: Panel, origins: Sequence[int], horizon: int, season: int) -> np.ndarray:
    """The same period of the last season, or the last value where that is unknown."""
    column = np.add.outer(origins, np.arange(horizon) % season + 1 - season)
    earlier = np.where(column >= 0, panel.units[:, column.clip(0)], np.nan)
    return np.where(np.isnan(earlier), last_value(panel, origins, horizon), earlier.clip(0))


def moving_average(panel: Panel, origins: Sequence[int], horizon: int, periods: int) -> np.ndarray:
    """The mean of the known values among the last `periods`, or the last value where none is known."""
    forecast = last_value(panel, origins, horizon)
    for position, origin in enumerate(origins):
        recent = panel.units[:, max(0, origin + 1 - periods) : origin + 1]
        known = (~np.isnan(recent)).sum(axis=1)
        forecast[known > 0, position] = (np.nansum(recent, axis=1) / known.clip(1)).clip(0)[known > 0, None]
    return forecast


def best_average_periods(panel: Panel, validation: range, horizon: int, rhythm: Rhythm) -> int:
    actual = actuals(panel, validation, horizon)
    lengths = sorted({max(2, rhythm.memory // share) for share in (13, 6, 4, 2, 1)})
    return min(
        lengths,
        key=lambda periods: errors(actual, moving_average(panel, origins_of(validation), horizon, periods))[
            "mae"
        ],
    )
