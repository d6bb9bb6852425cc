"""What if: the same sales under another plan."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import among
from tillwise.errors import InputError, suggest
from tillwise.models.store_forecast.covariates import CORE, SERIES
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.ids import known_ids

ROW = "scenario row"
_CELL = [*SERIES, "period"]


@dataclass(frozen=True)
class Scenario:
    rows: pd.DataFrame  # both ids, which may be blank, the date, its period and the planned columns given
    ignored: list[str]  # columns with values, which are not planned ones
    encoding: Encoding

    @classmethod
    def of(cls, table: pd.DataFrame, encoding: Encoding) -> Self:
        table = table[table["units"].isna()] if "units" in table else table
        planned = encoding.covariates.names
        given = [name for name in table.columns.drop(CORE, errors="ignore") if table[name].notna().any()]
        if not (names := [name for name in given if name in planned]):
            if not planned:
                raise InputError(
                    "This version has no planned column for a scenario to change. Train on sales with a "
                    "price or a promotion."
                )
            hint = suggest(given[0], planned) if given else f"Give it one of {', '.join(planned)}."
            raise InputError(f"scenario has no future row with a value in a planned column. {hint}")
        ignored = [name for name in given if name not in planned]
        strange = [
            name for name in ignored if name not in encoding.covariates.past_names + encoding.stockouts.names
        ]
        for name in (
            name
            for name, ids in known_ids(encoding).items()
            if strange and name not in table and len(ids) > 1
        ):
            raise InputError(
                f"scenario has no {name}, so it would change them all, and its column '{strange[0]}' is not "
                f"planned. Remove that column, or add --column 'scenario.{name}={strange[0]}'."
            )
        rows = table.reindex(columns=[*SERIES, "date", *names]).astype(dict.fromkeys(SERIES, "str"))
        rows = rows.assign(date=rows["date"].dt.normalize(), period=encoding.calendar.periods(rows["date"]))
        return cls(rows, ignored, encoding)

    @property
    def names(self) -> list[str]:
        return [name for name in self.encoding.covariates.names if name in self.rows]

    def cells(self, sales: pd.DataFrame) -> pd.DataFrame:
        """Give a row for each series of `sales` that a row names. Those that name more ids come later."""
        series, rows = sales[SERIES].drop_duplicates(), self.rows.rename_axis(ROW).reset_index()
        parts = []
        for ids in ([], ["store_id"], ["product_id"], SERIES):
            blank = [name for name in SERIES if name not in ids]
            naming = rows[rows[ids].notna().all(axis=1) & rows[blank].isna().all(axis=1)].drop(columns=blank)
            parts.append(naming.merge(series, on=ids) if ids else naming.merge(series, "cross"))
        return pd.concat(parts, ignore_index=True)

    def applied(self, sales: pd.DataFrame) -> pd.DataFrame:
        """Write the values over the plan's rows of their day, or else of their period, or else add rows."""
        calendar, cells = self.encoding.calendar, self.cells(sales)
        # A row for all stores must not open one before its time.
        opening = (
            pd.Series(calendar.periods(sales["date"]), sales.index)
            .groupby([sales[name] for name in SERIES])
            .min()
        )
        cells = cells[cells["period"] >= cells.join(opening.rename("opening"), on=SERIES)["opening"]]
        values = cells.groupby([*_CELL, "date"], as_index=False)[self.names].last()
        future = sales[sales["units"].isna()]
        plan = future[SERIES].assign(
            period=calendar.periods(future["date"]), date=future["date"].dt.normalize()
        )
        same_day, same_period = (among(values, plan, key) for key in ([*_CELL, "date"], _CELL))
        # A period's own date, with no other of its days, speaks for all of it.
        same_day &= (
            values.duplicated(_CELL, keep=False).to_numpy()
            | (values["date"] != calendar.labels(values["period"])).to_numpy()
        )
        sales = sales.copy()
        for chosen, key in ((same_period & ~same_day, _CELL), (same_day, [*_CELL, "date"])):
            found = plan.join(values[chosen].groupby(key)[self.names].last(), on=key)
            sales[self.names] = found[self.names].reindex(sales.index).fillna(sales[self.names])
        return pd.concat([sales, values[~same_period].drop(columns="period")], ignore_index=True)

    def extrapolated(self, sales: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
        """List the series and dates given a value whose effect their product's `seen` rows cannot show."""
        covariates, cells = self.encoding.covariates, self.cells(sales)
        seen = seen[seen["units"].notna()]
        ours, theirs, products = (
            covariates.encode(cells.assign(units=np.nan)),
            covariates.encode(seen),
            cells["product_id"],
        )
        outside = np.zeros(len(cells), bool)
        for name in self.names:
            index = covariates.names.index(name)
            if index < len(covariates.numbers):
                reach = (
                    theirs[name]
                    .groupby(seen["product_id"])
                    .agg(["min", "max"])
                    .reindex(products)
                    .set_axis(cells.index)
                )
                inside = ours[name].between(reach["min"], reach["max"]).to_numpy()
            else:
                inside = among(
                    cells.assign(code=ours[name]), seen.assign(code=theirs[name]), ["product_id", "code"]
                )
            outside |= cells[name].notna().to_numpy() & ~(
                inside & (covariates.sources(index, products) != "usual")
            )
        return cells.loc[outside, SERIES].assign(date=self.encoding.calendar.labels(cells["period"][outside]))

    def notes(self, matched: pd.Series, last: int) -> list[str]:
        """Say what is left out, given the rows that `matched` a series and the `last` period with sales."""
        calendar, rows = self.encoding.calendar, self.rows
        start, end = pd.DatetimeIndex(calendar.labels([last + 1, last + self.encoding.horizon]))
        late, unknown = rows["period"] > last + self.encoding.horizon, ~rows.index.isin(matched)
        if (rows["period"] <= last).any() or late.all():
            raise InputError(
                f"scenario runs from {rows['date'].min():%Y-%m-%d} to {rows['date'].max():%Y-%m-%d}, and the "
                f"periods forecast from {start:%Y-%m-%d} to {end:%Y-%m-%d}. Date its rows within them."
            )
        if unknown.all():
            raise InputError(
                "No row of scenario names a series of sales. Write the ids the same way in both."
            )
        counts = {
            f"dated after {end:%Y-%m-%d}": late.sum(),
            "for no series of sales": (unknown & ~late).sum(),
        }
        notes = [f"scenario: left out {count:,}: {why}." for why, count in counts.items() if count]
        return notes + [
            f"Column '{name}' of scenario is not planned, and changes nothing." for name in self.ignored
        ]


def compared(planned: pd.DataFrame, changed: pd.DataFrame, extrapolated: pd.DataFrame) -> pd.DataFrame:
    """Put the scenario's answer beside the plan's, which has the same rows."""
    ordering = "order_quantity" in planned
    rows = planned.assign(
        scenario_forecast=changed["forecast"],
        change=changed["forecast"] - planned["forecast"],
        extrapolated=among(planned, extrapolated, SERIES if ordering else [*SERIES, "date"]),
    )
    return rows.assign(scenario_order_quantity=changed["order_quantity"]) if ordering else rows
