"""Turns rows to score into a panel. Chunks are cut by product, so each first sums up what the others need."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.strays import FEW_ROWS, LEAST_DAYS, body_of, stray_reason
from tillwise.errors import InputError
from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.covariates import CORE, SERIES
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.observations import Observations, store_totals
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import refuse_stray_dates
from tillwise.models.store_forecast.plan import plan_by_weekday, planned_rows, unplanned
from tillwise.models.store_forecast.sampling import product_blocks

_PART = "part"


def summarise(rows: pd.DataFrame, encoding: Encoding, archive: Archive, with_rows: bool) -> pd.DataFrame:
    """Give one chunk's aggregates: several small tables side by side, each under its own prefix."""
    kept, sold = archive.of_products(rows["product_id"].unique()), rows["units"].notna()
    periods = encoding.calendar.periods(rows["date"][~sold])
    unrecorded = (
        kept.loc[kept["units"].isna(), CORE[:3]].drop_duplicates() if len(kept) else rows[CORE[:3]][:0]
    )
    in_the_past = rows.loc[~sold, CORE[:3]].merge(unrecorded, "left", indicator=True)["_merge"] == "both"
    joined = archive.before(encoding.stockouts.recalled(rows, kept), kept, encoding.calendar)
    parts = {
        "totals": store_totals(joined, encoding),
        "days": rows["date"][sold].dt.normalize().value_counts().rename("rows").reset_index(),
        "stores": rows[["store_id"]].drop_duplicates(),
        "products": rows[SERIES].drop_duplicates().groupby("product_id", as_index=False).size(),
        "columns": pd.DataFrame({"name": pd.Series(rows.columns, dtype="str")}),
        "plan": planned_rows(rows, encoding),
        "blanks": pd.DataFrame({"period": periods, "plan": ~in_the_past})
        .groupby("period", as_index=False)
        .sum(),
    }
    if 0 < len(kept) < len(archive.rows):
        parts["kept"] = store_totals(kept, encoding)
    if with_rows:
        parts["rows"] = rows
    stacked = (part.add_prefix(f"{name}:").assign(**{_PART: name}) for name, part in parts.items())
    return pd.concat(stacked, ignore_index=True)


