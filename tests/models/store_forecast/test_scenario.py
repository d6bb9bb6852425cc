import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import fit, forecast, small_tables, weeks
from tillwise.data.read import read_table
from tillwise.data.sample.stores import PRICE_ELASTICITY, PROMOTION_LIFT
from tillwise.errors import InputError
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.effects import plan_effects
from tillwise.models.store_forecast.spec import SCENARIO


@pytest.fixture(scope="module")
def sales(shop):
    """The plan is shelf prices, with no promotion."""
    sales = shop["sales"].copy()
    future = sales["units"].isna()
    sales.loc[future, "price"] = sales.groupby("product_id")["price"].transform("max")
    sales.loc[future, "promotion"] = 0
    return sales


@pytest.fixture(scope="module")
def plan(sales):
    return sales[sales["units"].isna()]


def test_a_scenario_gives_what_planning_it_would_in_any_chunks(model, sales, plan):
    changed = plan.sample(frac=0.2, random_state=0).assign(promotion=1.0)
    answer = forecast(model, sales, scenario=changed.drop(columns=["price", "units"]), chunk_rows=3000)
    answer = answer.sort_values(["product_id", "store_id", "date"])
    planned = sales.copy()
    planned.loc[changed.index] = changed
    assert answer["forecast"].tolist() == pytest.approx(forecast(model, sales)["forecast"].tolist(), rel=1e-4)
    assert answer["scenario_forecast"].tolist() == pytest.approx(
        forecast(model, planned)["forecast"].tolist(), rel=1e-4
    )
    assert answer["change"].equals(answer["scenario_forecast"] - answer["forecast"])
    assert not answer["extrapolated"].any()


def test_the_plan_itself_changes_nothing_even_with_the_past_in_it(model, sales):
    assert not forecast(model, sales, scenario=sales)["change"].any()


def test_a_price_for_every_store_moves_sales_by_the_planted_elasticity_with_or_without_a_plan(
    model, sales, plan
):
    cut = plan.drop_duplicates(["product_id", "date"]).drop(columns=["store_id", "promotion"])
    for given in (sales, sales.dropna(subset="units")):
        chain = forecast(
            model.with_settings({"group_by": []}), given, scenario=cut.assign(price=0.8 * cut["price"])
        )
        ratio = chain["scenario_forecast"].sum() / chain["forecast"].sum()
        assert np.log(ratio) / np.log(0.8) == pytest.approx(PRICE_ELASTICITY, rel=0.15)


def test_a_row_that_names_its_store_wins_and_an_unseen_value_is_marked(model, sales, plan):
    one = plan.iloc[0]
    date = one["date"] + pd.Timedelta(days=1)  # typed as another day of that week
    scenario = pd.DataFrame(
        {
            "store_id": [one["store_id"], None],
            "product_id": one["product_id"],
            "date": date,
            "price": one["price"] * np.array([0.3, 0.9]),
        }
    )
    answer = forecast(model, sales, scenario=scenario)
    assert answer.loc[answer["extrapolated"], [*SERIES, "date"]].to_numpy().tolist() == [
        one[[*SERIES, "date"]].tolist()
    ]
    assert (answer["change"] / answer["forecast"]).idxmax() == answer["extrapolated"].idxmax()


def test_a_scenario_changes_the_order(model, sales, plan):
    stock = plan[SERIES].drop_duplicates().assign(on_hand=0.0)
    own = plan[plan["store_id"] == "S0003"].assign(promotion=1.0)
    orders = forecast(model, sales, stock=stock, scenario=own).query("store_id == 'S0003'")
    assert (orders["scenario_order_quantity"] > 1.2 * orders["order_quantity"]).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda rows: rows.drop(columns="price").rename(columns={"promotion": "promo"}),
            "Did you mean 'promotion'",
        ),
        (lambda rows: rows.assign(date=rows["date"] - pd.Timedelta(weeks=2)), "Date its rows within them"),
        (lambda rows: rows.assign(date=rows["date"] + pd.Timedelta(weeks=9)), "Date its rows within them"),
        (lambda rows: rows.assign(store_id="nowhere"), "No row of scenario names a series"),
    ],
)
def test_a_scenario_that_could_do_nothing_is_refused(model, sales, plan, spoil, message):
    with pytest.raises(InputError, match=message):
        forecast(model, sales, scenario=spoil(plan))


