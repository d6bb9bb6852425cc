from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import nbinom

from tests.models.store_forecast.helpers import (
    at_column,
    dataset_of,
    evaluate,
    fit,
    forecast,
    small_tables,
    typed,
    weeks,
)
from tests.models.store_forecast.panels import FITTING, KINDS, forecast_of
from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import store_sales
from tillwise.data.state import State
from tillwise.errors import InputError
from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.demand import with_demand
from tillwise.models.store_forecast.members.censoring import Censored
from tillwise.models.store_forecast.model import ForecastModel

SHOP = Shop(scale=0.25)


def shop_with(cover):
    return typed({"sales": store_sales(SHOP, cover=cover), "stores": SHOP.stores})


@pytest.fixture(scope="module")
def short():
    """The sample shop with shelves that run out in a quarter of the weeks, and a model of it."""
    tables = shop_with(1.2)
    return tables, *fit(tables, method="regression")


@pytest.fixture(scope="module")
def full():
    return dataset_of(shop_with(None))


def marked(values, name="stockout", **settings):
    tables = small_tables(weeks(20), 1, 1)
    tables["sales"][name] = [*values, *[None] * (20 - len(values))]
    return dataset_of(typed(tables), **settings)


def test_moments_and_draws_are_those_of_a_truncated_negative_binomial():
    rng, count = np.random.default_rng(0), 40
    least, shape, mean = (
        rng.integers(0, 15, count) * 1.0,
        rng.uniform(0.5, 20, count),
        rng.uniform(4, 20, count),
    )
    cells = np.zeros(count, int)
    censored = Censored(cells, cells, np.full(count, 3.0), least, np.full(count, 2.0), shape, mean)
    x = np.arange(3000)[:, None]
    chance = nbinom.pmf(x, shape, shape / (shape + mean)) * (x >= least)
    first, second = ((chance * (3 + 2 * x) ** power).sum(axis=0) / chance.sum(axis=0) for power in (1, 2))
    np.testing.assert_allclose(censored.moments(), [first, second - first**2], rtol=1e-6)
    draws = np.array([censored.draw(rng) for _ in range(500)])
    assert (draws >= 3 + 2 * least).all()
    np.testing.assert_allclose(draws.mean(axis=0), first, rtol=0.15)


@pytest.mark.parametrize(
    ("values", "shares"),
    [
        (["yes", "No", "YES"], [1, 0, 1]),
        (["Y", None, "Y"], [1, 0, 1]),
        (["x", "", "X"], [1, 0, 1]),
        ([True, False, True], [1, 0, 1]),
        (["Out of stock", "in stock", "OOS"], [1, 0, 1]),
        (["是", "否", "是"], [1, 0, 1]),
        (["25%", "0%", "100%"], [0.25, 0, 1]),
        ([0.5, 0, 1], [0.5, 0, 1]),
    ],
)
def test_marks_are_read_as_people_write_them(values, shares):
    assert marked(values).panel.stockouts["share"][0, :4].tolist() == [*shares, 0]


@pytest.mark.parametrize("name", ["stockout", "Out of Stock", "is_oos", "StockOutFlag", "缺货"])
def test_a_plain_header_is_used_and_is_no_covariate(name):
    dataset = marked([1, 0, 1], name)
    assert dataset.encoding.stockouts.name == name
    assert not dataset.encoding.covariates.names + dataset.encoding.covariates.past_names
    assert any("marks stock-outs" in note for note in dataset.remarks.notes)
    assert not marked([1, 0, 1], name, stockout_column="none").panel.stockouts


def test_a_column_that_is_no_mark_is_refused_if_named_and_left_alone_if_not():
    assert not marked([1, 0], "stock").panel.stockouts
    assert marked([1, 0], "gap", stockout_column="gap").panel.stockouts
    for values, message in (([3, 0], "has '3'"), (["maybe"], "has 'maybe'"), ([1] * 19, "reverse it")):
        with pytest.raises(InputError, match=message):
            marked(values, stockout_column="stockout")
        dataset = marked(values)
        assert not dataset.panel.stockouts and any(message in note for note in dataset.remarks.notes)
    with pytest.raises(InputError, match="Did you mean 'stockout'"):
        marked([1], stockout_column="stokout")
    with pytest.raises(InputError, match="known_ahead"):
        marked([1], stockout_column="stockout", known_ahead=["stockout"])


