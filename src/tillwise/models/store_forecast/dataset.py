"""From the user's tables to a panel, its encoding and its split."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_shared_ids
from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import store_sales
from tillwise.data.state import State, Stored
from tillwise.data.strays import is_stray, stray_reason
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.attributes import AttributeEncoder, Catalog
from tillwise.models.store_forecast.countries import Countries
from tillwise.models.store_forecast.covariates import CORE, SERIES
from tillwise.models.store_forecast.coverage import RowPattern
from tillwise.models.store_forecast.directory import Directory
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.ids import with_ids
from tillwise.models.store_forecast.observations import Observations, store_totals
from tillwise.models.store_forecast.packed import PackedRows
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Calendar, distinct_days
from tillwise.models.store_forecast.plan import plan_by_weekday, planned_rows, unplanned
from tillwise.models.store_forecast.roles import assign_roles
from tillwise.models.store_forecast.sampling import SHARE_ROWS, sample_products
from tillwise.models.store_forecast.settings import DataSettings, Frequency
from tillwise.models.store_forecast.split import Split
from tillwise.models.store_forecast.stockouts import StockoutColumn
from tillwise.models.store_forecast.stores import PLACE, Stores, read_merchant_graph
from tillwise.preprocessing.attributes import sort_attributes

LEAST_DAYS_FOR_WEEKS = 90


@dataclass(frozen=True)
class ForecastDataset(Dataset):
    """The sales as a panel, split by time, and encoded by what the training periods show."""

    encoding: Encoding
    panel: Annotated[Panel, Stored(inline=True)]
    split: Split
    listed_stores: int  # the first rows of `encoding.stores`; the others appear only in sales
    example: pd.DataFrame  # a few raw rows of sales
    archive: Annotated[Archive, Stored(prefix="archive.")]  # the rows of the panel's periods, for a version
    directory: Annotated[Directory, Stored(prefix="directory.")]
    sampled: bool = False  # whether the panel holds only some of the products

    @classmethod
    def migrate(cls, state: State) -> State:
        from tillwise.models.store_forecast.migrations import dataset_to_format_2

        return dataset_to_format_2(state)

    @classmethod
    def from_tables(cls, tables: Tables, settings: DataSettings) -> Self:
        remarks = Remarks()
        sales = without_strays(with_ids(tables["sales"], remarks), remarks)
        sold = sales["units"].notna().to_numpy()
        if not (sales["units"] > 0).any():
            raise InputError(
                "Column 'units' of sales has no value above zero, so there is nothing to learn from."
            )
        dates = sales["date"][sold]
        usual = _frequency_for_lines(sales) if "orders" in tables else None
        calendar = Calendar.fit(dates, usual if settings.frequency == "auto" else settings.frequency)
        start, last = calendar.whole_periods(distinct_days(dates))
        split = Split.of(max(last - start + 1, 0), settings, calendar.seasonality)

        # A large table is never copied whole. Its rows are unpacked a share of the products at a time.
        packed, noun = PackedRows.of(sales), calendar.seasonality.noun
        column = packed.by_row("date", (calendar.periods(packed.levels["date"]) - start).astype(np.int32))
        early, future, too_far = column < 0, column >= split.end, column >= split.end + settings.horizon
        remarks.leave_out("sales", f"before the first whole {noun}", early.sum())
        remarks.leave_out("sales", f"in the incomplete last {noun}", (sold & future).sum())
        remarks.leave_out("sales", "planned for beyond the horizon", (~sold & too_far).sum())
        training = ~early & (column < split.test)
        if not (typical := float(sales["units"][training].clip(lower=0).mean())) > 0:
            raise InputError(
                f"Nothing was sold in the first {split.test} {noun}s of sales. Remove those rows."
            )
        stockouts = StockoutColumn.fit(sales, calendar, settings, remarks)
        unmarked, whole = sales.drop(columns=stockouts.names), ~early & ~future
        further = (packed.codes[name].to_numpy() for name in unmarked.columns.difference(CORE))
        # A column that begins to vary in the test is not lost to the final model.
        begins = any(np.ptp(codes[training]) == 0 < np.ptp(codes[~future]) for codes in further)
        patterns = _patterns(packed.only(whole if begins else training, list(unmarked)), calendar, settings)
        covariates = assign_roles(unmarked, patterns, ~sold & future, settings.known_ahead, remarks)

        cutoff = calendar.labels(start + split.validation - 1)
        store_encoder, listed, countries = _fit_stores({**tables, "sales": sales}, cutoff, settings, remarks)
        encoding = Encoding(
            calendar,
            covariates,
            store_encoder,
            listed.including(sales["store_id"]),
            sorted(sales["product_id"].unique()),
            typical,
            absent_is_zero=settings.absent == "zero",
            closed_after=settings.closed_after or calendar.seasonality.closed_after,
            horizon=settings.horizon,
            catalog=Catalog.fit(tables["products"], sales["product_id"], remarks)
            if "products" in tables
            else Catalog.empty(),
            countries=countries,
            stockouts=stockouts,
        )
        inside = ~early & ~too_far
        used = CORE + covariates.names + covariates.past_names + stockouts.names
        rows = packed.only(inside, used)
        shares = (rows.unpack(share) for share in rows.shares("product_id", SHARE_ROWS))
        totals = pd.concat((store_totals(share, encoding) for share in shares), ignore_index=True)
        products = sample_products(rows, training[inside], split.end)
        panel = Panel.build(_of_products(rows, products, encoding), totals, encoding, start, last)
        silent = unplanned(planned_rows(packed.only(~sold, used).unpack(), encoding), last, settings.horizon)
        plan_by_weekday(panel, calendar, silent.to_numpy(bool))
        remarks.note(*_describe(encoding, panel, totals))
        if (unseen := len(split.tested)) < 2 * settings.horizon - 1:
            remarks.note(
                f"The history is short for a horizon of {settings.horizon} {noun}s. The test reaches "
                f"{min(unseen, settings.horizon)} ahead, and only the first {split.scored - split.test + 1} "
                "are scored on the same dates."
            )

        recent = (column >= column[sold & ~future].max() - 7) & ~too_far
        example = _best_seller(packed.only(recent, used).unpack())
        planned = Archive(rows, totals, int(totals["period"].min()), last + settings.horizon)
        archive = planned.until(last, calendar)
        directory = Directory.empty().updated(tables)
        sampled = products is not None
        return cls(
            encoding, panel, split, len(listed.table), example, archive, directory, sampled, remarks=remarks
        )

    def examples(self) -> dict[str, Tables]:
        return {"forecast": {"sales": self.example}}

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        return {"sales": store_sales(shop), "stores": shop.stores}


def without_strays(sales: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Leave out and count the sales with stray dates. A plan, whose units are empty, may lie anywhere."""
    stray = is_stray(sales["date"].where(sales["units"].notna()))
    return remarks.drop(sales, stray, "sales", stray_reason(sales["date"][stray])).reset_index(drop=True)


