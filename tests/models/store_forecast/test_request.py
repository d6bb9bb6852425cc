import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import dataset_of, forecast, small_tables, weeks
from tillwise.data.sample.shop import LAST_DAY
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.trainer import ForecastTrainer

WEEK, KEY = pd.Timedelta(weeks=1), ["product_id", "store_id", "date"]


def fit_all(tables, **settings):
    settings = {"epochs": 1} | settings
    return ForecastTrainer(dataset_of(tables, **settings)).fit_all(ForecastSettings(**settings), Callbacks())


def assert_same(part, whole):
    assert len(part)
    pd.testing.assert_frame_equal(part, part[KEY].merge(whole)[part.columns], rtol=1e-3)


@pytest.fixture(scope="module")
def final(shop):
    return fit_all(shop, quantiles=[0.5])


@pytest.mark.parametrize("chunk_rows", [10**6, 1])
def test_recent_rows_give_what_the_whole_history_does(final, shop, chunk_rows):
    sales, notes = shop["sales"], []
    recent = forecast(final, sales[sales["date"] >= LAST_DAY], chunk_rows, notes)
    assert_same(recent, forecast(final, sales))
    assert notes == []


def test_only_the_series_given_are_forecast(final, shop):
    sales = shop["sales"]
    one = sales[(sales["store_id"] == "S0003") & (sales["product_id"] == sales["product_id"][0])]
    rows = forecast(final, one[one["date"] >= LAST_DAY])
    assert len(rows) == 4
    whole = rows[KEY].merge(forecast(final, sales))
    # It lacks only the plans of its neighbours and of the store's other products.
    np.testing.assert_allclose(rows["forecast"], whole["forecast"], rtol=0.3)


def test_rows_that_end_before_training_did_are_forecast_from_their_own_end(final, shop):
    sales = shop["sales"]
    rows = forecast(final, sales[sales["date"].between(LAST_DAY - 30 * WEEK, LAST_DAY - 20 * WEEK)])
    assert rows["date"].min() == LAST_DAY - 19 * WEEK


def test_a_missing_plan_is_told(final, shop):
    sales, notes = shop["sales"], []
    forecast(final, sales[sales["date"] <= LAST_DAY + WEEK], notes=notes)
    assert notes[0].startswith("sales has no plan for price, promotion in 3 of the 4 weeks forecast")


@pytest.mark.parametrize("product", ["p0", None])
def test_the_weeks_between_training_and_the_rows_given_are_unknown_and_not_zero(product):
    sales, notes = small_tables(weeks(90), stores=4, products=5)["sales"], []
    model = fit_all({"sales": sales[sales["date"] < weeks(90)[60]]})
    later = sales[(sales["date"] >= weeks(90)[87]) & ((sales["product_id"] == product) | (product is None))]
    rows = forecast(model, later, notes=notes)
    assert rows["forecast"].mean() == pytest.approx(20, rel=0.15) and set(rows["status"]) == {"open"}
    assert notes[-1] == "Sales are unknown for 27 weeks between training and these rows."


def test_days_that_begin_in_the_middle_of_a_week_are_completed():
    sales = small_tables(pd.date_range("2024-01-01", periods=280))["sales"]
    model = fit_all({"sales": sales}, frequency="weekly")
    assert_same(forecast(model, sales[sales["date"] >= "2024-09-20"]), forecast(model, sales))


def test_a_long_tail_adds_up_and_none_of_it_is_closed():
    sales = small_tables(pd.date_range("2024-01-01", periods=400), stores=2, products=150)["sales"]
    sales = sales[np.random.default_rng(0).random(len(sales)) < 0.01].assign(units=1.0)
    rows = forecast(fit_all({"sales": sales}), sales)
    assert set(rows["status"]) == {"open"}
    assert rows["forecast"].mean() == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("absent", [["store_id"], ["product_id"], ["store_id", "product_id"]])
def test_ids_are_optional(absent):
    counts = [1 if name in absent else 3 for name in ("store_id", "product_id")]
    sales = small_tables(weeks(40), *counts)["sales"].drop(columns=absent)
    model = fit_all({"sales": sales})
    rows = forecast(model, sales, chunk_rows=7)
    assert len(rows) == 4 * np.prod(counts) and (rows[absent] == "all").all(axis=None)
    assert rows["forecast"].mean() == pytest.approx(20, rel=0.2)


