"""The training rows that a version keeps, and puts before the rows that it is given to score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.state import Stored
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.packed import PackedRows
from tillwise.models.store_forecast.periods import Calendar, distinct_days

_CELL = ["store_id", "period"]


@dataclass(frozen=True)
class Archive:
    """Whole periods of sales, as they were read. A version from release 0.1.0 has none."""

    rows: Annotated[PackedRows, Stored(prefix="sales.")]
    totals: pd.DataFrame  # their `store_totals`
    first: int  # period
    last: int

    @classmethod
    def empty(cls) -> Self:
        return cls(PackedRows.of(pd.DataFrame()), pd.DataFrame(), 2**31, -(2**31))

    def until(self, last: int, calendar: Calendar) -> Self:
        """Keep the periods up to `last`."""
        if last >= self.last:
            return self
        rows = self.rows.by_row("date", calendar.periods(self.rows.levels["date"]) <= last)
        totals = self.totals[self.totals["period"] <= last].reset_index(drop=True)
        return type(self)(self.rows.only(rows), totals, self.first, last)

    @cached_property
    def _by_product(self) -> dict[str, np.ndarray]:
        if not self.rows:
            return {}
        codes = self.rows.codes["product_id"].to_numpy()
        rows = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        return {
            product: own
            for product, own in zip(self.rows.levels["product_id"], rows, strict=False)
            if len(own)
        }

    @cached_property
    def days(self) -> np.ndarray:
        """The distinct days of its rows."""
        return distinct_days(self.rows.distinct(["date"])["date"]) if self.rows else np.array([], "M8[D]")

    @cached_property
    def series(self) -> pd.DataFrame:
        return self.rows.distinct(SERIES)

    @cached_property
    def series_by_product(self) -> pd.Series:
        return self.series["product_id"].value_counts()

    def selling(self, encoding: Encoding) -> int:
        """Count the series that sold shortly before its end."""
        since = encoding.calendar.labels(self.last + 1 - encoding.closed_after)
        rows, levels = self.rows, self.rows.levels
        sold = rows.by_row("date", levels["date"] >= since) & rows.by_row("units", levels["units"] > 0)
        return len(rows.only(sold, SERIES).distinct(SERIES))

    @property
    def products(self) -> list[str]:
        return list(self._by_product)

    def of_products(self, products: np.ndarray | list[str]) -> pd.DataFrame:
        found = [self._by_product[product] for product in products if product in self._by_product]
        return self.rows.unpack(np.concatenate(found) if found else slice(0))

    def before(self, given: pd.DataFrame, kept: pd.DataFrame, calendar: Calendar) -> pd.DataFrame:
        """Put `kept` rows before those given, which replace them from each series' first period on.

        A series with far fewer rows given than kept since then has had a late correction, and not its history
        rewritten. Its rows replace only those of the same day.
        """
        if kept.empty:
            return given
        periods = pd.Series(calendar.periods(given["date"]), given.index)
        by_series = periods.where(periods >= self.first).groupby([given[name] for name in SERIES])
        # An export of days may begin in the middle of a week, so its first week is taken from the archive.
        cut = (by_series.min() + calendar.summed).clip(upper=self.last + 1).rename("cut")
        overlaps = calendar.periods(kept["date"]) >= kept[SERIES].join(cut, on=SERIES)["cut"]
        rewritten = cut.index.isin(_series(kept))
        rewritten &= (
            kept[overlaps].groupby(SERIES).size().reindex(cut.index, fill_value=0) <= 2 * by_series.count()
        )
        kept_cut, given_cut = (rows[SERIES].join(cut[rewritten], on=SERIES)["cut"] for rows in (kept, given))
        corrected = (overlaps & kept_cut.isna()).to_numpy(copy=True)
        corrected[corrected] = _days(kept[corrected]).isin(_days(given[given_cut.isna()]))
        kept = kept[~(overlaps & kept_cut.notna()) & ~corrected]
        return pd.concat([kept, given[~periods.between(self.first, given_cut - 1)]], ignore_index=True)

    def completed(self, totals: pd.DataFrame, of_given: pd.DataFrame, memory: int) -> pd.DataFrame:
        """Add the products that were not given to the stores' `totals`.

        `of_given` are the archive's totals for those that were. Past its end, the other products are
        taken to keep their recent share of each store.
        """
        whole = self.totals.groupby(_CELL).sum().astype(float)
        part = of_given.groupby(_CELL).sum().reindex(whole.index, columns=whole.columns, fill_value=0)
        recent = whole.index.get_level_values("period") > self.last - memory
        sums, shares = (
            each.loc[recent, ["units", "known"]].groupby("store_id").sum() for each in (whole, part)
        )
        scale = (sums / shares.where(shares > 0)).reindex(totals["store_id"]).fillna(1).to_numpy()
        later = (totals["period"] > self.last).to_numpy()[:, None]
        scaled = totals[["units", "known"]].astype(float) * np.where(later, scale, 1)
        return pd.concat([totals.assign(**scaled), (whole - part).round(6).reset_index()], ignore_index=True)


def _series(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(rows[SERIES].drop_duplicates())


def _days(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(rows[SERIES].assign(day=rows["date"].dt.normalize()))