@pytest.mark.parametrize("kind", KINDS)
def test_each_member_recovers_the_sample_shops_demand(short, full, kind):
    dataset, ignored = short[1].dataset, dataset_of(short[0], stockout_column="none")
    truth, ours, plain = (
        forecast_of(KINDS[kind], x.panel, x.encoding).sum() for x in (full, dataset, ignored)
    )
    assert ours == pytest.approx(truth, rel=0.03) and plain < 0.95 * truth


def test_the_backtest_keeps_the_high_quantiles_of_demand(short, full):
    kinds = {"seasonal": KINDS["seasonal"]}
    truth, ours = (Backtest.run(kinds, x.panel, x.encoding, 130, FITTING) for x in (full, short[1].dataset))
    usual = np.nanmean(full.panel.units, axis=1)[:, None, None]
    expected, found = (np.nanquantile(x.actual / usual, [0.5, 0.9, 0.95]) for x in (truth, ours))
    assert expected[2] > 1.7  # where no shelf held more than about 1.2
    np.testing.assert_allclose(found, expected, rtol=0.06)
    assert not np.nanmax(ours.actual % 1)


def test_the_test_and_its_baselines_are_of_demand(short, full):
    evaluation = evaluate(*short[1:])
    rows = evaluation.predictions.merge(shop_with(None)["sales"], on=["store_id", "product_id", "date"])
    assert rows["units_x"].sum() == pytest.approx(rows["units_y"].sum(), rel=0.02)
    assert (
        abs(evaluation.metrics["bias"]) < 0.04 and abs(evaluation.baselines["moving_average"]["bias"]) < 0.05
    )


def test_scoring_is_what_the_test_saw_however_it_is_cut(short):
    tables, trainer, model = short
    model, sales = State.of(model).build(ForecastModel), tables["sales"].copy()
    dates = np.sort(sales["date"].unique())
    sales.loc[sales["date"] > dates[120], ["units", "stockout"]] = np.nan
    found = forecast(model, sales, chunk_rows=1).sort_values(["product_id", "store_id", "date"])["forecast"]
    np.testing.assert_allclose(found, at_column(trainer, model, 120), rtol=1e-4)

    notes = []
    assert forecast(model, sales.drop(columns="stockout"), notes=notes)["forecast"].sum() < 0.98 * found.sum()
    assert any("lacks stockout" in note for note in notes)


def test_rows_without_the_column_keep_the_marks_of_training(short):
    tables, trainer, model = short
    sales = tables["sales"]
    sales = sales[sales["date"] <= np.sort(sales["date"].unique())[trainer.dataset.split.test - 1]]
    pd.testing.assert_frame_equal(forecast(model, sales.drop(columns="stockout")), forecast(model, sales))


def test_live_accuracy_is_of_demand(short):
    tables, _, model = short
    sales = tables["sales"]
    scored = forecast(model, sales.assign(units=sales["units"].where(sales["date"] < "2025-11-01")))
    truth, ours, plain = (
        model.live_accuracy("forecast", scored, {"sales": rows})["bias"]
        for rows in (shop_with(None)["sales"], sales, sales.assign(stockout=0))
    )
    assert abs(ours - truth) < (plain - truth) / 3


def test_later_sales_do_not_reach_an_earlier_origin(short):
    _, trainer, model = short
    panel, encoding = trainer.dataset.panel, trainer.dataset.encoding
    changed = replace(panel, units=np.where(np.arange(panel.length) > 110, 999, panel.units))
    ours, theirs = (model.forecast(each, encoding, 110).columns["forecast"] for each in (panel, changed))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("unit", [1, 0.013])
