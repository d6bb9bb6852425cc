from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch

from tests.models.store_forecast.helpers import (
    evaluate,
    fit,
    forecast,
    small_tables,
    typed,
    weeks,
)
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.trainer import ForecastTrainer


@pytest.fixture(scope="module")
def evaluation(trained):
    return evaluate(*trained)


def test_the_graph_finds_the_planted_spillover(evaluation):
    assert evaluation.baselines["gcn_lstm"]["mae"] < 0.93 * evaluation.baselines["no_graph"]["mae"]
    assert evaluation.baselines["shallow_network"]["mae"] < evaluation.baselines["last_value"]["mae"]
    assert evaluation.metrics["coverage"] == pytest.approx(0.8, abs=0.05)
    assert [check.passed for check in evaluation.checks] == [True, True]
    assert "below that of the closest simple forecast" in evaluation.headline


def test_metrics_follow_from_the_predictions_and_those_from_the_input(evaluation, shop):
    rows = evaluation.predictions
    assert len(rows.merge(shop["sales"][["store_id", "product_id", "date", "units"]])) == len(rows)
    second = rows[rows["horizon"] == 2]
    error = second["forecast"] - second["units"]
    origin = rows["date"] - pd.to_timedelta(rows["horizon"], "W")
    totals = rows.groupby(["store_id", "product_id", origin])[["forecast", "units"]].sum(min_count=4).dropna()
    expected = {
        "mae": (rows["forecast"] - rows["units"]).abs().mean(),
        "rmse_h2": (error**2).mean() ** 0.5,
        "wape_h2": error.abs().sum() / second["units"].sum(),
        "bias_h2": error.sum() / second["units"].sum(),
        "accuracy_h2": 1 - np.linalg.norm(error) / np.linalg.norm(second["units"]),
        "coverage_h2": second["units"].between(second["lower"], second["upper"]).mean(),
        "mae_total": (totals["forecast"] - totals["units"]).abs().mean(),
    }
    assert {name: evaluation.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def slow_errors(rows):
    """The card's formulas, over a list of (units, forecast) or (units, forecast, lower, upper)."""
    units, misses = [row[0] for row in rows], [row[1] - row[0] for row in rows]
    found = {
        "mae": sum(abs(miss) for miss in misses) / len(rows),
        "rmse": (sum(miss**2 for miss in misses) / len(rows)) ** 0.5,
        "wape": sum(abs(miss) for miss in misses) / sum(abs(sold) for sold in units),
        "bias": sum(misses) / sum(units),
        "accuracy": 1 - (sum(miss**2 for miss in misses) / sum(sold**2 for sold in units)) ** 0.5,
    }
    if len(rows[0]) == 4:
        found["coverage"] = sum(lower <= sold <= upper for sold, _, lower, upper in rows) / len(rows)
    return found


def test_the_test_metrics_are_those_evaluated_and_follow_from_the_predictions(trained, evaluation):
    trainer, model = trained
    # The gate calls it first, in a process of its own.
    metrics, replicates = ForecastTrainer(trainer.dataset).test(model.settings, model, Callbacks())
    assert (metrics, replicates) == (evaluation.metrics, evaluation.replicates["model"])
    assert set(evaluation.replicates) == {"model", *evaluation.baselines}

    by_suffix, by_origin = defaultdict(list), defaultdict(list)
    for row in evaluation.predictions.itertuples():
        for suffix in ("", f"_h{row.horizon}"):
            by_suffix[suffix].append((row.units, row.forecast, row.lower, row.upper))
        by_origin[row.store_id, row.product_id, row.date - pd.Timedelta(weeks=row.horizon)].append(row)
    for rows in by_origin.values():
        if len(rows) == model.settings.horizon:
            by_suffix["_total"].append((sum(row.units for row in rows), sum(row.forecast for row in rows)))
    expected = {
        name + suffix: value
        for suffix, rows in by_suffix.items()
        for name, value in slow_errors(rows).items()
    }
    replayed = {name: metrics[name] for name in ("service", "leftover", "order_loss")}
    assert metrics == pytest.approx(expected | replayed, rel=1e-5, abs=1e-7)


def test_every_horizon_is_scored_on_the_same_periods(evaluation, shop):
    dates = sorted(set(shop["sales"].dropna(subset="units")["date"]))
    for _, rows in evaluation.predictions.groupby("horizon"):
        assert sorted(set(rows["date"])) == dates[-26:]


def test_refitting_leaves_the_held_out_model_as_it_is():
    trainer, model = fit(small_tables(weeks(40), stores=10), epochs=1)
    before = trainer.test(model.settings, model, Callbacks())
    final = trainer.refit(model.settings, model, Callbacks())
    assert trainer.test(model.settings, model, Callbacks()) == before
    assert trainer.test(model.settings, final, Callbacks()) != before


def test_each_member_is_reported_and_the_blend_keeps_up_with_the_best(trained, evaluation):
    members = trained[1].settings.members
    assert set(members) < set(evaluation.ablations)
    assert evaluation.metrics["rmse"] < 1.05 * min(evaluation.baselines[name]["rmse"] for name in members)
    assert sum(trained[1].ensemble.weights.values()) == pytest.approx(1)


@pytest.mark.parametrize("method", ["gcn_lstm", "regression", "trees", "seasonal"])
def test_a_member_can_be_chosen_alone(method):
    _, model = fit(small_tables(weeks(30)), method=method, epochs=1)
    assert model.ensemble.weights == {method: 1.0}
    assert bool(model.settings.search_space()) is (method == "gcn_lstm")


def test_an_unknown_member_is_named():
    with pytest.raises(InputError, match="Did you mean 'trees'"):
        fit(small_tables(weeks(30)), method="tree")


@pytest.mark.parametrize(
    ("periods", "step", "horizon"),
    [(104, "7D", 39), (30, "MS", 12), (8, "7D", 4), (8, "D", 92), (13, "MS", 1)],
)
def test_a_short_history_is_used_as_far_as_it_goes(periods, step, horizon):
    tables = small_tables(pd.date_range("2022-01-01", periods=periods, freq=step))
    trainer, model = fit(tables, horizon=horizon, epochs=1, quantiles=[0.5, 0.05])
    assert np.isfinite(evaluate(trainer, model).metrics["rmse"])
    assert np.isfinite(trainer.validate(model.settings, "rmse", Callbacks())["rmse"])
    assert any("history is short" in note for note in trainer.dataset.remarks.notes) is (horizon > 1)
    rows = forecast(trainer.fit_all(model.settings, Callbacks()), tables["sales"])
    assert len(rows) == 6 * horizon and (rows["q5"] <= rows["q50"]).all()
    assert rows["forecast"].mean() == pytest.approx(20, rel=0.2)


def test_a_weekday_pattern_and_a_labelled_promotion_are_learnt_from_daily_rows():
    tables, rng = small_tables(pd.date_range("2024-01-01", periods=200), stores=8), np.random.default_rng(0)
    sales = tables["sales"]
    sales["offer"] = pd.Series(rng.choice(["", "leaflet", "display"], len(sales), p=[0.8, 0.1, 0.1])).replace(
        "", None
    )
    mean = np.array([8, 8, 9, 12, 20, 30, 0])[sales["date"].dt.day_of_week]
    mean = mean * sales["offer"].map({"leaflet": 3, "display": 1.5}).fillna(1)
    sales["units"] = rng.poisson(mean).astype(float)
    trainer, model = fit(tables | {"sales": sales[sales["units"] > 0]}, horizon=9, epochs=8)
    ours = trainer.test(model.settings, model, Callbacks()).metrics
    noise = (sales["units"] - mean).abs().mean()
    assert ours["mae"] < 1.35 * noise


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(InputError, match="no GPU"):
        fit(small_tables(weeks(30)), device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_and_a_cpu_train_equally_good_forecasters(shop, trained):
    trainer, model = fit(shop, epochs=4, device="cuda")
    assert model.device == "cuda"
    on_gpu, on_cpu = (
        t.test(m.settings, m, Callbacks()).metrics["rmse"] for t, m in ((trainer, model), trained)
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.1)


def test_a_planned_closure_of_a_real_store_sells_nothing_and_open_days_are_covered(real_data):
    sales = pd.read_parquet(real_data / "fev_retail" / "rossmann_1D" / "sales.parquet")
    sales = sales[(sales["store_id"].astype(int) <= 30) & (sales["date"] >= "2015")].drop(columns="Customers")
    trainer, model = fit(typed({"sales": sales}), horizon=7, test_periods=21, epochs=1)
    rows = evaluate(trainer, model).predictions.merge(typed({"sales": sales})["sales"])
    shut, open_days = (rows[rows["Open"] == flag] for flag in (0, 1))
    assert len(shut) and not shut[["forecast", "upper"]].any(axis=None)
    assert open_days["units"].between(open_days["lower"], open_days["upper"]).mean() == pytest.approx(
        0.8, abs=0.1
    )


def test_quantiles_of_real_slow_sellers_are_calibrated(real_data):
    tables = typed(
        {"sales": pd.read_parquet(real_data / "m5_sample" / "sales.parquet").query("date >= '2015'")}
    )
    levels = {"q10": 0.1, "q50": 0.5, "q90": 0.9, "q95": 0.95}
    settings = {"members": ["regression", "trees", "seasonal"], "quantiles": list(levels.values())}
    trainer, model = fit(tables, horizon=7, test_periods=14, **settings)
    rows = evaluate(trainer, model).predictions
    for name, level in levels.items():
        assert (
            (rows["units"] < rows[name]).mean() - 0.02 <= level <= (rows["units"] <= rows[name]).mean() + 0.02
        )
