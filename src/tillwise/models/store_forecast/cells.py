"""Raw rows summed into cells: one for each store, product and period that has a row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.encoding import Encoding

USUAL_VALUES = 13


@dataclass(frozen=True)
class Cells:
    """Sorted by series, then period."""

    keys: pd.DataFrame  # store_id and product_id, a row for each series
    series: np.ndarray
    period: np.ndarray
    units: np.ndarray  # NaN where every row was blank
    drivers: np.ndarray  # [cell, driver]
    usual: np.ndarray  # [cell, driver]: the median of the series' recent values, such as its shelf price
    changes: np.ndarray  # [cell, numeric driver]: how far the value is from the usual one, in swings

    @classmethod
    def of(cls, sales: pd.DataFrame, encoding: Encoding) -> Self:
        store, store_ids = pd.factorize(sales["store_id"], sort=True)
        product, product_ids = pd.factorize(sales["product_id"], sort=True)
        period = encoding.calendar.periods(sales["date"])
        earliest, length = period.min(), np.ptp(period) + 1
        cell = (product * len(store_ids) + store) * length + (period - earliest)

        numbers = encoding.drivers.numbers
        units = sales["units"].groupby(cell).sum(min_count=1)
        encoded = encoding.drivers.encode(sales)
        drivers = np.empty((len(units), encoded.shape[1]), np.float32)
        for column, name in enumerate(encoded):
            # Of a period's labels the highest code is kept, so that any label wins over a blank.
            drivers[:, column] = encoded[name].groupby(cell).agg("mean" if column < len(numbers) else "max")

        pair, offset = np.divmod(units.index.to_numpy(), length)
        series, pairs = pd.factorize(pair)
        keys = pd.DataFrame(
            {
                "store_id": store_ids[pairs % len(store_ids)],
                "product_id": product_ids[pairs // len(store_ids)],
            }
        )
        usual = np.full_like(drivers, np.nan)
        for column, values in enumerate(drivers.T):
            filled = ~np.isnan(values)
            usual[filled, column] = _running_median(
                values[filled], series[filled], encoding.calendar.rhythm.usual_stride
            )
        changes = np.empty((len(drivers), len(numbers)), np.float32)
        for column, number in enumerate(numbers):
            changes[:, column] = number.change(drivers[:, column], usual[:, column])
        return cls(keys, series, offset + earliest, units.to_numpy(np.float32), drivers, usual, changes)

    @property
    def opens(self) -> np.ndarray:
        """Whether each cell is the first of its series."""
        return np.diff(self.series, prepend=-1) > 0

    def store_totals(self) -> pd.DataFrame:
        """Sums over each store's products in each period. Those of separate chunks add up."""
        store, store_ids = pd.factorize(self.keys["store_id"])
        columns = {
            "units": np.nan_to_num(self.units.clip(0)).astype(float),
            "known": ~np.isnan(self.units),
            "opened": self.opens,
        } | {f"change_{column}": values.astype(float) for column, values in enumerate(self.changes.T)}
        totals = pd.DataFrame(columns).groupby([store[self.series], self.period]).sum()
        totals = totals.reset_index(names=["store_id", "period"])
        return totals.assign(store_id=store_ids[totals["store_id"]])


def _running_median(values: np.ndarray, series: np.ndarray, stride: int) -> np.ndarray:
    """Looks only backwards. A series' first value stands in for those before it."""
    first = np.searchsorted(series, series)
    recent = np.empty((len(values), USUAL_VALUES), values.dtype)
    for lag in range(USUAL_VALUES):
        recent[:, lag] = values[np.maximum(np.arange(len(values)) - lag * stride, first)]
    recent.sort(axis=1)
    return recent[:, USUAL_VALUES // 2]
