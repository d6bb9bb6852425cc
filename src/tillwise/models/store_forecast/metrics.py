"""Forecast errors, in units."""

import numpy as np

from tillwise.models.contract import Metrics

Interval = tuple[np.ndarray, np.ndarray]


def errors(actual: np.ndarray, forecast: np.ndarray, interval: Interval | None = None) -> Metrics:
    """Over the cells where `actual` is known. A ratio with nothing to divide by is left out."""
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
    """`mae` over all horizons, `mae_h1` at each, and `mae_total` of the sum over the horizon; and so on."""
    found = errors(actual, forecast, interval)
    for ahead in range(actual.shape[2]):
        bounds = (interval[0][..., ahead], interval[1][..., ahead]) if interval else None
        at_horizon = errors(actual[..., ahead], forecast[..., ahead], bounds)
        found |= {f"{name}_h{ahead + 1}": value for name, value in at_horizon.items()}
    return found | {f"{name}_total": value for name, value in errors(actual.sum(2), forecast.sum(2)).items()}