def test_what_is_left_out_is_named(model, sales, plan):
    scenario = plan[:3].assign(weather="fine")
    scenario.iloc[0, 0], scenario.iloc[1, 2] = "nowhere", pd.Timestamp("2030-01-01")
    forecast(model, sales, notes=(notes := []), scenario=scenario)
    for words in (
        "left out 1: dated after",
        "left out 1: for no series",
        "'weather' of scenario is not planned",
    ):
        assert any(words in note for note in notes)


def effects_of(trainer, model):
    panel, encoding = trainer.dataset.panel, trainer.dataset.encoding
    return plan_effects(model.ensemble.history(panel, encoding, panel.length - 1)).set_index("column")


def test_the_planted_elasticity_and_lift_are_recovered(trained):
    effects = effects_of(*trained)
    for column, planted in (("price", PRICE_ELASTICITY), ("promotion", PROMOTION_LIFT - 1)):
        found = effects.loc[column]
        assert found["estimate"].tolist() == pytest.approx([planted] * 5, rel=0.15)
        assert ((found["low"] < planted) & (planted < found["high"])).sum() >= 4


@pytest.mark.parametrize("dates", [weeks(104), pd.date_range("2024-01-01", periods=300)])
def test_intervals_hold_their_rate_when_stores_share_prices_and_luck(dates):
    rng, shape = np.random.default_rng(0), (80, len(dates))
    sales = small_tables(dates, stores=4, products=80)["sales"]
    price, deal = (
        rng.choice([5, 4.5, 4], shape, p=[0.7, 0.2, 0.1]),
        rng.choice(["none", "leaflet"], shape, p=[0.8, 0.2]),
    )
    luck = rng.normal(0, 0.2, shape) + rng.normal(0, 0.03, shape).cumsum(axis=1)
    mean = 30 * (price / 5) ** -1.5 * 1.3 ** (deal == "leaflet") * np.exp(luck)
    sales = sales.assign(
        units=rng.poisson(mean, (4, *shape)).ravel().astype(float),
        price=np.tile(price.ravel(), 4),
        deal=np.tile(deal.ravel(), 4),
    )
    effects = effects_of(*fit({"sales": sales}, method="seasonal"))
    for column, planted in (("price", -1.5), ("deal = leaflet", 0.3)):
        found = effects.loc[column]
        assert 0.88 <= ((found["low"] < planted) & (planted < found["high"])).mean() < 1
        assert found["estimate"].mean() == pytest.approx(planted, rel=0.06)


def test_a_row_for_all_stores_opens_none_early_and_an_unknown_id_column_is_refused(model, sales, plan):
    late = plan[(plan["store_id"] == "S0000") & (plan["date"] == plan["date"].max())].assign(store_id="new")
    scenario = pd.DataFrame({"date": [plan["date"].min()], "promotion": 1.0})
    answer = forecast(model, pd.concat([sales, late]), scenario=scenario)
    assert not answer.query("store_id == 'new' and horizon < 4")["scenario_forecast"].any()
    with pytest.raises(InputError, match="no store_id, so it would change them all"):
        forecast(model, sales, scenario=scenario.assign(Outlet="S0000"))


def test_ids_go_by_their_usual_headers_and_alike_rows_are_no_totals(tmp_path):
    rows = pd.DataFrame({"SKU": np.repeat(list("abcdefghij"), 2), "date": ["2025-01-06", "2025-01-13"] * 10})
    rows.assign(price=np.repeat(np.arange(3.5, 13), 2), promotion=1).to_csv(
        tmp_path / "deal.csv", index=False
    )
    assert (
        read_table(str(tmp_path / "deal.csv"), SCENARIO).frame["product_id"].tolist() == rows["SKU"].tolist()
    )
