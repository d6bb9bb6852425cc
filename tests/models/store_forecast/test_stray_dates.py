import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import dataset_of, fit, forecast, small_tables

DAYS = pd.date_range("2024-01-01", periods=124)
LAST = DAYS[-5]


@pytest.fixture(scope="module")
def tables():
    tables = small_tables(DAYS, stores=7, products=3)
    sales = tables["sales"]
    sales["price"] = np.random.default_rng(0).choice([2.0, 1.5], len(sales), p=[0.8, 0.2])
    sales.loc[sales["date"] > LAST, "units"] = np.nan
    return tables


@pytest.fixture(scope="module")
def daily(tables):
    return fit(tables, epochs=1)[1]


def with_stray(sales, days, **ids):
    stray = sales[:1].assign(date=LAST + pd.Timedelta(days=days), price=2.0, **ids)
    return pd.concat([sales, stray], ignore_index=True)


STRAYS = [(days, {}) for days in (1, 11, 365, 14_000, -365, -20_000)] + [
    (days, {name: "only once"}) for days in (2, 365) for name in ("store_id", "product_id")
]


@pytest.mark.parametrize(("days", "ids"), STRAYS)
def test_training_leaves_a_stray_row_out_and_counts_it(tables, days, ids):
    clean, dataset = (
        dataset_of(tables),
        dataset_of(tables | {"sales": with_stray(tables["sales"], days, **ids)}),
    )
    np.testing.assert_array_equal(dataset.panel.units, clean.panel.units)
    reason = f"dated far from all other rows ({LAST + pd.Timedelta(days=days):%Y-%m-%d})"
    assert (dataset.remarks.left_out, clean.remarks.left_out) == ({"sales": {reason: 1}}, {})


@pytest.mark.parametrize("chunk_rows", [10**6, 1])
@pytest.mark.parametrize(("days", "ids"), STRAYS)
def test_scoring_leaves_a_stray_row_out_and_says_so(tables, daily, days, ids, chunk_rows):
    sales, notes = tables["sales"], []
    clean = forecast(daily, sales, chunk_rows, notes)
    assert notes == []
    pd.testing.assert_frame_equal(
        forecast(daily, with_stray(sales, days, **ids), chunk_rows, notes), clean, rtol=1e-4
    )
    assert len(notes) == 1 and notes[0].startswith("sales: left out 1: dated far from all other rows")


def test_live_accuracy_does_not_take_a_stray_row_for_the_days_before_it(tables, daily):
    sales = tables["sales"]
    assert daily.live_accuracy("forecast", forecast(daily, sales), {"sales": with_stray(sales, 365)}) == {}
