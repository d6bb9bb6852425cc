"""Turns rows of sales into a panel: dense arrays, with a row for each series and a column for each period.

Training and scoring take the same two steps under one `Encoding`. Rows are summed into `Observations`,
which are then spread over a `Panel` with their gaps filled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from tillwise.data.state import Arrays, Stored
from tillwise.errors import InputError
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.observations import Observations

MAX_VALUES = 1_500_000_000
AGREEING_STORES = 3


@dataclass(frozen=True)
class Panel:
    """The sales as dense arrays. Those of planned covariates run `horizon` columns past those of units."""

    keys: Annotated[pd.DataFrame, Stored("series")]  # store_id and product_id, a row for each series
    start: int  # the period of column 0
    store: np.ndarray  # [series]: its row in `Encoding.stores`
    first: np.ndarray  # [series]: the column of its first row, negative if before `start`
    units: np.ndarray  # [series, period]: NaN where unknown
    numbers: np.ndarray  # [series, period, numeric covariate]
    changes: np.ndarray  # the same shape: departures from the series' usual value
    cross_changes: Annotated[np.ndarray, Stored("rivals")]  # the changes of the store's other products
    labels: np.ndarray  # [series, period, categorical covariate]
    store_units: np.ndarray  # [store, period]: over all products
    closed: np.ndarray  # [store, period]: judged from that period and those before it
    # [series, period] for each column known only afterwards: departures from the usual, or zero if not given
    past: Arrays = field(default_factory=dict)
    # [series, period], if a column marks them: the `share` of it that stock-outs touched, and what it `sold`
    stockouts: Arrays = field(default_factory=dict)

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """What is slow to work out from these arrays, and is the same for every member."""
        return {}

    @property
    def length(self) -> int:
        return self.units.shape[1]

    def is_open(self, origins: Sequence[int] | np.ndarray) -> np.ndarray:
        """Tell whether each series' store had not been seen to close: [series, origin]."""
        return ~self.closed[:, origins][self.store]

    def as_rows(
        self, encoding: Encoding, origins: Sequence[int], kept: np.ndarray, columns: Arrays
    ) -> pd.DataFrame:
        """Make a row for each [series, origin, horizon] that is `kept`."""
        series, origin, ahead = np.nonzero(kept)
        labels = encoding.calendar.labels(self.start + np.arange(self.length + encoding.horizon))
        rows = self.keys.take(series).reset_index(drop=True)
        return rows.assign(
            date=labels[np.asarray(origins)[origin] + ahead + 1],
            horizon=ahead + 1,
            **{name: values[kept].astype(float) for name, values in columns.items()},
        )

    @classmethod
    def build(
        cls,
        observed: Observations,
        totals: pd.DataFrame,
        encoding: Encoding,
        start: int,
        last: int,
        covered: np.ndarray | bool = True,
    ) -> Self:
        """Spread observations over the periods from `start` to `last`.

        `totals` are the store totals of the whole input, of which `observed` may be a few products. Sales are
        unknown outside the [store, period] that the rows are taken to have `covered`.
        """
        count, length = len(observed.keys), last - start + 1
        width, numeric = length + encoding.horizon, len(encoding.covariates.numbers)
        further = observed.covariates.shape[1] + len(observed.past) + len(observed.stockouts)
        _refuse_oversize(count, width, 1 + 2 * numeric + further)
        column = observed.period - start
        first = column[observed.is_first]
        store = encoding.stores.ids.get_indexer(observed.keys["store_id"])

        units = np.full((count, length), np.nan, np.float32)
        if encoding.absent_is_zero:
            units[np.arange(length) >= first[:, None]] = 0
        past = (column >= 0) & (column < length)
        units[observed.series[past], column[past]] = observed.units[past]
        covered = np.broadcast_to(covered, (len(encoding.stores.table), length))
        units[~covered[store]] = np.nan

        def by_series(observations: Arrays) -> Arrays:
            found = {name: np.zeros_like(units) for name in observations}
            for name, values in observations.items():
                found[name][observed.series[past], column[past]] = values[past]
            return found

        def by_store(name: str) -> np.ndarray:
            return _spread_totals(totals, name, encoding.stores.ids, start, width)

        covariates = np.zeros((count, width, observed.covariates.shape[1]), np.float32)
        changes, cross_changes = (np.zeros((count, width, numeric), np.float32) for _ in range(2))
        stocked = by_store("opened").cumsum(axis=1)
        inside = (column >= 0) & (column < width)
        for index in range(covariates.shape[2]):
            covariates[..., index], usual = _fill_covariate(observed, encoding, index, column, length)
            if index < numeric:
                changes[..., index] = encoding.covariates.numbers[index].change(covariates[..., index], usual)
                others = by_store(f"change_{index}")[store]
                others[observed.series[inside], column[inside]] -= observed.changes[inside, index]
                cross_changes[..., index] = others / np.sqrt(np.maximum(stocked - 1, 1))[store]

        sold, trading = by_store("units")[:, :length], (stocked[:, :length] > 0) & covered
        if observed.stockouts:  # a store with empty shelves has not closed
            covered = covered & ((sold > 0) | (by_store("stockouts")[:, :length] == 0))
            trading &= covered
        # Where absent rows are unknown, a total would fall with every row that is missing.
        divisor = trading if encoding.absent_is_zero else by_store("known")[:, :length] * covered
        store_units = (sold / np.where(divisor > 0, divisor, np.nan)).astype(np.float32)
        silent = pd.DataFrame((trading & (sold <= 0)).T).rolling(encoding.closed_after).sum()
        closed = (silent.to_numpy() == encoding.closed_after).T
        numbers, labels = covariates[..., :numeric].copy(), covariates[..., numeric:].astype(np.int32)
        arrays = store, first, units, numbers, changes, cross_changes, labels, store_units, closed
        return cls(observed.keys, start, *arrays, by_series(observed.past), by_series(observed.stockouts))


