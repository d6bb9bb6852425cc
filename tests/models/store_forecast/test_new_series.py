from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import fit, forecast, small_tables, weeks
from tillwise.data.state import State
from tillwise.models.store_forecast.model import ForecastModel

AREAS = np.array([200, 300, 400, 500, 600, 800, 1000, 1200, 700])
SERIES = ["store_id", "product_id"]


@pytest.fixture(scope="module")
def chain():
    """Means follow the floor area, the category and the price. Odd stores sell twice the tea."""
    rng = np.random.default_rng(0)
    stores = pd.DataFrame({"store_id": [f"s{n}" for n in range(9)], "area": AREAS * 1.0})
    products = pd.DataFrame({"product_id": [f"p{n:02d}" for n in range(24)], "category": ["tea", "jam"] * 12})
    rows = stores.merge(products.assign(shelf=rng.uniform(2, 8, 24)), "cross")
    tea, odd = rows["category"] == "tea", rows["store_id"].str[1].astype(int) % 2
    rows["mean"] = rows["area"] / rows["shelf"] * np.where(tea, 0.4 * (1 + odd), 0.1)
    rows = rows.merge(pd.DataFrame({"date": weeks(44).as_unit("us")}), "cross")
    rows["price"] = rows["shelf"] * np.where(rng.random(len(rows)) < 0.1, 0.95, 1)
    rows["units"] = np.where(rows["date"] < weeks(44)[40], rng.poisson(rows["mean"]), np.nan)
    new = rows["product_id"].isin(["p22", "p23"]) | (rows["store_id"] == "s8")
    new |= (rows["product_id"] == "p00") & (rows["store_id"] == "s1")
    sales = rows.loc[~new | rows["units"].isna(), [*SERIES, "date", "units", "price"]]
    tables = {"sales": rows.loc[~new, sales.columns], "stores": stores[:8], "products": products[:22]}
    model = State.of(fit(tables, members=["seasonal", "regression"], test_periods=4)[1]).build(ForecastModel)
    return model, sales, {"stores": stores, "products": products}, rows[[*SERIES, "date", "mean"]]


@pytest.fixture(scope="module")
def new(chain):
    model, sales, tables, truth = chain
    rows = forecast(model, sales, **tables).merge(truth)
    return rows[rows["status"] == "new"]


def test_a_new_product_follows_its_category_its_price_and_each_store(new):
    rows = new[new["product_id"].isin(["p22", "p23"]) & (new["store_id"] != "s8")]
    assert len(rows) == 64
    np.testing.assert_allclose(rows["forecast"], rows["mean"], rtol=0.25)


def test_a_product_new_to_one_store_follows_that_store(new):
    rows = new[(new["product_id"] == "p00") & (new["store_id"] == "s1")]
    assert len(rows) == 4
    np.testing.assert_allclose(rows["forecast"], rows["mean"], rtol=0.15)


@pytest.mark.parametrize(
    ("column", "usual", "promoted", "lift"),
    [
        ("promotion", 0.0, 1.0, 2),
        ("promotion", "none", "leaflet", 2),
        ("price", 1.0, 0.7, 2),
        ("deal", 0.0, 1.0, 1),
    ],
)
def test_a_new_products_promotion_lifts_it_as_others_were_lifted(column, usual, promoted, lift):
    rng, tables = np.random.default_rng(0), small_tables(weeks(64), stores=4, products=12)
    sales = tables["sales"]
    new, past = sales["product_id"] == "p0", sales["date"] < weeks(64)[60]
    on = np.where(new, sales["date"] == weeks(64)[61], rng.random(len(sales)) < 0.2)
    sales[column] = np.where(on, promoted, usual)
    if column == "price":
        sales["price"] *= 1.5 ** (sales["product_id"].str[1:].astype(int) - 5).abs()
    sales["units"] = np.where(past, rng.poisson(20 * np.where(on, lift, 1)), np.nan)
    model = fit(tables | {"sales": sales[~new]}, method="seasonal", test_periods=4)[1]
    rows = forecast(model, sales[~new | ~past]).query("product_id == 'p0'")
    np.testing.assert_allclose(rows.groupby("horizon")["forecast"].mean(), [20, 20 * lift, 20, 20], rtol=0.1)


@pytest.fixture(scope="module")
def steady():
    """A forecaster of erratic daily sales at steady levels."""
    tables = small_tables(pd.date_range("2024-01-01", periods=160), stores=20, products=30)
    rng, sales = np.random.default_rng(0), tables["sales"]
    sales["units"] = rng.poisson(rng.gamma(4, np.repeat(rng.lognormal(1, 0.7, 600), 160))).astype(float)
    return fit(tables, method="seasonal", horizon=14, test_periods=14)


@pytest.mark.parametrize("days", [2, 7, 14])
def test_a_young_series_meets_its_service_level(steady, days):
    trainer, model = steady
    panel, origin = trainer.dataset.panel, trainer.dataset.split.end - 15
    units = np.where(np.arange(panel.length) > origin - days, panel.units, np.nan).astype(np.float32)
    stock = model.forecast(replace(panel, units=units), trainer.dataset.encoding, origin).demand.summed(
        14, [0.95]
    )
    assert (stock[:, 0] >= units[:, -14:].sum(axis=1)).mean() == pytest.approx(0.95, abs=0.035)


def test_a_new_store_is_sized_by_its_attributes(chain):
    model, sales, tables, _ = chain

    def total(area):
        stores = tables["stores"].assign(area=[*AREAS[:8], float(area)])
        return (
            forecast(model, sales, **tables | {"stores": stores}).query("store_id == 's8'")["forecast"].sum()
        )

    assert total(900) / total(300) == pytest.approx(3, rel=0.25)
    assert total(10**9) < 2 * total(1200)


def test_a_store_that_opened_since_training_is_sized_by_its_sales(chain):
    model, sales, tables, _ = chain
    twin = sales[(sales["store_id"] == "s6") & (sales["date"] >= weeks(44)[37])].assign(store_id="twin")
    rows = forecast(model, pd.concat([sales, twin]), **tables).query("product_id == 'p23'")
    totals = rows.groupby("store_id")["forecast"].sum()
    assert totals["twin"] == pytest.approx(totals["s6"], rel=0.3)


def test_a_chunk_of_new_products_alone_gets_the_same_answer(chain):
    model, sales, tables, _ = chain
    sales = sales[sales["product_id"] > "p19"]
    whole, cut = (
        forecast(model, sales, rows, **tables).sort_values([*SERIES, "date"], ignore_index=True)
        for rows in (10**6, 1)
    )
    np.testing.assert_allclose(cut["forecast"], whole["forecast"], rtol=1e-4)
