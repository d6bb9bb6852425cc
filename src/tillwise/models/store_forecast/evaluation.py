"""The test: which forecasts count, and their errors in units. Arrays are [series, origin, horizon]."""

import numpy as np

from tillwise.models.contract import Metrics
from tillwise.models.store_forecast.panel import Panel

Interval = tuple[np.ndarray, np.ndarray]


def origins_of(targets: range) -> range:
    """Give the origins from which `targets` are one period ahead."""
    return range(targets.start - 1, targets.stop - 1)


def actuals(panel: Panel, targets: range, horizon: int, scored: int = 0) -> np.ndarray:
    """Give what was then sold, with NaN where a forecast does not count.

    It counts from the column `scored` on, once the series has begun.
    A store that was already closed when `targets` began counts only
    after it reopens; one that closes later still counts, so the outcomes never choose the rows.
    """
    origins = np.array(origins_of(targets))
    padded = np.pad(
        panel.units[:, targets.start : targets.stop], ((0, 0), (0, horizon - 1)), constant_values=np.nan
    )
    padded[:, : max(0, scored - targets.start)] = np.nan
    is_open = panel.is_open(origins)
    counted = (origins >= panel.first[:, None]) & (is_open | is_open[:, :1])
    return np.where(
        counted[..., None], np.lib.stride_tricks.sliding_window_view(padded, horizon, axis=1), np.nan
    )


def errors(actual: np.ndarray, forecast: np.ndarray, interval: Interval | None = None) -> Metrics:
    """Measure the errors where `actual` is known. A ratio with nothing to divide by is left out."""
    known = ~np.isnan(actual)
    if not known.any():
        return {}
    units = actual[known].astype(float)
    error = forecast[known] - units
    found = {"mae": np.abs(error).mean(), "rmse": np.sqrt((error**2).mean())}
    if units.sum() > 0:
        found["wape"] = np.abs(error).sum() / np.abs(units).sum()
        found["bias"] = error.sum() / units.sum()
        found["accuracy"] = 1 - np.linalg.norm(error) / np.linalg.norm(units)
    if interval:
        found["coverage"] = ((interval[0][known] <= units) & (units <= interval[1][known])).mean()
    return {name: float(value) for name, value in found.items()}


def backtest_errors(actual: np.ndarray, forecast: np.ndarray, interval: Interval | None = None) -> Metrics:
    """Measure each error over all horizons (`mae`), at each (`mae_h1`) and of their sum (`mae_total`)."""
    found = errors(actual, forecast, interval)
    for ahead in range(actual.shape[2]):
        bounds = (interval[0][..., ahead], interval[1][..., ahead]) if interval else None
        at_horizon = errors(actual[..., ahead], forecast[..., ahead], bounds)
        found |= {f"{name}_h{ahead + 1}": value for name, value in at_horizon.items()}
    return found | {f"{name}_total": value for name, value in errors(actual.sum(2), forecast.sum(2)).items()}
