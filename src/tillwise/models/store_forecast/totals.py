"""Totals of the forecasts over any groups of series, with calibrated quantiles.

A group's errors do not cancel as independent ones would: those of one store, of one product and of the whole
chain move together. The backtest shows how much. Its own totals, grouped the same way, give the quantiles.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.error_model import ErrorModel, Predictors
from tillwise.models.store_forecast.forecast import ERROR, INTERVAL, interval_columns

# The logs of a variance and of the covariances within a store, a product and the chain, before any evidence.
PRIOR_COMPONENTS, PRIOR_WEIGHT = np.array([0.5, -3, -3, -3]), 0.001
PRIOR_SLOPES = np.array([-0.3, 1, 0])
FITTED_ROWS = 20_000
ADDED = ["allocation", "scenario_forecast", "change"]


@dataclass(frozen=True)
class Totals:
    backtest: pd.DataFrame  # store_id, product_id, origin, horizon, forecast, `ERROR` and units

    @classmethod
    def of(cls, backtest: Backtest, mean: np.ndarray, error: np.ndarray) -> Self:
        series, origin, ahead = cells = np.nonzero(~np.isnan(backtest.actual) & (mean > 0))
        arrays = {"forecast": mean, ERROR: error, "units": backtest.actual.clip(0)}
        rows = backtest.panel.keys.take(series).reset_index(drop=True)
        return cls(
            rows.assign(
                origin=origin,
                horizon=ahead + 1,
                **{n: x[cells].astype(np.float32) for n, x in arrays.items()},
            )
        )

    def summed(
        self, rows: pd.DataFrame, labels: Callable[[pd.DataFrame], pd.DataFrame], levels: list[float]
    ) -> pd.DataFrame:
        """Total the series' rows in each period, by the `labels` that they have."""
        past = self.backtest
        group = _group_numbers(pd.concat([labels(past), past[["origin", "horizon"]]], axis=1))
        errors = ErrorModel.fit(
            [(self._predictors(past, group), np.bincount(group, past["units"]))], PRIOR_SLOPES
        )
        keys = labels(rows).join(rows[["date", "horizon"]])
        group = _group_numbers(keys)
        given, grouped = self._predictors(rows, group), rows.groupby(group)
        columns = interval_columns(given.mean, errors.quantiles(given, INTERVAL + levels), levels)
        totals = keys.groupby(group).first().assign(**columns)
        totals = totals.join(grouped[rows.columns.intersection(ADDED)].sum(min_count=1))
        return totals.assign(extrapolated=grouped["extrapolated"].any()) if "extrapolated" in rows else totals

    def _predictors(self, rows: pd.DataFrame, group: np.ndarray) -> Predictors:
        mean = np.bincount(group, rows["forecast"])
        horizon = np.bincount(group, rows["horizon"]) / np.bincount(group)
        spread, size = np.sqrt(_variance_terms(rows, group) @ self._components), mean + 1e-9
        return Predictors.of(mean, size, [np.log(spread / size + 1e-4), np.log(horizon)])

    @cached_property
    def _components(self) -> np.ndarray:
        """Fit the variance components by a Laplace likelihood, in which each way to group counts alike."""
        past, cases = self.backtest, []
        for by in ([], ["store_id"], ["product_id"], SERIES) if len(past) else ():
            group = _group_numbers(past[[*by, "origin", "horizon"]])
            kept = np.random.default_rng(0).permutation(group.max() + 1)[:FITTED_ROWS]
            misses = np.abs(np.bincount(group, past["units"] - past["forecast"]))
            cases.append((_variance_terms(past, group)[kept], misses[kept]))

        def loss(logs: np.ndarray) -> float:
            spreads = ((np.sqrt(terms @ np.exp(logs)), misses) for terms, misses in cases)
            misfit = sum(np.mean(misses / spread + np.log(spread)) for spread, misses in spreads)
            return float(misfit + PRIOR_WEIGHT * np.sum((logs - PRIOR_COMPONENTS) ** 2))

        return np.exp(minimize(loss, PRIOR_COMPONENTS, bounds=[(-12, 6)] * len(PRIOR_COMPONENTS)).x)


def _group_numbers(labels: pd.DataFrame) -> np.ndarray:
    """Number the distinct rows in sorted order. A blank is a label like any other."""
    return labels.groupby([values for _, values in labels.items()], dropna=False).ngroup().to_numpy()


def _variance_terms(rows: pd.DataFrame, group: np.ndarray) -> np.ndarray:
    """Sum each group's squared errors, and their products within a store, a product and the whole."""
    error = rows[ERROR].to_numpy(float)
    terms = [np.bincount(group, error**2)]
    for shared in ([rows["store_id"].array], [rows["product_id"].array], []):
        others = pd.Series(error).groupby([group, *shared]).transform("sum").to_numpy() - error
        terms.append(np.bincount(group, error * others))
    return np.column_stack(terms).clip(0)
