import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import at_column, fit, forecast, small_tables, weeks
from tillwise.data.sample.shop import LAST_DAY
from tillwise.data.sample.stores import PRICE_ELASTICITY, PROMOTION_LIFT
from tillwise.errors import InputError
from tillwise.models.store_forecast.periods import Calendar
from tillwise.models.store_forecast.supply import allocate

WEEK = pd.Timedelta(weeks=1)


def as_of(sales, date):
    """What a planner had on that date: the plan, but not what came of it."""
    return sales.assign(units=sales["units"].mask(sales["date"] > date))


def test_scoring_gives_the_backtest_forecasts(trained, shop):
    trainer, model = trained
    backtest = at_column(trainer, model, trainer.dataset.panel.length - 7)
    scored = forecast(model, as_of(shop["sales"], LAST_DAY - 6 * WEEK))
    assert scored["date"].iloc[:4].tolist() == [LAST_DAY - ago * WEEK for ago in (5, 4, 3, 2)]
    np.testing.assert_allclose(scored["forecast"], backtest.ravel(), rtol=1e-4)


def test_changing_future_values_changes_no_forecast(shop):
    sales = shop["sales"]
    later = sales["date"] > LAST_DAY - 26 * WEEK
    changed = sales.assign(
        units=sales["units"].mask(later, sales["units"] * 3 * (sales["store_id"] > "S0005"))
    )
    changed.loc[sales["date"] > LAST_DAY - 22 * WEEK, "price"] *= 2
    answers = []
    for rows in (sales, changed):
        trainer, model = fit(shop | {"sales": rows}, epochs=1)
        panel, encoding = trainer.dataset.panel, trainer.dataset.encoding
        found = [model.forecast(panel, encoding, panel.length - ago).columns for ago in (27, 26)]
        answers.append(np.array([list(columns.values()) for columns in found]))
    np.testing.assert_array_equal(answers[0][0], answers[1][0])
    assert not np.allclose(answers[0][1], answers[1][1])


def test_chunks_agree_though_one_product_stopped_early(model, shop):
    sales = shop["sales"]
    stopped = (sales["product_id"] == sales["product_id"].min()) & (sales["date"] > LAST_DAY - 20 * WEEK)
    whole, cut = (
        forecast(model, sales[~stopped], rows).sort_values(
            ["product_id", "store_id", "date"], ignore_index=True
        )
        for rows in (10**6, 1)
    )
    assert set(cut["date"]) == {LAST_DAY + ahead * WEEK for ahead in (1, 2, 3, 4)}
    pd.testing.assert_frame_equal(cut, whole, rtol=1e-4)


def test_the_planted_promotion_and_price_effects_are_recovered(model, shop):
    sales = shop["sales"]
    planned = sales["units"].isna()
    sales = sales.assign(promotion=sales["promotion"].mask(planned, 0))
    plain = forecast(model, sales)
    # One store in each town, so that no promotion is a neighbour's too.
    chosen = shop["stores"].drop_duplicates("town")["store_id"]
    counted = plain["store_id"].isin(chosen) & (plain["horizon"] == 1)
    week = planned & (sales["date"] == LAST_DAY + WEEK) & sales["store_id"].isin(chosen)

    def lift(column, values):
        changed = forecast(model, sales.assign(**{column: sales[column].mask(week, values)}))
        return changed["forecast"][counted].sum() / plain["forecast"][counted].sum()

    assert lift("promotion", 1) == pytest.approx(PROMOTION_LIFT, rel=0.08)
    assert lift("price", sales["price"] * 0.85) == pytest.approx(0.85**PRICE_ELASTICITY, rel=0.08)


def test_with_no_plan_the_usual_price_and_promotion_are_assumed(model, shop):
    sales = shop["sales"]
    past = sales.dropna(subset="units")
    shelf = sales.groupby("product_id")["price"].transform("max")
    regular = pd.concat([past, sales.assign(price=shelf, promotion=0).drop(past.index)])
    pd.testing.assert_frame_equal(forecast(model, past), forecast(model, regular), rtol=0.02)


