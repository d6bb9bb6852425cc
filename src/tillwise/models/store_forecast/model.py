"""A trained forecaster, which takes the latest raw sales, and can split a limited supply among the stores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd
import torch

from tillwise.data.frames import Remarks, with_columns
from tillwise.data.state import Arrays, Stored
from tillwise.data.strays import body_of, stray_reason
from tillwise.errors import InputError
from tillwise.models.contract import AGGREGATES, Metrics, Model, Tables
from tillwise.models.networks import with_weights
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.dataset import without_strays
from tillwise.models.store_forecast.evaluation import errors
from tillwise.models.store_forecast.forecasts import Forecasts, Intervals, as_rows
from tillwise.models.store_forecast.gcn_lstm import Network, Widths, make_network
from tillwise.models.store_forecast.history import lookback
from tillwise.models.store_forecast.panel import Encoding, Observations, Panel
from tillwise.models.store_forecast.periods import Calendar, distinct_days, refuse_stray_dates
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spec import FORECAST
from tillwise.models.store_forecast.windows import Windows

LOT = ["product_id", "date"]  # what one supply is of


@dataclass
class ForecastModel(Model):
    """A GCN-LSTM, with the encoding of its inputs and the intervals around its forecasts."""

    settings: ForecastSettings
    encoding: Encoding
    widths: Widths
    weights: Annotated[Arrays, Stored("network")]
    intervals: Intervals
    best_epoch: int
    device: str = "cpu"

    @cached_property
    def network(self) -> Network:
        """The trained network, on the CPU."""
        return with_weights(lambda: make_network(self.widths, self.settings), self.weights)

    @property
    def history_periods(self) -> int:
        """How many of the latest periods a forecast depends on."""
        needed = lookback(self.encoding.calendar.seasonality, self.settings.window, self.settings.horizon)
        return max(needed, self.encoding.closed_after)

    def needed_columns(self, table: str) -> list[str]:
        return self.encoding.covariates.names if table == "sales" else []

    def learned_columns(self, table: str) -> list[str]:
        covariates, stores = self.encoding.covariates, self.encoding.store_encoder
        learned = {
            "sales": covariates.names + covariates.past_names,
            "stores": [*stores.numbers, *stores.categories],
        }
        return learned.get(table, [])

    def partial_aggregate(self, task: str, rows: pd.DataFrame) -> pd.DataFrame | None:
        """Give each store's totals by period, then the rows of sales on each day, then the columns given."""
        if rows.empty:
            return None
        days = rows["date"][rows["units"].notna()].dt.normalize().value_counts()
        given = [name for name in self.encoding.covariates.past_names if name in rows]
        parts = [
            Observations.from_rows(rows, self.encoding).store_totals(),
            pd.DataFrame({"day": days.index.astype("datetime64[us]"), "rows": days.to_numpy(float)}),
            pd.DataFrame({"column": pd.Series(given, dtype="str")}),
        ]
        return pd.concat(parts, ignore_index=True)

    def notes(self, task: str, tables: Tables) -> list[str]:
        if AGGREGATES not in tables:
            return []
        remarks, (_, strays) = Remarks(), _days(tables[AGGREGATES])
        remarks.leave_out("sales", stray_reason(strays.index.to_series()), int(strays.sum()))
        given = set(tables[AGGREGATES]["column"].dropna())
        if absent := [name for name in self.encoding.covariates.past_names if name not in given]:
            remarks.note(f"sales lacks {', '.join(absent)}, whose past is taken to have been as usual.")
        return remarks.sentences()

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        if (sales := tables["sales"]).empty:
            return _no_forecasts()
        days, strays = _days(tables[AGGREGATES])
        start, last = self._history(days)
        totals = tables[AGGREGATES].dropna(subset="store_id")
        if len(strays):
            sales = sales[sales["units"].isna() | ~sales["date"].dt.normalize().isin(strays.index)]
            # Earlier totals stay, since they say when series opened, and their units fall before `start`.
            totals = totals[
                (totals["known"] == 0) | (totals["period"] <= self.encoding.calendar.periods(days[-1]))
            ]
            if sales.empty:
                return _no_forecasts()
        stores = self.encoding.stores
        if "stores" in tables:
            stores = stores.updated(tables["stores"], self.settings.radius_km)
        encoding = replace(self.encoding, stores=stores.including(totals["store_id"]))
        observed = Observations.from_rows(sales, encoding)
        panel = Panel.build(observed, totals, encoding, start, last)

        origin = panel.length - 1
        windows = Windows(panel, encoding, self.settings.window, torch.device("cpu"))
        forecasts = Forecasts.of(self.network, windows, [origin])
        # A series with no row for this long is no longer stocked, though it may look as blank as a new one.
        latest = np.maximum.reduceat(observed.period, np.flatnonzero(observed.is_first))
        is_open = panel.is_open([origin])[:, 0] & (latest > last - encoding.calendar.seasonality.memory)
        selling = is_open[:, None] & (origin + 1 + np.arange(encoding.horizon) >= panel.first[:, None])
        lower, upper = self.intervals.around(forecasts)
        columns = {"forecast": forecasts.mean, "lower": lower, "upper": upper}
        columns = {name: values * selling[:, None] for name, values in columns.items()}
        rows = as_rows(panel, encoding, [origin], np.ones_like(lower, bool), columns)
        status = np.where(is_open, np.where(panel.first > origin, "new", "open"), "closed")
        rows["status"] = np.repeat(status, encoding.horizon)
        if "supply" in tables:
            rows["allocation"] = allocate(rows, tables["supply"], encoding.calendar)
        return rows

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        calendar, sales = (
            self.encoding.calendar,
            without_strays(tables["sales"], Remarks()).dropna(subset="units"),
        )
        if sales.empty or scored.empty:
            return {}
        first, last = calendar.whole_periods(distinct_days(sales["date"]))
        due = scored.assign(period=calendar.periods(scored["date"]))
        due = due[due["period"].between(first, last) & (due["status"] != "closed")]
        # An input that covers other stores or products says nothing of these.
        due = due.merge(sales[SERIES].drop_duplicates())
        dated = sales.assign(period=calendar.periods(sales["date"]))
        sold = dated.groupby([*SERIES, "period"])["units"].sum()
        units = due.join(sold, on=[*SERIES, "period"])["units"]
        actual = (units.fillna(0) if self.encoding.absent_is_zero else units).to_numpy()
        return errors(actual, due["forecast"].to_numpy(), (due["lower"].to_numpy(), due["upper"].to_numpy()))

    def _history(self, days: np.ndarray) -> tuple[int, int]:
        """Find the first and last periods to read, from the days that have sales."""
        calendar = self.encoding.calendar
        refuse_stray_dates(days)
        calendar.refuse_other_spacing(days)
        first, last = calendar.whole_periods(days)
        if last < first:
            raise InputError(f"sales covers no whole {calendar.seasonality.noun}. Give a longer history.")
        return max(first, last + 1 - self.history_periods), last


