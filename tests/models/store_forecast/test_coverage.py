import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import (
    at_column,
    dataset_of,
    fit,
    forecast,
    small_tables,
    till_lines,
    weeks,
)

NAMED = ["Price", "Discount", "Ship Mode"]


def written_as(sales, grid, way):
    """Add a row for each day that sold nothing, as a user's own script might."""
    if way == "no row":
        return sales
    rows = grid.drop(columns="units").merge(sales, how="left")
    return rows.fillna({"units": 0} | ({"Price": 0, "Discount": 0} if way == "zeros" else {}))


@pytest.mark.parametrize("way", ["no row", "blanks", "zeros"])
@pytest.mark.parametrize(("rate", "stores"), [(0.1, 1), (0.7, 3), (0.7, 20), (3.0, 4), (9.0, 2)])
def test_on_noise_no_planned_input_says_anything_of_the_units(way, rate, stores):
    tables = till_lines(rate, stores, products=60 // stores)
    grid = small_tables(sorted(set(tables["sales"]["date"])), stores, 60 // stores)["sales"]
    sales = written_as(tables["sales"], grid, way)
    panel = dataset_of(tables | {"sales": sales}, known_ahead=None if way == "zeros" else NAMED).panel
    days = slice(60, panel.length)
    units = panel.units[:, days].ravel()
    for array in (panel.numbers, panel.changes, panel.cross_changes, panel.labels):
        for values in np.moveaxis(array[:, days], 2, 0).reshape(-1, len(units)).astype(float):
            for feature in (values, np.abs(values), values == 0):
                # A sale in one of twenty stores is a twentieth of what their average rests on.
                assert not feature.std() or abs(np.corrcoef(feature, units)[0, 1]) < 0.06


def promoted(stores, zero_rows=False):
    """Slow daily sales that a chain-wide promotion doubles."""
    tables, rng = small_tables(pd.date_range("2024-01-01", periods=204), stores, 2), np.random.default_rng(0)
    sales = tables["sales"]
    sales["promotion"] = (sales["date"].dt.day_of_year // 4 % 5 == 0) * 1.0
    sales["units"] = rng.poisson(0.5 * 2 ** sales["promotion"]).astype(float)
    sales.loc[sales["date"] > "2024-07-18", "units"] = np.nan
    return tables | {"sales": sales if zero_rows else sales[sales["units"] != 0]}


@pytest.mark.parametrize("zero_rows", [False, True])
def test_a_chain_wide_promotion_has_its_true_lift_with_or_without_zero_rows(zero_rows):
    tables = promoted(16, zero_rows)
    (_, model), sales = fit(tables, epochs=4), tables["sales"]
    off, on = (
        forecast(model, sales.assign(promotion=sales["promotion"].mask(sales["units"].isna(), plan)))[
            "forecast"
        ].mean()
        for plan in (0, 1)
    )
    assert (off, on) == pytest.approx((0.5, 1.0), rel=0.2)


def test_one_small_store_needs_zero_rows_to_plan():
    assert dataset_of(promoted(1, zero_rows=True)).encoding.covariates.names == ["promotion"]
    dataset = dataset_of(promoted(1), known_ahead=["promotion"])
    assert dataset.encoding.covariates.names == []
    assert any("add rows with zero units" in note for note in dataset.remarks.notes)


def test_a_fast_seller_keeps_its_plan_beside_a_slow_one():
    tables, rng = small_tables(weeks(80), stores=1), np.random.default_rng(0)
    sales = tables["sales"].assign(promotion=lambda rows: (rng.random(len(rows)) < 0.2) * 1.0)
    sales = sales[(sales["product_id"] == "p0") | (rng.random(len(sales)) < 0.5)]
    dataset = dataset_of(tables | {"sales": sales})
    assert dataset.panel.changes.any(axis=(1, 2)).tolist() == [True, False]
    assert any("For 1 of 2 products" in note for note in dataset.remarks.notes)


def test_a_promotion_so_strong_that_it_always_sells_is_not_taken_for_a_placeholder():
    tables, rng = small_tables(weeks(150), stores=2), np.random.default_rng(0)
    sales = tables["sales"]
    sales["promotion"] = (rng.random(len(sales)) < 0.2) * 1.0
    sales["units"] = rng.poisson(1.5 * 8 ** sales["promotion"]).astype(float)
    assert not sales["promotion"][sales["units"] == 0].any()
    assert dataset_of(tables).encoding.covariates.coverage["promotion"].default == "own"


def test_scoring_sparse_rows_gives_the_backtest_forecasts_in_any_chunks():
    tables = promoted(16)
    (trainer, model), sales = fit(tables, epochs=1), tables["sales"]
    backtest = at_column(trainer, model, 189)
    known = sales.assign(units=sales["units"].mask(sales["date"] >= "2024-07-09"))
    scored = forecast(model, known, chunk_rows=1).sort_values(["product_id", "store_id", "date"])
    np.testing.assert_allclose(scored["forecast"], backtest, rtol=1e-4)