def _frequency_for_lines(sales: pd.DataFrame) -> Frequency | None:
    """Choose weeks for sales made from order lines, unless they are short or most series sell most days."""
    days = distinct_days(sales["date"])
    sparse = sales.groupby(SERIES).size().median() < len(days) / 2
    return "weekly" if sparse and len(days) > LEAST_DAYS_FOR_WEEKS else None


def _fit_stores(
    tables: Tables, cutoff: np.ndarray, settings: DataSettings, remarks: Remarks
) -> tuple[AttributeEncoder, Stores, Countries]:
    """Encode and link the listed stores, with what any merchant graph knew by the date `cutoff`."""
    table, pairs = tables.get("stores", tables["sales"][["store_id"]].drop_duplicates()), None
    table = table.sort_values("store_id", ignore_index=True)
    table = table.reindex(columns=pd.Index(PLACE).union(table.columns, sort=False))
    require_shared_ids(tables["sales"]["store_id"], "sales", table["store_id"], "stores")
    if "graph" in tables:
        table, pairs = read_merchant_graph(tables["graph"], table, cutoff, settings.links)
    countries = Countries.fit(settings.country, table, remarks)
    place = [*PLACE, *countries.names]
    # The country is an attribute too, unless it is of no use as one.
    unused = sort_attributes(table[countries.names]).ignored
    encoder = AttributeEncoder.fit(table, "stores", [*PLACE, *unused], remarks)
    table = table[list(dict.fromkeys([*place, *encoder.names]))]
    return encoder, Stores.link(table, settings.radius_km, pairs), countries


def _patterns(rows: PackedRows, calendar: Calendar, settings: DataSettings) -> Iterator[RowPattern]:
    for share in map(rows.unpack, rows.shares("product_id", SHARE_ROWS)):
        periods = calendar.periods(share["date"])
        yield RowPattern(
            share, periods - periods.min(), calendar.frequency == "daily", settings.absent == "zero"
        )


def _of_products(rows: PackedRows, products: pd.Index | None, encoding: Encoding) -> Observations:
    """Sum the rows of these products, or of all."""
    if products is not None:
        rows = rows.only(rows.by_row("product_id", rows.levels["product_id"].isin(products)))
    return Observations.from_rows(rows.unpack(), encoding)


def _best_seller(sales: pd.DataFrame) -> pd.DataFrame:
    """Keep the product of the largest row, in the three stores that sell most of it."""
    sales = sales[sales["product_id"] == sales["product_id"][sales["units"].idxmax()]]
    busiest = sales.groupby("store_id")["units"].sum().nlargest(3).index
    return sales[sales["store_id"].isin(busiest)].reset_index(drop=True)


def _describe(encoding: Encoding, panel: Panel, totals: pd.DataFrame) -> list[str]:
    """Write the notes that say how the rows were read."""
    calendar, names = encoding.calendar, encoding.covariates.names
    first, last = pd.DatetimeIndex(calendar.labels([panel.start, panel.start + panel.length - 1]))
    end = panel.start + panel.length
    present, series = totals["present"][totals["period"] < end].sum(), totals["opened"].sum()
    absent = 1 - present / (totals["opened"] @ (end - totals["period"]).clip(lower=0))
    notes = [
        f"{series:,} store-product series over {panel.length:,} {calendar.seasonality.noun}s, "
        f"from {first:%Y-%m-%d} to {last:%Y-%m-%d}."
    ]
    if absent:
        meaning = "no sales" if encoding.absent_is_zero else "unknown"
        notes.append(
            f"{absent:.1%} of their {calendar.seasonality.noun}s have no row, and count as {meaning}."
        )
    if len(panel.keys) < series:
        notes.append(
            f"The catalogue is large, so the model learns from, and is tested on, "
            f"{panel.keys['product_id'].nunique():,} of its {len(encoding.products):,} products. Busier ones "
            "are likelier to be among them. Scoring forecasts every product from its own history."
        )
    if names:
        notes.append(f"Taken as known ahead: {', '.join(names)}. Plan them in future rows with empty units.")
    return notes


DATASET = ForecastDataset
