"""Sums rows of sales by series and period, and those by store."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.state import Arrays
from tillwise.models.store_forecast.covariates import EXTREME
from tillwise.models.store_forecast.encoding import Encoding

USUAL_VALUES = 13  # how many recent values a covariate's usual one is the median of


@dataclass(frozen=True)
class Observations:
    """One entry for each store, product and period that has a row, sorted by series and then period."""

    keys: pd.DataFrame  # store_id and product_id, a row for each series
    series: np.ndarray
    period: np.ndarray
    units: np.ndarray  # NaN where every row was blank
    covariates: np.ndarray  # [observation, covariate]
    # [observation, covariate]: the median of the series' recent values, such as its shelf price
    usual: np.ndarray
    # [observation, numeric covariate]: how far the value is from the usual one, in swings. Zero where the
    # series' own values may not be read.
    changes: np.ndarray
    past: Arrays  # [observation] for each column known only afterwards: how far it is from the usual
    stockouts: Arrays  # [observation], as `StockoutColumn.pool` gives them

    @classmethod
    def from_rows(cls, sales: pd.DataFrame, encoding: Encoding) -> Self:
        """Sum the units and pool the covariates of the rows that share a series and a period."""
        store, store_ids = pd.factorize(sales["store_id"], sort=True)
        product, product_ids = pd.factorize(sales["product_id"], sort=True)
        period = encoding.calendar.periods(sales["date"])
        earliest, length = period.min(), np.ptp(period) + 1
        key = (product * len(store_ids) + store) * length + (period - earliest)

        numbers = encoding.covariates.numbers
        units = sales["units"].groupby(key).sum(min_count=1)
        encoded = encoding.covariates.encode(sales)
        covariates = np.empty((len(units), encoded.shape[1]), np.float32)
        for column, name in enumerate(encoded):
            # Of a period's labels the highest code is kept, so that any label wins over a blank.
            pool = "first" if encoding.covariates.first_row else "mean" if column < len(numbers) else "max"
            covariates[:, column] = encoded[name].groupby(key).agg(pool)

        pair, offset = np.divmod(units.index.to_numpy(), length)
        series, pairs = pd.factorize(pair)
        product, store = np.divmod(pairs, len(store_ids))
        keys = pd.DataFrame({"store_id": store_ids[store], "product_id": product_ids[product]})
        stride, usual = encoding.calendar.seasonality.usual_stride, np.empty_like(covariates)
        for column, values in enumerate(covariates.T):
            usual[:, column] = _running_median(values, series, stride)
        changes = np.empty((len(covariates), len(numbers)), np.float32)
        for column, number in enumerate(numbers):
            own = encoding.covariates.sources(column, keys["product_id"]) == "own"
            changes[:, column] = number.change(covariates[:, column], usual[:, column]) * own[series]
        past = {}
        for name, each_row in encoding.covariates.encode_past(sales).items():
            values = each_row.groupby(key).mean().to_numpy()
            past[str(name)] = np.nan_to_num(values - _running_median(values, series, stride)).clip(
                -EXTREME, EXTREME
            )
        arrays = series, offset + earliest, units.to_numpy(np.float32), covariates, usual, changes
        return cls(keys, *arrays, past, encoding.stockouts.pool(sales, key))

    @property
    def is_first(self) -> np.ndarray:
        """Whether each observation is the first of its series."""
        return np.diff(self.series, prepend=-1) > 0


def store_totals(sales: pd.DataFrame, encoding: Encoding) -> pd.DataFrame:
    """Sum over each store's products in each period, sales and plans apart. Those of chunks add up."""
    # Only the planned numbers have totals, and the other columns take most of the time.
    numbers = replace(encoding.covariates, categories=[], past_numbers=[], past_categories=[])
    observed = Observations.from_rows(sales, replace(encoding, covariates=numbers))
    store, store_ids = pd.factorize(observed.keys["store_id"])
    columns = {
        "units": np.nan_to_num(observed.units.clip(0)).astype(float),
        "present": True,
        "known": ~np.isnan(observed.units),
        "opened": observed.is_first,
    } | {f"change_{column}": values.astype(float) for column, values in enumerate(observed.changes.T)}
    if observed.stockouts:
        columns["stockouts"] = observed.stockouts["share"] > 0
    totals = pd.DataFrame(columns).groupby([store[observed.series], observed.period, columns["known"]]).sum()
    totals = totals.droplevel(2).reset_index(names=["store_id", "period"])
    return totals.assign(store_id=store_ids[totals["store_id"]])


def _running_median(values: np.ndarray, series: np.ndarray, stride: int) -> np.ndarray:
    """Take the median of each value and those before it, padded with its series' first. Skips NaN."""
    medians, filled = np.full_like(values, np.nan), ~np.isnan(values)
    values, first = values[filled], np.searchsorted(series[filled], series[filled])
    # Most values repeat for long stretches, and are then their own median.
    changed = np.diff(values, prepend=values[:1]).astype(bool).cumsum()
    oldest = np.maximum(np.arange(len(values)) - (USUAL_VALUES - 1) * stride, first)
    varied = np.flatnonzero(changed != changed[oldest])
    recent, first = np.empty((len(varied), USUAL_VALUES), values.dtype), first[varied]
    for lag in range(USUAL_VALUES):
        recent[:, lag] = values[np.maximum(varied - lag * stride, first)]
    recent.sort(axis=1)
    values[varied] = recent[:, USUAL_VALUES // 2]
    medians[filled] = values
    return medians