def _refuse_oversize(series: int, periods: int, depth: int) -> None:
    if (size := series * periods * depth) > MAX_VALUES:
        raise InputError(
            f"sales has {series:,} store-product series over {periods:,} periods, which with its further "
            f"columns make {size:,} values, and the limit is {MAX_VALUES:,}. Set a coarser frequency, "
            "or give a shorter history or fewer products."
        )


def _spread_totals(
    totals: pd.DataFrame, name: str, store_ids: pd.Index, start: int, width: int
) -> np.ndarray:
    """Lay one total out as [store, period]. Series that opened before `start` open in column 0."""
    column = totals["period"].to_numpy(np.int64) - start
    column = column.clip(0) if name == "opened" else column
    inside = (column >= 0) & (column < width)
    position = store_ids.get_indexer(totals["store_id"]) * width + column
    sums = np.bincount(position[inside], totals[name].to_numpy(float)[inside], len(store_ids) * width)
    return sums.reshape(-1, width).astype(np.float32)


def _fill_covariate(
    observed: Observations, encoding: Encoding, index: int, column: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give a covariate's value and usual value for every series and period.

    Nothing marks a filled value. A till writes no row when nothing sells, so a mark would give the outcome
    away in training, and make an unplanned future look like no sales.
    """
    width = length + encoding.horizon
    given = ~np.isnan(observed.covariates[:, index]) & (column < width)
    series, column, values = observed.series[given], column[given], observed.covariates[given, index]
    latest = np.full((len(observed.keys), width), -1)
    np.maximum.at(latest, (series, column.clip(0)), np.arange(len(series)))
    latest = np.maximum.accumulate(latest, axis=1)
    # Zero is a number's training median and a category's blank.
    usual = np.append(observed.usual[given, index], np.float32(0))[latest]

    # Where all stores with a row agree, as in a chain-wide promotion, the others did the same.
    product, products = pd.factorize(observed.keys["product_id"])
    cell, past = product[series] * width + column, (column >= 0) & (column < length)

    def for_each_series(by_cell: pd.Series) -> np.ndarray:
        return by_cell.reindex(range(len(products) * width)).to_numpy(np.float32).reshape(-1, width)[product]

    seen = pd.Series(values[past]).groupby(cell[past]).agg(["min", "max", "size"])
    shared = for_each_series(seen["min"][(seen["min"] == seen["max"]) & (seen["size"] >= AGREEING_STORES)])
    filled = np.where(np.isnan(shared) | (latest < 0), usual, shared)
    filled[series[column >= 0], column[column >= 0]] = values[column >= 0]

    source = encoding.covariates.sources(index, observed.keys["product_id"])[:, None]
    if (source == "own").all():
        return filled, usual
    # The usual value moves only at a row, so it is taken from before any origin that looks at the period.
    earlier, begun = (np.pad(x[:, :length], ((0, 0), (encoding.horizon, 0))) for x in (usual, latest >= 0))
    departure = (values - observed.usual[given, index])[column >= 0]
    if index < len(encoding.covariates.numbers):
        pooled = earlier + for_each_series(pd.Series(departure).groupby(cell[column >= 0]).mean())
    else:
        label = pd.Series(np.where(departure == 0, np.nan, values[column >= 0]))
        pooled = for_each_series(label.groupby(cell[column >= 0]).first(skipna=False))
    inferred = np.where((source == "pooled") & begun & ~np.isnan(pooled), pooled, earlier)
    return np.where(source == "own", filled, inferred), np.where(source == "own", usual, earlier)