def test_a_share_of_the_period_is_made_up(unit):
    tables, rng = small_tables(weeks(80), 4, 2), np.random.default_rng(0)
    sales = tables["sales"]
    sales["stockout"] = rng.choice([0, 0.3, 0.7, 1], len(sales))
    sales["units"] = rng.poisson(50 * (1 - sales["stockout"])) * float(unit)
    dataset = dataset_of(tables)
    assert with_demand(dataset.panel, dataset.encoding, 80).units.mean() == pytest.approx(50 * unit, rel=0.03)


def test_days_out_of_stock_are_made_up_within_their_weeks():
    tables, rng = small_tables(pd.date_range("2023-01-02", periods=420), 3, 2), np.random.default_rng(0)
    sales = tables["sales"]
    shelf = rng.choice([0, 18, 99], len(sales))
    sales["stockout"], sales["units"] = (sales["units"] >= shelf) * 1.0, np.minimum(sales["units"], shelf)
    dataset = dataset_of(tables, frequency="weekly")
    assert dataset.panel.units.mean() < 90
    assert with_demand(dataset.panel, dataset.encoding, 60).units.mean() == pytest.approx(140, rel=0.07)


@pytest.mark.parametrize("periods", [1, 3, 60])
def test_a_series_that_always_ran_out_stays_within_reach_of_its_sales(periods):
    tables, rng = small_tables(weeks(60), 6, 1), np.random.default_rng(0)
    sales = tables["sales"]
    short = sales["store_id"] == "s0"
    sales["units"], sales["stockout"] = np.where(short, 40, rng.gamma(10, 4, len(sales)).round()), short * 1.0
    dataset = dataset_of(tables | {"sales": sales[~short | (sales["date"] >= weeks(60)[-periods])]})
    assert 45 < with_demand(dataset.panel, dataset.encoding, 60, drawn=False).units[0, -1] < 100


def test_a_long_empty_shelf_is_no_closure():
    tables = small_tables(weeks(80), 3, 1)
    sales = tables["sales"]
    sales["stockout"] = ((sales["store_id"] == "s0") & (sales["date"] >= weeks(80)[60])) * 1.0
    sales["units"] *= 1 - sales["stockout"]
    rows = forecast(fit(tables, method="seasonal")[1], sales)
    assert set(rows["status"]) == {"open"}
    np.testing.assert_allclose(rows["forecast"], 20, rtol=0.2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_small_and_odd_shops_get_finite_forecasts_with_stockouts_and_holidays(seed):
    rng, frequency = np.random.default_rng(seed), ["D", "7D", "MS"][seed % 3]
    dates = pd.date_range("2023-07-07", periods=rng.choice([9, 15, 70]), freq=frequency)
    tables = small_tables(dates, *rng.integers(1, 4, 2))
    sales = tables["sales"]
    count = len(sales)
    sales["units"] = rng.poisson(rng.choice([0.7, 5, 1e6]), count) * rng.choice(
        [1, -1, np.nan], count, p=[0.9, 0.05, 0.05]
    )
    sales["stockout"], sales["price"] = rng.choice([0, 0, 0.5, 1], count), rng.choice([2.0, 3.0], count)
    sales.loc[(sales["product_id"] == "p1") & (sales["date"] < dates[-3]), "units"] = 0
    sales.loc[sales["product_id"] == "p2", ["units", "stockout"]] = [0, 1]
    trainer, model = fit(tables, members=list(KINDS), horizon=2, country=["US", "CN", "SA", "IN"][seed % 4])
    rows = forecast(model, pd.concat([sales, sales.tail(1).assign(product_id="new", units=np.nan)]))
    assert np.isfinite(rows[["forecast", "lower", "upper"]].to_numpy()).all()
    assert rows["forecast"].max() < 10 * sales["units"].max()
    assert np.isfinite(trainer.test(model.settings, model, FITTING.callbacks).metrics["rmse"])
