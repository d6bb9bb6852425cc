import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.models.store_forecast.helpers import evaluate, fit, forecast, small_tables, weeks
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.error_model import LEVELS
from tillwise.models.store_forecast.replay import SAFETY_FACTORS, Replay
from tillwise.models.store_forecast.supply import ration


@pytest.fixture(scope="module")
def sales(shop):
    return shop["sales"]


@pytest.fixture(scope="module")
def stock(sales):
    return sales[SERIES].drop_duplicates(ignore_index=True).assign(on_hand=30.0)


def test_an_order_fills_the_gap_in_whole_packs(model, sales, stock):
    rng = np.random.default_rng(0)
    stock = stock.assign(
        on_hand=rng.integers(-5, 200, len(stock)).astype(float),
        on_order=rng.choice([np.nan, 0, 24], len(stock)),
        cover=rng.choice([np.nan, 1, 2, 2.5, 4], len(stock)),
        pack_size=rng.choice([np.nan, 6, 12], len(stock)),
    )
    orders = forecast(model, sales, stock=stock.sample(frac=1, random_state=0), chunk_rows=3000)
    assert len(orders) == len(stock)
    given, periods = stock.set_index(SERIES), forecast(model, sales).set_index(SERIES).sort_index()
    for order in orders.itertuples():
        held = given.loc[order.store_id, order.product_id].fillna({"on_order": 0, "cover": 4, "pack_size": 1})
        units = 0
        while held.on_hand + held.on_order + units < order.order_up_to:
            units += held.pack_size
        assert order.order_quantity == units
        own = periods.loc[order.store_id, order.product_id]
        assert order.forecast == pytest.approx(
            own["forecast"][own["horizon"] < held.cover + 1].sum(), rel=1e-4
        )


def test_the_level_is_chosen_at_scoring_and_one_periods_is_its_quantile(model, sales, stock):
    levels = [0.5, 0.9, 0.99]
    first = forecast(model.with_settings({"quantiles": levels}), sales).query("horizon == 1")
    for level in levels:
        orders = forecast(model.with_settings({"service_level": level}), sales, stock=stock.assign(cover=1.0))
        assert orders["order_up_to"].tolist() == first[f"q{level * 100:g}"].tolist()
    assert model.settings.service_level == 0.95


@pytest.mark.parametrize("memory", [-0.6, 0, 0.9])
def test_service_holds_for_slow_and_fast_sellers_however_errors_move_together(memory):
    rng, tables = np.random.default_rng(1), small_tables(weeks(130), stores=30, products=10)
    shocks = rng.normal(0, 0.35 * (1 - memory**2) ** 0.5, (300, 130))
    for week in range(1, 130):
        shocks[:, week] += memory * shocks[:, week - 1]
    tables["sales"]["units"] = rng.poisson(np.exp(rng.uniform(1, 5, (300, 1)) + shocks)).ravel().astype(float)
    trainer, model = fit(tables, method="seasonal")
    replay = trainer._test(model, Callbacks()).replay
    for cases in replay.by_speed().values():
        assert 0.93 <= replay.ours(cases)["service"] <= 0.972


def test_the_replay_is_of_the_orders_that_scoring_gives(shop, sales, stock):
    trainer, model = fit(shop, members=["regression", "seasonal"], test_periods=6)
    dataset, hits = trainer.dataset, []
    for column in dataset.split.tested[:-3]:
        start, end = dataset.encoding.calendar.labels(dataset.panel.start + column + np.array([0, 3]))
        known = sales.assign(units=sales["units"].where(sales["date"] < start))[sales["date"] <= end]
        orders = forecast(model, known, stock=stock).query("status == 'open'").set_index(SERIES)
        sold = sales[sales["date"].between(start, end)].groupby(SERIES)["units"].sum()
        hits += (orders["order_up_to"] >= sold.reindex(orders.index, fill_value=0)).tolist()
    assert evaluate(trainer, model).metrics["service"] == pytest.approx(np.mean(hits), abs=0.002)


def test_the_rule_is_the_textbooks(trained):
    panel, origins = trained[0].dataset.panel, [60, 61]
    sold = np.stack([panel.units[:, origin + 1 : origin + 4] for origin in origins], 1)
    replay = Replay.of(panel, origins, sold, np.full((len(sold), 2, 10), 0.5), 0.95, [13])
    recent = panel.units[0, 48:61].astype(float)
    expected = 3 * recent.mean() + SAFETY_FACTORS[9] * recent.std(ddof=1) * 3**0.5
    assert replay.rule.stock(SAFETY_FACTORS[9])[0] == pytest.approx(expected)


def test_a_series_on_one_side_alone_is_named_and_a_quiet_one_is_still_ordered(model, sales, stock):
    quiet, unlisted = stock.iloc[0], stock.iloc[7]
    latest = sales[
        (sales["date"] >= sales["date"].unique()[-6]) & (sales[SERIES] != quiet[SERIES]).any(axis=1)
    ]
    stranger = pd.DataFrame([{"store_id": "far", "product_id": "away", "on_hand": 3.0}])
    orders = forecast(
        model, latest, notes=(notes := []), stock=pd.concat([stock.drop(7), stranger])
    ).set_index(SERIES)
    assert orders.loc[tuple(quiet[SERIES]), "order_up_to"] > 0
    assert orders.loc[tuple(unlisted[SERIES]), ["order_up_to", "order_quantity"]].isna().tolist() == [
        False,
        True,
    ]
    assert orders.loc[("far", "away"), "status"] == "no sales"
    assert any("no row for 1 series" in note for note in notes) and any(
        "no sales to go by" in note for note in notes
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.assign(cover=21.0), "cover of 21 weeks, and this version forecasts 4"),
        (lambda rows: rows.assign(pack_size=0.0), "'pack_size' of stock must be above zero"),
        (lambda rows: pd.concat([rows, rows[:1]]), "several rows for store"),
        (lambda rows: rows.drop(columns="store_id"), "stock has no store_id"),
        (lambda rows: rows.assign(product_id="0" + rows["product_id"]), "No series of stock"),
    ],
)
def test_bad_stock_is_refused(model, sales, stock, spoil, message):
    with pytest.raises(InputError, match=message):
        forecast(model, sales, stock=spoil(stock))


