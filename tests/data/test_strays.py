import numpy as np
import pandas as pd
import pytest

from tillwise.data.frames import Remarks
from tillwise.data.strays import body_of, drop_strays, is_stray


def dated(dates, rows):
    return pd.Series(pd.DatetimeIndex(dates).repeat(rows))


def days(count, spacing="D"):
    return pd.date_range("2023-01-02", periods=count, freq=spacing)


def added(dates, *offsets):
    return pd.concat([dates, pd.Series(dates.max() + pd.to_timedelta(offsets, "D"))], ignore_index=True)


@pytest.mark.parametrize("offsets", [[1], [11], [365], [14_000], [-365], [-20_000], [-20_000, 11, 14_000]])
@pytest.mark.parametrize("rows", [8, 500])
def test_a_few_rows_apart_from_a_dense_file_are_stray(offsets, rows):
    dates = dated(days(200), rows)
    assert np.flatnonzero(is_stray(added(dates, *offsets))).tolist() == [
        *range(len(dates), len(dates) + len(offsets))
    ]


@pytest.mark.parametrize(
    ("dates", "offset"),
    [
        (dated(days(3, "7D"), 20), 365),
        (dated(days(60, "7D"), 20), 7),
        (dated(days(30, "MS"), 1), 365),
        (dated(days(90), 1), 11),
    ],
)
def test_short_weekly_monthly_and_single_series_files_have_strays_too(dates, offset):
    assert np.flatnonzero(is_stray(added(dates, offset))).tolist() == [len(dates)]


@pytest.mark.parametrize("rate", [0.05, 0.3, 1, 3, 10, 100])
def test_a_shop_of_any_size_has_almost_no_false_strays(rate):
    rng, dates = np.random.default_rng(0), days(400)
    weekday = np.array([1, 1, 1, 1, 1.5, 2, 0.3])[dates.day_of_week]
    shops = (dated(dates[:end], rng.poisson(rate * weekday[:end])) for end in range(200, 400))
    assert sum(is_stray(shop).any() for shop in shops) <= 2


@pytest.mark.parametrize("spacing", ["D", "B", "7D", "MS"])
@pytest.mark.parametrize("seed", range(5))
def test_a_file_cut_at_any_date_around_a_holiday_has_no_strays(spacing, seed):
    rng, dates = np.random.default_rng(seed), days(80, spacing)
    rows = rng.poisson(np.linspace(10, 40, 80))
    rows[60 : 60 + rng.integers(1, 9 if spacing == "MS" else 15)] = 0
    for end in range(1, 81):
        assert not is_stray(dated(dates[:end], rows[:end])).any()


def test_blanks_are_not_stray_and_strays_are_counted():
    dates, remarks = added(dated(days(50), 9), 365), Remarks()
    dates[0] = pd.NaT
    assert len(drop_strays(dates.to_frame("day"), "day", "sales", remarks)) == 450
    assert remarks.left_out == {"sales": {"dated far from all other rows (2024-02-20)": 1}}
    assert not is_stray(dates[:1]).any()


@pytest.mark.parametrize(
    ("file", "column"),
    [
        ("iowa_liquor/sales.parquet", "date"),
        ("m5_sample/sales.parquet", "date"),
        ("fev_retail/restaurant/sales.parquet", "date"),
        ("fev_retail/walmart/sales.parquet", "date"),
        ("online_retail/orders.parquet", "ordered_at"),
        ("fashion_returns/orders.parquet", "ordered_at"),
    ],
)
def test_real_data_has_no_strays_wherever_it_is_cut(real_data, file, column):
    dates = pd.to_datetime(pd.read_parquet(real_data / file, columns=[column])[column]).dt.normalize()
    counts = dates.value_counts().sort_index()
    for end in range(10, len(counts) + 1):
        found = body_of(counts.index[:end].to_numpy(), counts[:end].to_numpy())
        assert found == (counts.index[0], counts.index[end - 1])