def test_an_id_that_training_had_is_needed(final, shop):
    with pytest.raises(InputError, match="sales has no store_id, and this version knows 20"):
        forecast(final, shop["sales"].drop(columns="store_id"))


def test_a_products_attributes_are_learned_from_and_may_be_brought_up_to_date():
    tables = small_tables(weeks(40), stores=2, products=4)
    products = pd.DataFrame(
        {"product_id": ["p0", "p1", "p2"], "category": ["a", "a", "b"], "size": [1.0, 2, 3]}
    )
    model = fit_all(tables | {"products": products})
    assert model.learned_columns("products") == ["size", "category"]
    assert_same(forecast(model, tables["sales"], products=products[:1]), forecast(model, tables["sales"]))
    newer = model.encoding.catalog.updated(pd.DataFrame({"product_id": ["p3"], "category": ["b"]}))
    assert newer.encode(pd.Series(["p2", "p3"]))[1].tolist() == [[3], [3]]


def test_a_series_whose_last_weeks_went_unrecorded_is_forecast_from_after_them():
    sales = small_tables(weeks(40))["sales"]
    own = (sales["store_id"] == "s0") & (sales["product_id"] == "p0")
    sales.loc[own & (sales["date"] >= weeks(40)[37]), "units"] = np.nan
    assert forecast(fit_all({"sales": sales}), sales[own])["date"].tolist() == weeks(44)[40:].tolist()


@pytest.fixture(scope="module")
def days():
    """Daily sales of series that close on Sundays, and a version that has not seen the last 30 days."""
    sales = small_tables(pd.date_range("2024-01-01", periods=198), stores=4, products=3)["sales"]
    sales["Open"] = (sales["date"].dt.day_of_week < 6) * 1.0
    sales["units"] *= sales["Open"]
    return sales, fit_all({"sales": sales[sales["date"] <= "2024-06-16"]}, horizon=7)


@pytest.mark.parametrize("ahead", [11, 365])
def test_a_stray_date_is_seen_beside_a_single_day(days, ahead):
    (sales, model), notes = days, []
    latest = sales[sales["date"] == "2024-06-17"]
    stray = latest[:1].assign(date=latest["date"].max() + pd.Timedelta(days=ahead))
    assert_same(forecast(model, pd.concat([latest, stray]), notes=notes), forecast(model, latest))
    assert "left out 1: dated far" in "".join(notes)


@pytest.mark.parametrize("start", ["2024-06-17", "2024-07-12"])
@pytest.mark.parametrize("ago", [20, 45, 150])
def test_a_late_correction_does_not_empty_the_days_after_it(days, start, ago):
    sales, model = days
    latest = sales[sales["date"].between(start, pd.Timestamp(start) + pd.Timedelta(days=2))]
    correction = sales[sales["date"] == pd.Timestamp(start) - pd.Timedelta(days=ago)][:1]
    corrected, plain = forecast(model, pd.concat([correction, latest])), forecast(model, latest)
    np.testing.assert_allclose(corrected["forecast"], plain["forecast"], rtol=0.02)


def test_with_no_plan_a_weekly_closure_stays_closed(days):
    sales, model = days
    rows = forecast(model, sales)
    assert ((rows["forecast"] == 0) == (rows["date"].dt.day_of_week == 6)).all()


def test_a_few_days_are_not_taken_for_a_whole_week():
    sales = small_tables(pd.date_range("2024-01-01", periods=143))["sales"]
    model = fit_all({"sales": sales}, frequency="weekly")
    for first in ("2024-05-16", "2024-05-20", "2024-05-22"):
        assert_same(forecast(model, sales[sales["date"] >= first]), forecast(model, sales))


def test_series_that_have_no_row_are_counted(final, shop):
    sales, notes = shop["sales"], []
    forecast(final, sales[sales["store_id"] == "S0000"], notes=notes)
    assert notes == ["Only the 5 series given are forecast, where 95 were selling in training."]