def test_scarce_supply_goes_to_empty_shelves_and_plenty_fills_every_order(model, sales, stock):
    stock = stock.assign(on_hand=np.where(stock["store_id"] < "S0005", 0.0, 5000.0))
    scarce, plentiful, *_ = stock["product_id"].unique()
    date = sales["date"][sales["units"].isna()].min()
    supply = pd.DataFrame({"product_id": [scarce, plentiful], "date": date, "units": [101.0, 1e6]})
    orders = forecast(model, sales, stock=stock, supply=supply).set_index("product_id")
    assert orders.loc[scarce].groupby("on_hand")["allocation"].sum().tolist() == [101, 0]
    assert orders.loc[plentiful, "allocation"].tolist() == orders.loc[plentiful, "order_quantity"].tolist()
    assert orders.drop([scarce, plentiful])["allocation"].isna().all()


@pytest.mark.parametrize("seed", range(8))
def test_rationing_sells_as_much_as_handing_out_pack_by_pack(seed):
    rng = np.random.default_rng(seed)
    demand = stats.nbinom(rng.uniform(2, 30, 12), rng.uniform(0.1, 0.6, 12))
    position, pack = rng.integers(0, 30, 12), rng.choice([1, 1 + seed % 3 * 2], 12)
    units = np.ceil((demand.ppf(0.95) - position).clip(0) / pack) * pack
    lot = np.floor(units.sum() * rng.uniform(0.05, 0.95))
    orders = pd.DataFrame({"product_id": "p", "position": position, "pack": pack, "units": units})
    sent = ration(orders, demand.ppf(LEVELS[:, None]).T, pd.Series({"p": lot}))

    slow = np.zeros(12)
    while (fits := (slow < units) & (pack <= lot - slow.sum())).any():
        best = np.where(fits, demand.sf(position + slow + pack // 2), -1).argmax()
        slow[best] += pack[best]

    def sold(given):
        counts = np.arange(1000)[:, None]
        return (demand.sf(counts) * ((position <= counts) & (counts < position + given))).sum()

    assert lot - pack.max() < sent.sum() <= lot and (sent <= units).all() and not (sent % pack).any()
    assert sold(sent) >= 0.99 * sold(slow)


def test_a_new_stores_order_allows_for_its_level_being_wrong_in_every_period(model, sales):
    plan = sales[sales["units"].isna() & (sales["store_id"] == "S0000")].assign(store_id="opening")
    given, asking = pd.concat([sales, plan]), model.with_settings({"quantiles": [0.95]})
    periods = forecast(asking, given).query("status == 'new'").groupby("product_id")["q95"].sum()
    orders = forecast(model, given, stock=plan[SERIES].drop_duplicates().assign(on_hand=0.0))
    shares = orders.query("status == 'new'")["order_up_to"] / periods.to_numpy()
    assert len(shares) == 5 and shares.between(0.93, 1).all()  # only the noise about that level cancels


def test_the_cover_begins_after_the_last_day_of_an_unfinished_week():
    sales = small_tables(pd.date_range("2024-01-01", periods=364), stores=1, products=1)["sales"]
    sales["promotion"] = ((sales["date"] - sales["date"][0]).dt.days // 7 % 5 == 1).astype(float)
    sales["units"] *= 1 + 2 * sales["promotion"]
    sales.loc[sales["date"] > "2024-12-20", "units"] = np.nan  # a Friday, with a promotion from Monday
    _, model = fit({"sales": sales}, method="regression", frequency="weekly")
    this, following = forecast(model, sales)["forecast"][:2]
    (order,) = forecast(model, sales, stock=pd.DataFrame({"on_hand": [0.0], "cover": 1.0})).itertuples()
    assert order.date == pd.Timestamp("2024-12-21") and following > 2 * this
    assert order.forecast == pytest.approx(2 / 7 * this + 5 / 7 * following, rel=1e-4)


def test_a_product_with_no_recent_row_is_ordered_and_feels_the_scenario(model, sales, stock):
    quiet, plan = stock["product_id"][0], sales[sales["units"].isna()]
    latest = sales[(sales["date"] >= sales["date"].unique()[-6]) & (sales["product_id"] != quiet)]
    scenario = (
        plan.loc[plan["product_id"] == quiet, ["product_id", "date", "price"]]
        .groupby(["product_id", "date"], as_index=False)
        .max()
    )
    orders = forecast(model, latest, stock=stock, scenario=scenario.assign(price=0.7 * scenario["price"]))
    own = orders.query("product_id == @quiet and status == 'open'")
    assert len(own) > 10 and (own["order_up_to"] > 0).all() and (own["change"] > 0).all()
