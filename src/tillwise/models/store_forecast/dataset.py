"""From the user's tables to a panel, its encoding and its split."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_shared_ids
from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import store_sales
from tillwise.data.state import Stored
from tillwise.data.strays import is_stray, stray_reason
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.store_forecast.covariates import CORE
from tillwise.models.store_forecast.coverage import RowPattern
from tillwise.models.store_forecast.lift import fit_lift
from tillwise.models.store_forecast.panel import Encoding, Observations, Panel
from tillwise.models.store_forecast.periods import Calendar, distinct_days
from tillwise.models.store_forecast.roles import assign_roles
from tillwise.models.store_forecast.settings import DataSettings
from tillwise.models.store_forecast.stores import PLACE, StoreEncoder, Stores, read_merchant_graph

MIN_TRAINING_PERIODS = 4


@dataclass(frozen=True)
class Split:
    """The panel's columns at which validation and the test begin, and at which it ends."""

    validation: int
    test: int
    end: int

    @property
    def validated(self) -> range:
        return range(self.validation, self.test)

    @property
    def tested(self) -> range:
        return range(self.test, self.end)

    @classmethod
    def of(cls, length: int, settings: DataSettings, calendar: Calendar) -> Self:
        """Split `length` periods by time, or refuse too few."""
        seasonality, horizon = calendar.seasonality, settings.horizon
        usual = max(horizon, min(seasonality.test_periods, length // 5))
        tested = settings.test_periods or usual
        if tested < horizon:
            raise InputError(f"test_periods ({tested}) must be at least horizon ({horizon}).")
        validated = max(horizon, min(seasonality.test_periods, (length - tested) // 5))
        if length < (needed := tested + validated + horizon + MIN_TRAINING_PERIODS):
            raise InputError(
                f"sales covers {length} whole {seasonality.noun}s, and {needed} are needed to train, "
                "validate and test. Give a longer history, or lower horizon or test_periods."
            )
        return cls(length - tested - validated, length - tested, length)


@dataclass(frozen=True)
class ForecastDataset(Dataset):
    """The sales as a panel, split by time, and encoded by what the training periods show."""

    encoding: Encoding
    panel: Annotated[Panel, Stored(inline=True)]
    split: Split
    listed_stores: int  # the first rows of `encoding.stores`; the others appear only in sales
    example: pd.DataFrame  # a few raw rows of sales

    @classmethod
    def from_tables(cls, tables: Tables, settings: DataSettings) -> Self:
        remarks = Remarks()
        sales = without_strays(tables["sales"], remarks)
        sold = sales["units"].notna().to_numpy()
        if not (sales["units"] > 0).any():
            raise InputError(
                "Column 'units' of sales has no value above zero, so there is nothing to learn from."
            )
        dates = sales["date"][sold]
        calendar = Calendar.fit(dates, None if settings.frequency == "auto" else settings.frequency)
        start, last = calendar.whole_periods(distinct_days(dates))
        split = Split.of(max(last - start + 1, 0), settings, calendar)

        column, noun = calendar.periods(sales["date"]) - start, calendar.seasonality.noun
        early, future, too_far = column < 0, column >= split.end, column >= split.end + settings.horizon
        remarks.leave_out("sales", f"before the first whole {noun}", early.sum())
        remarks.leave_out("sales", f"in the incomplete last {noun}", (sold & future).sum())
        remarks.leave_out("sales", "planned for beyond the horizon", (~sold & too_far).sum())
        training = ~early & (column < split.validation)
        if not (typical := float(sales["units"][training].clip(lower=0).mean())) > 0:
            raise InputError(
                f"Nothing was sold in the first {split.validation} {noun}s of sales. Remove those rows."
            )
        pattern = RowPattern(
            sales[training], column[training], calendar.frequency == "daily", settings.absent == "zero"
        )
        covariates = assign_roles(sales, pattern, ~sold & future, settings.known_ahead, remarks)

        cutoff = calendar.labels(start + split.validation - 1)
        store_encoder, listed = _fit_stores(tables, cutoff, settings, remarks)
        encoding = Encoding(
            calendar,
            covariates,
            store_encoder,
            listed.including(sales["store_id"]),
            sorted(sales["product_id"].unique()),
            typical,
            annual=split.validation >= 2 * calendar.seasonality.year,
            absent_is_zero=settings.absent == "zero",
            closed_after=settings.closed_after or calendar.seasonality.closed_after,
            horizon=settings.horizon,
        )
        observed = Observations.from_rows(sales[~early & ~too_far], encoding)
        panel = Panel.build(observed, observed.store_totals(), encoding, start, last)
        encoding = replace(encoding, lift=fit_lift(panel, encoding, split.validation))
        remarks.note(*_describe(encoding, panel, observed))

        recent = (column >= column[sold & ~future].max() - 7) & ~too_far
        example = _best_seller(sales.loc[recent, CORE + covariates.names + covariates.past_names])
        return cls(encoding, panel, split, len(listed.table), example, remarks=remarks)

    def examples(self) -> dict[str, Tables]:
        return {"forecast": {"sales": self.example}}

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        return {"sales": store_sales(shop), "stores": shop.stores}


def without_strays(sales: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Leave out and count the sales with stray dates. A plan, whose units are empty, may lie anywhere."""
    stray = is_stray(sales["date"].where(sales["units"].notna()))
    return remarks.drop(sales, stray, "sales", stray_reason(sales["date"][stray])).reset_index(drop=True)


def _fit_stores(
    tables: Tables, cutoff: np.ndarray, settings: DataSettings, remarks: Remarks
) -> tuple[StoreEncoder, Stores]:
    """Encode and link the listed stores, with what any merchant graph knew by the date `cutoff`."""
    table, pairs = tables["stores"].sort_values("store_id", ignore_index=True), None
    require_shared_ids(tables["sales"]["store_id"], "sales", table["store_id"], "stores")
    if "graph" in tables:
        table, pairs = read_merchant_graph(tables["graph"], table, cutoff, settings.links)
    encoder = StoreEncoder.fit(table, remarks)
    table = table[[*PLACE, *encoder.numbers, *encoder.categories]]
    return encoder, Stores.link(table, settings.radius_km, pairs)


def _best_seller(sales: pd.DataFrame) -> pd.DataFrame:
    """Keep the product of the largest row, in the three stores that sell most of it."""
    sales = sales[sales["product_id"] == sales["product_id"][sales["units"].idxmax()]]
    busiest = sales.groupby("store_id")["units"].sum().nlargest(3).index
    return sales[sales["store_id"].isin(busiest)].reset_index(drop=True)


def _describe(encoding: Encoding, panel: Panel, observed: Observations) -> list[str]:
    """Write the notes that say how the rows were read."""
    calendar, names = encoding.calendar, encoding.covariates.names
    first, last = pd.DatetimeIndex(calendar.labels([panel.start, panel.start + panel.length - 1]))
    present = (observed.period < panel.start + panel.length).sum()
    absent = 1 - present / (panel.length - panel.first).clip(0).sum()
    notes = [
        f"{len(panel.keys):,} store-product series over {panel.length:,} {calendar.seasonality.noun}s, "
        f"from {first:%Y-%m-%d} to {last:%Y-%m-%d}."
    ]
    if absent:
        meaning = "no sales" if encoding.absent_is_zero else "unknown"
        notes.append(
            f"{absent:.1%} of their {calendar.seasonality.noun}s have no row, and count as {meaning}."
        )
    if names:
        notes.append(f"Taken as known ahead: {', '.join(names)}. Plan them in future rows with empty units.")
    return notes


DATASET = ForecastDataset
