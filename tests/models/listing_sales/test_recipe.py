import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Context
from tillwise.models.listing_sales import diagnostics
from tillwise.models.listing_sales.metrics import accuracy
from tillwise.models.listing_sales.recipe import RECIPE
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import SPEC


def test_accuracy_and_coverage_on_shopee(real_data, train):
    rows = read_table(str(real_data / "shopee_listings" / "listings.csv"), SPEC.tables[0]).frame
    result = RECIPE.evaluate(*train(rows), Context())
    assert len(result.predictions) == 2449
    assert result.metrics["rmsle"] <= 0.74
    assert 0.77 <= result.metrics["interval_coverage"] <= 0.83
    assert result.metrics["rmsle"] < min(scores["rmsle"] for scores in result.baselines.values())
    assert "Take care" not in result.headline


def test_every_grade_in_a_back_office_export_is_understood(real_data):
    rows = read_table(str(real_data / "exports" / "listings_credit.csv"), SPEC.tables[0]).frame
    constant, credit = RECIPE.features({"listings": rows}, ListingSettings()).notes
    assert "'main_credit_share'" in constant and "Taobao credit grades" in credit


def test_it_finds_what_the_sample_shop_plants(typed, train):
    rows = typed(RECIPE.sample(Shop())["listings"])
    features, trained = train(rows)
    result, learner = RECIPE.evaluate(features, trained, Context()), trained.final.learner
    relevance = diagnostics.relevance(learner, learner.rbf.x)
    assert (relevance.index[0], relevance.index[-1]) == ("favourites", "images")
    assert result.metrics["rmsle"] < 0.8 * result.baselines["never_updated"]["rmsle"]
    assert result.metrics == accuracy(result.predictions)
    assert result.metrics == RECIPE.test(features, trained.settings, trained.held_out, Context())


def test_refit_skips_ahead_to_where_a_replay_ends(typed, train):
    rows = typed(RECIPE.sample(Shop(scale=0.4))["listings"])
    trained = train(rows, warmup=50, window=80)[1]
    replayed, final = trained.held_out.learner, trained.final.learner
    x = replayed.encoder.encode(rows)
    replayed.replay(x[50:], rows["sales"][50:].to_numpy())
    pd.testing.assert_frame_equal(final.predict(x), replayed.predict(x), rtol=1e-9)


def test_nothing_is_known_before_it_arrives(listings, train):
    changed = listings.copy()
    changed.loc[400:, "sales"] *= 50
    changed.loc[401:, "price"] *= 50
    usual, other = (
        RECIPE.evaluate(*train(rows, window=150), Context()).predictions for rows in (listings, changed)
    )
    outputs = ["prediction", "lower", "upper"]
    np.testing.assert_allclose(usual[usual["row"] <= 401][outputs], other[other["row"] <= 401][outputs], 1e-9)


def test_the_sweep_sees_only_the_warm_up(listings):
    settings, changed = ListingSettings(), listings.copy()
    changed.loc[180:, ["sales", "price"]] = 1.0
    usual, other = (
        RECIPE.validate(RECIPE.features({"listings": rows}, settings), settings, "rmsle", Context())
        for rows in (listings, changed)
    )
    assert usual == other


def test_time_orders_the_stream_and_blank_sales_are_counted(listings):
    listings.loc[[3, 4], "sales"] = np.nan
    features = RECIPE.features({"listings": listings[::-1]}, ListingSettings())
    assert features.frames["rows"]["observed_at"].is_monotonic_increasing
    assert features.left_out == {"listings": {"sales is blank": 2}}


def test_a_ranking_is_called_out(listings):
    ranking = listings.drop(columns="observed_at").sort_values("sales", ascending=False)
    assert "in order of sales" in RECIPE.features({"listings": ranking}, ListingSettings()).notes[-1]


def test_revenue_is_named_and_can_be_ignored(listings, train):
    rows = listings.assign(revenue=listings["sales"] * listings["price"])
    assert "'revenue' together with 'price'" in RECIPE.evaluate(*train(rows), Context()).headline
    assert "revenue" not in RECIPE.evaluate(*train(rows, ignore=["revenue"]), Context()).headline


def test_a_sales_rank_is_named(listings, train):
    rows = listings.assign(place=listings["sales"].rank(ascending=False))
    assert diagnostics.giveaways(train(rows)[1].final.learner.encoder, rows) == [("place",)]


def test_the_paper_variant_passes_through_the_rows_that_it_holds(listings, train):
    predictor = train(listings, variant="paper", window=100)[1].final
    predicted = predictor.predict("sales", {"listings": listings[-100:]})["prediction"]
    np.testing.assert_allclose(predicted, listings["sales"][-100:], atol=1e-3)


def test_a_shop_that_sold_nothing_gets_zeros_and_no_error_rate(listings, train):
    result = RECIPE.evaluate(*train(listings[:30].assign(sales=0.0)), Context())
    assert result.metrics == {"rmsle": 0, "mae": 0, "zero_sales_rows": 10, "interval_coverage": 1}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda rows: rows[:29], {}, "29 rows with sales"),
        (lambda rows: rows.assign(sales=np.nan), {}, "'sales' of listings is empty"),
        (lambda rows: rows[["sales", "main_credit_share"]], {}, "no column to learn from"),
        (lambda rows: rows, {"ignore": ["prise"]}, "Did you mean 'price'"),
        (lambda rows: rows, {"mode": "incremental", "max_rows": 599}, "would hold 600 rows"),
    ],
)
def test_bad_input_is_explained(listings, train, change, settings, message):
    with pytest.raises(InputError, match=message):
        train(change(listings), **settings)


def test_scoring_takes_unknown_and_absent_values(listings, train):
    predictor = train(listings)[1].final
    odd = pd.DataFrame({"category": ["hats", None], "credit": ["其他", "9心"], "price": [np.nan, 1e12]})
    answer = predictor.predict("sales", {"listings": odd})
    assert answer.eval("0 <= lower < prediction < upper < 1e4").all()


def test_live_accuracy_finds_sales_that_arrive_later(listings, train):
    predictor, later = train(listings[:500])[1].final, listings[500:].reset_index(drop=True)
    scored = later.join(predictor.predict("sales", {"listings": later}))
    unknown = scored.drop(columns="sales")
    assert predictor.live_accuracy("sales", unknown, {"listings": later[::-1]}) == accuracy(scored)
    assert predictor.live_accuracy("sales", unknown, {"listings": listings[:500]}) == {}


def test_metrics_by_hand():
    rows = pd.DataFrame({"sales": [0, 1, 3], "prediction": [1, 3, 1], "lower": [0, 2, 0], "upper": [2, 4, 3]})
    expected = {"rmsle": np.log(2), "mae": 5 / 3, "error_rate": 4 / 3, "zero_sales_rows": 1}
    assert accuracy(rows) == pytest.approx(expected | {"interval_coverage": 2 / 3})
