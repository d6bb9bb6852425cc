from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.listing_sales.dataset import ListingDataset
from tillwise.models.listing_sales.evaluation import accuracy, importance
from tillwise.models.listing_sales.resuming import new_rows
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import SPEC
from tillwise.models.listing_sales.trainer import ListingTrainer
from tillwise.models.listing_sales.warmup import Hyperparameters
from tillwise.models.noise import paired_margin


def test_accuracy_and_coverage_on_shopee(shopee, evaluate, rendered):
    result = evaluate(shopee)
    assert len(result.predictions) == 2449
    assert result.metrics["rmsle"] <= 0.70
    assert result.metrics["holdout_rmsle"] <= 0.69 and result.checks[0].passed
    assert max(abs(result.metrics[name]) for name in ("total_bias", "holdout_total_bias")) < 0.1
    assert 0.77 <= result.metrics["interval_coverage"] <= 0.83
    assert result.metrics["rmsle"] < min(scores["rmsle"] for scores in result.baselines.values())
    assert "giving sales away" not in result.headline


def test_it_finds_what_the_sample_shop_plants(typed, train):
    rows = typed(ListingDataset.sample(Shop())["listings"])
    trainer, trained = train(rows, max_rows=1000)
    result, final = trainer.evaluate(trained, Callbacks()), trained.final
    shares = importance(final.new_learner(), final.x, seed=0)
    assert (shares.index[0], shares.index[-1]) == ("favourites", "images")
    assert result.metrics["rmsle"] < 0.8 * result.baselines["never_updated"]["rmsle"]


def test_a_short_stream_with_seasons_beats_the_simple_baselines_and_its_scores_agree(
    listings, train, rendered
):
    trainer, trained = train(listings)
    result = trainer.evaluate(trained, Callbacks())
    simple = [result.baselines[name]["rmsle"] for name in SPEC.objectives[0].simple_baselines]
    assert result.metrics["rmsle"] < min(simple)
    assert result.metrics == accuracy(result.predictions)
    tested = trainer.test(trained.settings, trained.held_out, Callbacks())
    assert tested == (result.metrics, result.replicates["model"])
    for name, metrics in {"model": result.metrics, **result.baselines}.items():
        assert np.mean(result.replicates[name]["rmsle"]) == pytest.approx(metrics["rmsle"])


@pytest.mark.parametrize("memory", [{"window": 80}, {"max_rows": 200}])
def test_refit_skips_ahead_to_where_a_replay_ends(typed, train, memory):
    rows = typed(ListingDataset.sample(Shop(scale=0.4))["listings"])
    trained = train(rows, warmup=50, **memory)[1]
    replayed = trained.held_out.new_stream()
    replayed.replay(rows[50:])
    expected = replayed.learner.predict(replayed.learner.encoder.encode(rows))
    pd.testing.assert_frame_equal(trained.final.predict("sales", {"listings": rows}), expected, rtol=1e-8)


@pytest.mark.parametrize("mode", ["auto", "window"])
def test_nothing_is_known_before_it_arrives(listings, evaluate, mode):
    listings = listings[:460]
    changed = listings.copy()
    changed.loc[400:, "sales"] *= 50
    changed.loc[401:, "price"] *= 50
    usual, other = (evaluate(rows, mode=mode).predictions for rows in (listings, changed))
    outputs = ["prediction", "lower", "upper", "expected_sales"]
    np.testing.assert_allclose(usual[usual["row"] <= 401][outputs], other[other["row"] <= 401][outputs], 1e-9)


def test_the_sweep_sees_only_the_warm_up(listings, train):
    settings, changed = ListingSettings(), listings.copy()
    changed.loc[180:, ["sales", "price"]] = 1.0
    usual, other = (train(rows)[0].validate(settings, "rmsle", Callbacks()) for rows in (listings, changed))
    assert usual == other


def test_a_rows_place_counts_only_where_it_stands_for_time(listings, train):
    weekly = listings.assign(observed_at=listings["observed_at"].dt.floor("7D"))
    assert train(weekly)[1].final.drift > 0
    assert train(weekly.sort_values("sales"))[1].final.drift == 0
    assert train(listings.drop(columns="observed_at"))[1].final.drift == 0


def test_shuffled_sales_earn_no_lead(listings, evaluate):
    for seed in range(3):
        result = evaluate(listings.assign(sales=np.random.default_rng(seed).permutation(listings["sales"])))
        lead = result.baselines["running_mean"]["rmsle"] - result.metrics["rmsle"]
        assert lead < paired_margin(result.replicates["model"], result.replicates["running_mean"], "rmsle")
        assert result.headline.startswith("Nothing was found") and "leans" not in result.headline


@pytest.mark.parametrize("resume", ["none", "champion"])
def test_a_stray_date_is_left_out_and_later_rows_are_still_new(listings, train, resume):
    champion = train(listings[:300])[1].final
    mistyped = listings[:500].copy()
    mistyped.loc[450, "observed_at"] += pd.DateOffset(years=36)
    trainer, trained = train(mistyped, champion, resume=resume)
    ((reason, count),) = trainer.dataset.remarks.left_out["listings"].items()
    assert "dated far from" in reason and count == 1
    assert len(new_rows(trained.final, listings[500:])) == 100


def test_the_paper_variant_passes_through_the_rows_that_it_holds(listings, train):
    model = train(listings, variant="paper", window=100)[1].final
    predicted = model.predict("sales", {"listings": listings[-100:]})["prediction"]
    np.testing.assert_allclose(predicted, listings["sales"][-100:], atol=1e-3)


def test_a_shop_that_sold_nothing_gets_zeros_and_no_error_rate(listings, evaluate, rendered):
    result = evaluate(listings[:30].assign(sales=0.0))
    assert result.metrics == {"rmsle": 0, "mae": 0, "zero_sales_rows": 10, "interval_coverage": 1}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda rows: rows[:29], {}, "29 rows with sales"),
        (lambda rows: rows.assign(sales=np.nan), {}, "'sales' of listings is empty"),
        (lambda rows: rows[["sales", "main_credit_share"]], {}, "no column to learn from"),
        (lambda rows: rows, {"ignore": ["prise"]}, "Did you mean 'price'"),
        (lambda rows: rows, {"trust": ["prise"]}, "trust names 'prise'"),
        (lambda rows: rows[["sales"]].assign(sold=rows["sales"]), {}, "no column to learn from.*'trust'"),
        (lambda rows: rows, {"mode": "incremental", "max_rows": 599}, "would hold 600 rows"),
    ],
)
def test_bad_input_is_explained(listings, train, change, settings, message):
    with pytest.raises(InputError, match=message):
        train(change(listings), **settings)


def test_a_trainer_shares_a_warm_up_fit_only_where_it_is_the_same(listings, monkeypatch):
    dataset = ListingDataset.from_tables({"listings": listings}, ListingSettings())
    changes = [
        {},
        {"kernel": "gaussian"},
        {"ignore": ["price"]},
        {"levels": {"category": sorted(listings["category"].unique())}},
        {"max_rows": 50, "width_factor": 2, "ridge_factor": 3},  # shares the first one's
    ]
    trials = [(ListingSettings(**change), "rmsle", Callbacks()) for change in changes]
    apart = [ListingTrainer(dataset).validate(*trial) for trial in trials]
    monkeypatch.setattr(Hyperparameters, "refit", fit := Mock(wraps=Hyperparameters.refit))
    trainer = ListingTrainer(dataset)
    assert [trainer.validate(*trial) for trial in trials] == apart
    assert fit.call_count == len(trials) - 1