def test_closed_and_new_stores(model, shop):
    sales = shop["sales"]
    opening = sales[(sales["store_id"] == "S0000") & (sales["date"] > LAST_DAY + WEEK)].assign(
        store_id="fresh"
    )
    rows = forecast(model, pd.concat([sales, opening])).set_index("store_id")
    assert set(rows.loc["S0018", "status"]) == {"closed"} and not rows.loc["S0018", "upper"].any()
    fresh = rows.loc["fresh"]
    assert set(fresh["status"]) == {"new"} and not fresh["forecast"][fresh["horizon"] == 1].any()
    assert fresh["forecast"][fresh["horizon"] > 1].mean() == pytest.approx(rows["forecast"].mean(), rel=0.5)
    assert (
        (rows["lower"] >= 0) & (rows["lower"] <= rows["forecast"]) & (rows["forecast"] <= rows["upper"])
    ).all()


def test_a_stores_table_links_new_stores_and_leaves_the_rest(model, shop):
    sales, stores = shop["sales"], shop["stores"]
    sales = pd.concat([sales, sales[sales["store_id"] == "S0000"].assign(store_id="twin")])
    alone = forecast(model, sales)
    pd.testing.assert_frame_equal(forecast(model, sales, stores=stores), alone)
    linked = forecast(model, sales, stores=stores[:1].assign(store_id="twin"))
    by_store = linked.groupby("store_id")["forecast"].sum()
    assert by_store["twin"] == pytest.approx(by_store["S0000"], rel=1e-4)
    far = alone["store_id"] == "S0001"
    np.testing.assert_allclose(linked["forecast"][far], alone["forecast"][far], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(units=np.nan), "empty in every row"),
        (lambda rows: rows.assign(date=rows["date"] + pd.Timedelta(days=1)), "labelled like Sunday"),
        (lambda rows: pd.concat([rows, rows.assign(date=rows["date"] + 500 * WEEK)]), "jumps from"),
    ],
)
def test_sales_that_cannot_be_scored_are_refused(model, shop, change, message):
    with pytest.raises(InputError, match=message):
        forecast(model, change(shop["sales"]))


def test_live_accuracy_counts_the_periods_that_have_arrived(model, shop):
    sales = shop["sales"]
    scored = forecast(model, as_of(sales, LAST_DAY - 2 * WEEK))
    both = scored.merge(sales.dropna(subset="units"))
    live = model.live_accuracy("forecast", scored, {"sales": sales})
    assert live["mae"] == pytest.approx((both["forecast"] - both["units"]).abs().mean())
    assert model.live_accuracy("forecast", forecast(model, sales), {"sales": sales}) == {}


@pytest.mark.parametrize("seed", range(5))
def test_supply_is_split_whole_and_in_proportion(seed):
    rng, dates = np.random.default_rng(seed), weeks(3)
    rows = small_tables(dates, stores=9)["sales"]
    rows["forecast"] = rng.exponential(5, len(rows)) * (rows["store_id"] != "s0")
    supply = pd.DataFrame({"product_id": "p0", "date": dates[[0, 0, 1]], "units": rng.integers(0, 90, 3)})
    rows["allocation"] = allocate(rows, supply, Calendar.fit(rows["date"], None))
    lots = rows.dropna().groupby("date")
    assert lots["allocation"].sum().tolist() == supply.groupby("date")["units"].sum().tolist()
    for _, lot in lots:
        quota = lot["forecast"] / lot["forecast"].sum() * lot["allocation"].sum()
        assert lot["allocation"].between(np.floor(quota), np.ceil(quota)).all()
        assert (lot["allocation"] % 1 == 0).all()


def test_supply_is_matched_to_the_periods_forecast(model, shop):
    sales = shop["sales"]
    supply = pd.DataFrame({"product_id": [sales["product_id"][0]], "date": LAST_DAY + WEEK, "units": 101.0})
    assert forecast(model, sales, 1, supply=supply)["allocation"].sum() == 101
    with pytest.raises(InputError, match="No date of supply"):
        forecast(model, sales, supply=supply.assign(date=LAST_DAY))
