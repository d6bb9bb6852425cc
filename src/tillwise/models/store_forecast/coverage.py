"""Keeps a planned column from telling whether anything was sold.

A till writes no row when nothing sells, so an unusual price on a row proves a sale. A series' own values are
therefore read only where nearly every period has one, whether or not it sold.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import pandas as pd

# The series' own rows; those of its product in all stores; or none, which leaves its usual value.
Source = Literal["own", "pooled", "usual"]
# A gap looks like a period in which the value stayed the same, so it must be rare among those. The lift that
# gaps can feign is then at most MAX_GAPS.
MAX_GAPS, NEGLIGIBLE_GAPS = 0.05, 0.002


@dataclass(frozen=True)
class Coverage:
    """Where each product's values of one planned column are read from."""

    default: Source = "own"
    exceptions: dict[str, Source] = field(default_factory=dict)  # by product
    needs_sale: bool = False  # a row that sold nothing holds only a placeholder

    @classmethod
    def of(cls, sources: pd.Series, needs_sale: bool) -> Self:
        """Take the source of each product."""
        default = sources.mode()[0]
        return cls(default, sources[sources != default].to_dict(), needs_sale)

    def sources(self, products: pd.Series) -> np.ndarray:
        return products.map(self.exceptions).astype(object).fillna(self.default).to_numpy()


@dataclass(frozen=True)
class Cells:
    """The periods in which each group of rows, such as a series, has any."""

    of_row: np.ndarray
    group: np.ndarray
    product: np.ndarray
    following: np.ndarray  # the cell of the next trading period, or -1 if it has no row
    judged: np.ndarray  # whether the rows reach that period

    @classmethod
    def of(cls, group: np.ndarray, product: np.ndarray, period: np.ndarray, step: np.ndarray) -> Self:
        """Collect rows, each of which is `step` periods before the next trading one."""
        key = group * (period.max() + step.max() + 1) + period
        keys, row, of_row = np.unique(key, return_index=True, return_inverse=True)
        following = pd.Index(keys).get_indexer(keys + step[row])
        return cls(of_row, group[row], product[row], following, (period + step)[row] <= period.max())

    def holding(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_row, rows) > 0

    def share(self, cells: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Give, for each product, the share of some cells `among` others, or NaN if it has none of those."""
        return (
            pd.Series(cells).where(among & self.judged).astype(float).groupby(self.product).mean().to_numpy()
        )

    def gaps(self, values: np.ndarray, unsold: np.ndarray, absent_is_zero: bool) -> np.ndarray:
        """Measure how often a value is followed by a period with no sale and no value.

        Counting from the values leaves out long silences, which the past foretells anyway.
        """
        has_value = self.holding(~np.isnan(values))
        is_gap = np.append(~has_value & ~self.holding(~unsold), absent_is_zero)
        return self.share(is_gap[self.following], has_value)

    def steadiness(self, values: np.ndarray) -> np.ndarray:
        """Measure how often a value is the same in the following period."""
        now = pd.Series(values).groupby(self.of_row).first().to_numpy()
        then = np.append(now, np.nan)[self.following]
        return np.nan_to_num(self.share(now == then, ~np.isnan(now + then)))


class RowPattern:
    """Which periods of the training rows have a row, and which of those a sale."""

    def __init__(self, rows: pd.DataFrame, period: np.ndarray, daily: bool, absent_is_zero: bool) -> None:
        store = pd.factorize(rows["store_id"])[0]
        product, self._products = pd.factorize(rows["product_id"])
        self.series = pd.factorize(product * (store.max() + 1) + store)[0]
        self.rows, self._units, self._absent_is_zero = rows, rows["units"], absent_is_zero
        self._unsold = (rows["units"] <= 0).to_numpy()

        def cells(group: np.ndarray, shop: np.ndarray) -> Cells:
            return Cells.of(
                group, product, period, _trading_steps(shop, period) if daily else np.ones_like(period)
            )

        self._own, self._pooled = cells(self.series, store), cells(product, np.zeros_like(store))

    @property
    def rows_vary(self) -> bool:
        """Whether a period has more rows at some times than at others, as it has when each is a sale."""
        rows = pd.Series(np.bincount(self._own.of_row))
        return bool(((rows / rows.groupby(self._own.group).transform("median") - 1).abs() > 0.2).mean() > 0.1)

    def sources(self, values: np.ndarray, needs_sale: bool) -> pd.Series:
        """Choose each product's source for an encoded column."""
        values = np.where(needs_sale & self._unsold, np.nan, values)
        limit = np.maximum(MAX_GAPS * self._own.steadiness(values), NEGLIGIBLE_GAPS)
        own, pooled = (
            c.gaps(values, self._unsold, self._absent_is_zero) < limit for c in (self._own, self._pooled)
        )
        return pd.Series(np.select([own, pooled], ["own", "pooled"], "usual"), self._products)

    def needs_sale(self, values: pd.Series) -> bool:
        """Tell whether the rows that sold nothing hold a placeholder, as when gaps were filled with zeros."""
        sold, unsold = self._units > 0, self._units == 0
        if not unsold.any():
            return False
        filler, commonest = (values[rows].value_counts(dropna=False).index[0] for rows in (unsold, sold))
        if not (pd.isna(filler) or filler in (0, commonest)):
            return False
        other = values.notna() & (values != filler)
        # A promotion that triples sales seldom sells nothing either, so allow for its lift.
        size = self._units[sold] / self._units[sold].groupby(self.series[sold]).transform("mean")
        lift = np.fmax(1, size[other[sold]].mean() / size[~other[sold]].mean())
        chance = unsold.groupby(self.series).transform("mean") ** lift
        expected = chance[other].sum()
        return bool(expected >= 5 and (other & unsold).sum() < 0.02 * expected)


def _trading_steps(shop: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Count the days from each row to the next weekday on which its shop ever has one."""
    trades = np.zeros((shop.max() + 1, 7), bool)
    trades[shop, day % 7] = True
    ahead = trades[:, (np.arange(7)[:, None] + np.arange(1, 8)) % 7]
    return ahead.argmax(axis=2)[shop, day % 7] + 1
