"""Conformal intervals, as wide as each forecast's expected error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tillwise.models.store_forecast.backtest import Forecasts

COVERAGE = 0.8
FITTED_ROWS = 100_000
RIDGE = 10.0


@dataclass(frozen=True)
class Intervals:
    slopes: list[float]  # of log expected error, on the columns of `_design`
    reaches: list[float]  # for each horizon, how many expected errors lie on either side

    @classmethod
    def calibrate(cls, forecasts: Forecasts, actual: np.ndarray) -> Self:
        """The forecasts must be of periods that training did not see."""
        error = np.abs(actual - forecasts.mean)
        counted = ~np.isnan(error) & (forecasts.mean > 0)
        rows = np.argwhere(counted)
        sample = tuple(rows[np.linspace(0, len(rows) - 1, min(len(rows), FITTED_ROWS), dtype=int)].T)
        slopes = _fit_laplace(_design(forecasts.mean[sample], forecasts.risks[sample]), error[sample])
        scores = error / _expected_error(forecasts, slopes)
        reaches: list[float] = []
        for ahead in range(actual.shape[2]):
            ranked = np.sort(scores[..., ahead][counted[..., ahead]])
            rank = min(len(ranked), int(np.ceil((len(ranked) + 1) * COVERAGE)))
            reaches.append(float(ranked[rank - 1]) if rank else max(reaches, default=0.0))
        return cls(slopes, reaches)

    def around(self, forecasts: Forecasts) -> tuple[np.ndarray, np.ndarray]:
        half = (
            _expected_error(forecasts, self.slopes)
            * np.array(self.reaches, np.float32)
            * (forecasts.mean > 0)
        )
        return (forecasts.mean - half).clip(0), forecasts.mean + half


def _design(mean: np.ndarray, risks: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [np.stack([np.ones_like(mean), np.log(mean + 1e-6), np.log1p(mean)], -1), risks], -1
    )


def _expected_error(forecasts: Forecasts, slopes: list[float]) -> np.ndarray:
    return np.exp(_design(forecasts.mean, forecasts.risks) @ np.array(slopes, np.float32))


def _fit_laplace(x: np.ndarray, error: np.ndarray) -> list[float]:
    """The most likely slopes, drawn a little towards an error in proportion to the forecast."""
    from scipy.optimize import minimize  # scoring does not need it

    prior = np.eye(x.shape[1])[1]

    def cost(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        log_scale, pull = x @ slopes, slopes - prior
        ratio = (error + 1e-6) * np.exp(-log_scale.clip(-50))
        return (log_scale + ratio).sum() + RIDGE * pull @ pull / 2, x.T @ (1 - ratio) + RIDGE * pull

    return minimize(cost, prior, jac=True, method="L-BFGS-B").x.tolist()
