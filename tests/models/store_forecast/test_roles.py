import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import (
    at_column,
    dataset_of,
    evaluate,
    fit,
    forecast,
    small_tables,
    till_lines,
    typed,
    weeks,
)


def roles(tables, **settings):
    notes = (note.split("' of sales is ") for note in dataset_of(tables, **settings).remarks.notes)
    return {parts[0][len("Column '") :]: parts[1].split()[0].strip(":") for parts in notes if len(parts) == 2}


def with_outcomes(stores=3, products=2, count=40):
    """Weekly sales that follow the customers and the outages of their own week."""
    tables, rng = small_tables(weeks(count), stores, products), np.random.default_rng(1)
    sales = tables["sales"]
    sales["price"] = rng.choice([2.0, 1.6], len(sales), p=[0.8, 0.2])
    sales["customers"] = rng.lognormal(7, 0.3, len(sales)).round()
    sales["outage"] = (rng.random(len(sales)) < 0.1) * 1.0
    sales["category"] = sales["product_id"].str.upper()
    mean = 20 * (sales["customers"] / 1000) ** 0.5 * (1 - 0.8 * sales["outage"]) * (2 / sales["price"]) ** 2
    sales["units"] = rng.poisson(mean).astype(float)
    sales["revenue"] = sales["price"] * sales["units"]
    return tables


def test_each_column_is_told_its_role():
    afterwards = dict.fromkeys(["customers", "outage", "revenue"], "known")
    assert roles(with_outcomes()) == {"price": "planned", "category": "fixed"} | afterwards
    named = roles(with_outcomes(), known_ahead=["revenue"])
    assert (named["revenue"], named["price"]) == ("planned", "known")


@pytest.mark.parametrize(
    ("role", "headers"),
    [
        (
            "planned",
            ["UnitPrice", "Sales Price", "PROMO", "on_promotion", "IsHoliday", "MarkDown1", "Open", "促销"],
        ),
        (
            "known",
            ["Total Price", "Discount Amount", "Shipping Discount", "Opening Stock", "Profit", "dealer"],
        ),
    ],
)
def test_a_plain_name_is_evidence(role, headers):
    tables, rng = small_tables(weeks(40)), np.random.default_rng(0)
    tables["sales"][headers] = rng.integers(1, 4, (len(tables["sales"]), len(headers))).astype(float)
    assert roles(tables) == dict.fromkeys(headers, role)


def test_future_rows_are_evidence_for_and_against():
    tables, rng = small_tables(weeks(40)), np.random.default_rng(1)
    sales = tables["sales"]
    sales["facings"], sales["price"], sales["visitors"] = rng.uniform(1, 9, (3, len(sales)))
    sales["discount"] = np.where(sales["date"].isin(weeks(40)[::7]), 0.2, np.nan)
    sales.loc[sales["date"] > weeks(40)[36], ["units", "price", "visitors"]] = [np.nan, np.nan, 0]
    assert dataset_of(tables).encoding.covariates.names == ["facings", "discount"]


def test_the_backtest_is_what_scoring_gives_without_what_is_known_afterwards():
    tables = with_outcomes(stores=10, count=60)
    (trainer, model), sales = fit(tables, epochs=2), tables["sales"]
    assert model.needed_columns("sales") == ["price"]
    assert model.learned_columns("sales") == ["price", "customers", "outage", "revenue"]
    backtest = at_column(trainer, model, 51)
    known = sales.copy()
    known.loc[sales["date"] >= weeks(60)[52], ["units", "customers", "outage", "revenue"]] = np.nan
    np.testing.assert_allclose(forecast(model, known)["forecast"], backtest, rtol=1e-5)

    notes = []
    bare = forecast(model, known.drop(columns="customers"), notes=notes)["forecast"]
    assert notes == ["sales lacks customers, whose past is taken to have been as usual."]
    assert not np.allclose(bare, backtest, rtol=1e-5) and bare.sum() == pytest.approx(
        backtest.sum(), rel=0.05
    )


@pytest.mark.parametrize("named", [None, ["Price", "Discount", "Ship Mode", "Order ID"]])
def test_till_lines_of_pure_noise_claim_nothing_and_forecast_the_mean(named):
    tables = till_lines(0.7, stores=2, products=4)
    trainer, model = fit(tables, known_ahead=named)
    evaluation = evaluate(trainer, model)
    assert model.needed_columns("sales") == []
    assert evaluation.headline.startswith("No pattern was found")
    assert all(check.passed for check in evaluation.checks)
    assert evaluation.metrics["rmse"] == pytest.approx(evaluation.baselines["pooled_mean"]["rmse"], rel=0.03)
    assert forecast(model, tables["sales"])["forecast"].mean() == pytest.approx(0.7, rel=0.2)


def test_an_opening_flag_keeps_its_zero():
    tables = small_tables(pd.date_range("2024-01-01", periods=120))
    sales = tables["sales"]
    sales["Open"] = (np.random.default_rng(0).random(len(sales)) > 0.1) * 1.0
    sales["units"] *= sales["Open"]
    changes = dataset_of(tables).panel.changes[:, :120, 0]
    shut = sales.pivot(index=["product_id", "store_id"], columns="date", values="Open").to_numpy() == 0
    assert (changes[:, 40:] < 0).tolist() == shut[:, 40:].tolist()


def test_holiday_codes_with_zero_for_none_are_labels():
    sales = small_tables(weeks(60))["sales"]
    codes = sales["date"].map(dict(zip(weeks(60)[5::10], "abcabc", strict=True))).fillna("0")
    (holiday,) = dataset_of(typed({"sales": sales.assign(StateHoliday=codes)})).encoding.covariates.categories
    assert holiday.levels == ["0", "a", "b", "c"]
