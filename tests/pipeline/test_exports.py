from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_frame, read_table
from tillwise.data.sample.shop import Shop
from tillwise.models.kinds import dataset_class, spec_of
from tillwise.pipeline.promotion.exports import Export, changes
from tillwise.pipeline.training.profile import profile

WEEK = pd.Timedelta(weeks=1)


class Exports:
    """Compares versions of one table, as the gate would if the model used every column."""

    def __init__(self, kind, source=None):
        self.spec = spec_of(kind)
        self.table = self.spec.tables[0]
        if source:
            reading = read_table(str(source), self.table)
        else:
            reading = read_frame(dataset_class(kind).sample(Shop(scale=0.5))[self.table.name], "", self.table)
        self.rows, self.kinds = reading.frame, reading.kinds

    def export(self, rows, released=False):
        name = self.table.name
        state = profile({name: rows}, {name: {column: self.kinds[column] for column in rows}}, self.spec)
        if released:
            del state.frames[f"days_{name}"]
        return Export(name, "", len(rows), state)

    def changes(self, then, now, resumes=False, released=False):
        return " ".join(changes(self.export(then, released), self.export(now), then.columns, resumes))


@pytest.fixture(scope="module")
def sales():
    return Exports("store_forecast")


@pytest.fixture(scope="module")
def listings():
    return Exports("listing_sales")


def last_week(rows):
    return rows["date"] == rows["date"][rows["units"].notna()].max()


def in_last_week(rows, column, factor):
    return rows.assign(**{column: rows[column].mask(last_week(rows), rows[column] * factor)})


DAMAGE = {
    "lost its end": (lambda rows: rows[rows["date"] < "2025-12-01"], "to 2025-11-30 in"),
    "lost its start": (lambda rows: rows[rows["date"] > "2024-06-01"], "covers 2024-06-02 to"),
    "lost two stores": (lambda rows: rows[rows["store_id"] > "S0001"], "rows on the dates that both cover"),
    "stores missing last week": (
        lambda rows: rows[~last_week(rows) | (rows["store_id"] > "S0004")],
        "rows after 2025-12-21",
    ),
    "doubled": (lambda rows: pd.concat([rows, rows]), "50% repeated rows"),
    "last week twice": (
        lambda rows: pd.concat([rows, rows[last_week(rows)]]),
        "repeated rows after 2025-12-21",
    ),
    "in cents": (lambda rows: rows.assign(price=rows["price"] * 100), "'price' of sales is typically"),
    "other currency": (lambda rows: rows.assign(price=rows["price"] * 1.4), "'price' of sales is typically"),
    "cents from last week": (lambda rows: in_last_week(rows, "price", 100), "after 2025-12-21"),
    "blank from last week": (lambda rows: in_last_week(rows, "price", np.nan), "zero in 100% of rows after"),
    "no sales last week": (lambda rows: in_last_week(rows, "units", 0), "'units' of sales is blank or zero"),
    "column dropped": (
        lambda rows: rows.drop(columns="promotion"),
        "'promotion' of sales is empty or absent",
    ),
    "column sorted alone": (lambda rows: rows.assign(promotion=np.sort(rows["promotion"])), "daily means"),
}


@pytest.mark.parametrize("way", DAMAGE)
def test_damage_is_named(sales, way):
    damage, words = DAMAGE[way]
    champions = sales.rows[sales.rows["date"] <= "2025-12-21"]
    assert sales.changes(champions, sales.rows) == ""
    assert words in sales.changes(champions, damage(sales.rows))


def test_a_plan_or_a_stray_date_is_not_the_end_of_the_data(sales):
    rows = sales.rows
    stray = rows.assign(date=rows["date"].mask(rows.index == 5, pd.Timestamp("2062-01-01")))
    assert sales.changes(stray, rows.dropna(subset="units")) == ""
    assert sales.export(stray).dates == "2023-07-09 to 2025-12-28"


@pytest.mark.parametrize("released", [False, True])
def test_a_table_without_dates_may_grow_and_have_a_season_but_not_break(listings, released):
    rows = listings.rows.drop(columns="observed_at")

    def found(now):
        return listings.changes(rows[:1000], now, released=released)

    assert found(rows.assign(sales=rows["sales"] * 2)) == ""
    assert "has 100 rows, against the champion's 1,000" in found(rows[:100])
    assert "'price'" in found(rows.assign(price=rows["price"] * 100))
    assert "'price'" in found(rows.assign(price=-rows["price"]))
    assert "'price' of listings is blank" in found(rows.assign(price=np.nan))
    assert "'category'" in found(rows.assign(category=rows["category"].str.upper()))


@pytest.mark.parametrize("size", [1, 5, 40, 400])
def test_a_small_file_to_resume_from_is_judged_on_its_units_alone(listings, size):
    champions = listings.rows[:1000]
    for start in range(1000, 1500 - size, 45):
        assert listings.changes(champions, listings.rows[start : start + size], resumes=True) == ""
    new = listings.rows[1000 : 1000 + size]
    assert "'price'" in listings.changes(
        champions, new.assign(price=new["price"] * (100 if size > 5 else 10_000)), resumes=True
    )


@pytest.mark.parametrize("window", [None, 26])
@pytest.mark.parametrize(
    ("kind", "file", "time"),
    [
        ("return_risk", "online_retail/orders.parquet", "ordered_at"),
        ("return_risk", "fashion_returns/orders.parquet", "ordered_at"),
        ("store_forecast", "m5_sample/sales.parquet", "date"),
        ("store_forecast", "fev_retail/rossmann_1W/sales.parquet", "date"),
    ],
)
def test_real_growth_and_seasons_raise_no_alarm(real_data, kind, file, time, window):
    exports = Exports(kind, real_data / file)
    dates = exports.rows[time]
    ends = dates.max() - WEEK * np.arange(min(20, (dates.max() - dates.min()) // WEEK - 8))[::-1]
    earliest = ends[0] - 40 * WEEK
    weekly = [exports.rows[dates.between(end - window * WEEK if window else earliest, end)] for end in ends]
    profiled = pairwise(map(exports.export, weekly))
    assert [why for then, now in profiled for why in changes(then, now, exports.rows.columns, False)] == []


@pytest.mark.parametrize("size", [50, 400])
def test_the_next_rows_of_a_sorted_export_may_be_resumed_from(real_data, size):
    exports = Exports("listing_sales", real_data / "shopee_listings" / "listings.csv")
    for start in range(1500, 3400, 200):
        champions, new = exports.rows[:start], exports.rows[start : start + size]
        assert exports.changes(champions, new, resumes=True) == ""
        if size > 100:
            assert "'price'" in exports.changes(champions, new.assign(price=new["price"] * 100), resumes=True)


def test_new_rows_are_judged_by_themselves_when_the_whole_stream_is_resumed_from(listings):
    rows = listings.rows
    in_cents = rows.assign(price=rows["price"] * np.where(rows.index < 1400, 1, 100))
    assert listings.changes(rows[:1400], rows, resumes=True) == ""
    assert "'price'" in listings.changes(rows[:1400], in_cents, resumes=True)


def test_a_champion_that_recorded_no_dates_still_shows_a_lost_end_and_repeats(sales):
    rows = sales.rows
    assert sales.changes(rows[rows["date"] < "2025-06-01"], rows, released=True) == ""
    assert "rows, against" in sales.changes(rows, rows[rows["date"] < "2025-10-20"], released=True)
    assert "50% are repeats" in sales.changes(rows, pd.concat([rows, rows]), released=True)