def _days(aggregates: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """Give the whole input's days with sales, and apart from them the stray days, with their rows."""
    rows = aggregates.groupby("day")["rows"].sum()
    if rows.empty:
        raise InputError(
            "Column 'units' of sales is empty in every row. Give the latest sales with the plan."
        )
    days = rows.index.to_numpy().astype("datetime64[D]")
    first, last = body_of(days, rows.to_numpy())
    inside = (first <= days) & (days <= last)
    return days[inside], rows[~inside]


def _no_forecasts() -> pd.DataFrame:
    columns = (column for column in FORECAST.outputs if not column.optional)
    return with_columns(pd.DataFrame(), columns).astype({"horizon": int})


def allocate(forecasts: pd.DataFrame, supply: pd.DataFrame, calendar: Calendar) -> pd.Series:
    """Split each lot's supply in whole units, by largest remainder. A row with no supply gets NaN."""
    dated = supply.assign(date=calendar.labels(calendar.periods(supply["date"])))
    first, last = forecasts["date"].min(), forecasts["date"].max()
    if len(supply) and not dated["date"].between(first, last).any():
        raise InputError(
            f"No date of supply falls in the periods forecast, {first:%Y-%m-%d} to {last:%Y-%m-%d}. "
            "Date the supply within them, or give newer sales."
        )
    units = np.floor(forecasts[LOT].join(dated.groupby(LOT)["units"].sum(), on=LOT)["units"])
    lot = forecasts.groupby(LOT).ngroup()
    demand = forecasts["forecast"].groupby(lot).transform("sum")
    # Where every store is closed, nothing is sent.
    units = units.mask(units.notna() & (demand == 0), 0)
    quota = units * forecasts["forecast"] / demand.mask(demand == 0, 1)
    whole = np.floor(quota)
    spare = units - whole.groupby(lot).transform("sum")
    return whole + ((quota - whole).groupby(lot).rank(method="first", ascending=False) <= spare)


MODEL = ForecastModel