@dataclass(frozen=True)
class Request:
    """What the aggregates of all chunks say of the whole input."""

    aggregates: pd.DataFrame
    encoding: Encoding
    archive: Archive

    def part(self, name: str) -> pd.DataFrame:
        columns = {c: c.removeprefix(f"{name}:") for c in self.aggregates if c.startswith(f"{name}:")}
        return self.aggregates.loc[self.aggregates[_PART] == name, list(columns)].rename(columns=columns)

    @cached_property
    def _rows_by_day(self) -> pd.Series:
        return self.part("days").groupby("date")["rows"].sum()

    @cached_property
    def _days(self) -> tuple[np.ndarray, pd.Series]:
        """The days with sales, and apart from them the stray days, with their rows."""
        rows = self._rows_by_day
        if rows.empty:
            raise InputError(
                "Column 'units' of sales is empty in every row. Give the latest sales with the plan."
            )
        days = rows.index.to_numpy().astype("datetime64[D]")
        # A day or two cannot show the usual gap between days, so the archive's last ones lead up to them.
        known = self.archive.days[-2 * LEAST_DAYS :] if len(days) <= LEAST_DAYS else days[:0]
        lead = (known + (days[0] - known[-1]))[:-1] if len(known) else known
        first, last = body_of(np.append(lead, days), np.pad(rows.to_numpy(), (len(lead), 0), "edge"))
        inside = (first <= days) & (days <= last)
        return days[inside], rows[~inside]

    @cached_property
    def periods(self) -> tuple[int, int]:
        """The first and last whole periods that were given."""
        calendar, days = self.encoding.calendar, self._days[0]
        refuse_stray_dates(days)
        calendar.refuse_other_spacing(days)
        first, last = calendar.whole_periods(self._without_corrections(days), self.archive.days)
        if last < first and last > self.archive.last:
            raise InputError(f"sales covers no whole {calendar.seasonality.noun}. Give a longer history.")
        # Empty units that training also saw, in a period that it had reached, are a gap and not a plan.
        plan = self.part("blanks").groupby("period")["plan"].sum()
        while plan.get(last + 1) == 0:
            last += 1
        return first, last

    @property
    def next_day(self) -> np.datetime64:
        """The first day without sales, which lies within the first period forecast if that has begun."""
        calendar = self.encoding.calendar
        first = calendar.labels([self.periods[1] + 1])[0]
        return max(first, (self._days[0][-1] + 1).astype(first.dtype)) if calendar.summed else first

    @property
    def elapsed(self) -> float:
        """The share of the first period forecast that has already passed."""
        first, second = self.encoding.calendar.labels(self.periods[1] + np.array([1, 2]))
        return float((self.next_day - first) / (second - first))

    @cached_property
    def _unplanned(self) -> pd.DataFrame:
        return unplanned(self.part("plan"), self.periods[1], self.encoding.horizon)

    def _without_corrections(self, days: np.ndarray) -> np.ndarray:
        """Drop a few lone rows well before the others, which do not mean that the days between were empty."""
        rows = self._rows_by_day[days.astype("M8[us]")].cumsum().to_numpy()
        usual = np.diff(self.archive.days[-30:]).max(initial=0)
        lone = np.flatnonzero(
            (rows[:-1] <= FEW_ROWS) & (np.diff(days) > 3 * usual) & (len(self.archive.days) > 1)
        )
        return days[lone.max(initial=-1) + 1 :] if rows[-1] > 4 * FEW_ROWS else days

    def without_strays(self, sales: pd.DataFrame) -> pd.DataFrame:
        strays = self._days[1].index
        return (
            sales[sales["units"].isna() | ~sales["date"].dt.normalize().isin(strays)]
            if len(strays)
            else sales
        )

    def notes(self, ordering: bool) -> list[str]:
        covariates, strays, remarks = self.encoding.covariates, self._days[1], Remarks()
        remarks.leave_out("sales", stray_reason(strays.index.to_series()), int(strays.sum()))
        given, noun = set(self.part("columns")["name"]), self.encoding.calendar.seasonality.noun
        if absent := [name for name in covariates.past_names if name not in given]:
            remarks.note(f"sales lacks {', '.join(absent)}, whose past is taken to have been as usual.")
        (first, last), horizon = self.periods, self.encoding.horizon
        if (marks := self.encoding.stockouts.name) and marks not in given and last > self.archive.last:
            remarks.note(
                f"sales lacks {marks}, so nothing is taken to have been out of stock since training."
            )
        if (silent := self._unplanned.sum()).any():
            names = ", ".join(silent.index[silent > 0])
            remarks.note(
                f"sales has no plan for {names} in {silent.max()} of the {horizon} {noun}s forecast, so "
                "each series keeps its usual value, and the forecast may be far worse than its test. Add "
                "future rows with empty units."
            )
        return remarks.sentences() + (
            self._against_archive(first, last, ordering) if len(self.archive.rows) else []
        )

    def _against_archive(self, first: int, last: int, ordering: bool) -> list[str]:
        remarks, noun = Remarks(), self.encoding.calendar.seasonality.noun
        given = int(self.part("products")["size"].sum())
        if not ordering and 1 < given < (known := self.archive.selling(self.encoding)):
            remarks.note(
                f"Only the {given:,} series given are forecast, where {known:,} were selling in training."
            )
        if last < self.archive.last:
            remarks.note("These sales end before those of training did, and are forecast from their own end.")
        if (gap := first - self.archive.last - 1) > 0:
            remarks.note(
                f"Sales are unknown for {gap} {noun}{'s' * (gap > 1)} between training and these rows."
            )
        return remarks.sentences()

    def blocks(self, sales: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Cut one chunk into parts whose panels are small. A chunk of few rows may name many long series."""
        first, last = self.periods
        return product_blocks(sales, self.archive, last + 1 - min(first, self.archive.first))

    def panel(self, sales: pd.DataFrame, encoding: Encoding) -> tuple[Panel, Encoding]:
        """Lay out one chunk's products, in all stores, with the archive's rows before theirs."""
        archive, (first, last), calendar = self.archive, self.periods, encoding.calendar
        products, given = sales["product_id"].unique(), self.part("products")["product_id"]
        if len(everything := self.part("rows")):
            sales, products = self.without_strays(everything), archive.products
        totals = self.part("totals")
        if not set(given) >= set(archive.products):
            kept = self.part("kept")
            totals = archive.completed(totals, kept if len(kept) else totals[:0], calendar.seasonality.memory)
        # Later strays go, and so does what the archive knows of the periods to be forecast.
        totals = totals[(totals["known"] == 0) | (totals["period"] <= calendar.periods(self._days[0][-1]))]
        encoding = replace(encoding, stores=encoding.stores.including(totals["store_id"]))

        periods = np.arange(min(first, archive.first), last + 1)
        archived = (archive.first <= periods) & (periods <= archive.last)
        reporting = encoding.stores.ids.isin(self.part("stores")["store_id"])
        covered = archived | (reporting[:, None] & (periods >= first))
        kept = archive.of_products(products)
        kept = kept[calendar.periods(kept["date"]) <= last] if len(kept) else kept
        rows = archive.before(encoding.stockouts.recalled(sales, kept), kept, calendar)
        observed = Observations.from_rows(rows, encoding)
        panel = Panel.build(observed, totals, encoding, int(periods[0]), last, covered)
        panel.units[np.ix_(~panel.keys["product_id"].isin(given), ~archived)] = np.nan
        if len(archive.rows):
            plan_by_weekday(panel, calendar, self._unplanned.to_numpy(bool))
        return panel, encoding
