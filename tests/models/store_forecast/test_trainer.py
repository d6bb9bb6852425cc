from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch

from tests.models.store_forecast.helpers import (
    evaluate,
    fit,
    small_tables,
    typed,
    weeks,
)
from tillwise.errors import InputError, NonFiniteError
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.evaluation import (
    actuals,
    backtest_errors,
    moving_average,
)
from tillwise.models.store_forecast.trainer import ForecastTrainer, train_network


@pytest.fixture(scope="module")
def evaluation(trained):
    return evaluate(*trained)


def test_the_graph_finds_the_planted_spillover(evaluation):
    assert evaluation.metrics["mae"] < 0.93 * evaluation.baselines["no_graph"]["mae"]
    assert evaluation.baselines["shallow_network"]["mae"] < evaluation.baselines["last_value"]["mae"]
    assert evaluation.metrics["coverage"] == pytest.approx(0.8, abs=0.05)
    assert [check.passed for check in evaluation.checks] == [True, True]
    assert "below that of the best simple forecast" in evaluation.headline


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
    assert metrics == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_the_predictions_cover_the_test_periods_and_no_others(trained, evaluation, shop):
    dates = sorted(set(shop["sales"].dropna(subset="units")["date"]))
    assert sorted(set(evaluation.predictions["date"])) == dates[-len(trained[0].dataset.split.tested) :]


def test_refitting_leaves_the_held_out_model_as_it_is():
    trainer, model = fit(small_tables(weeks(40), stores=10), epochs=1)
    before = trainer.test(model.settings, model, Callbacks())
    final = trainer.refit(model.settings, model, Callbacks())
    assert trainer.test(model.settings, model, Callbacks()) == before
    assert trainer.test(model.settings, final, Callbacks()) != before


def test_a_trainer_reads_the_window_of_each_trial():
    trainer, model = fit(small_tables(weeks(40), stores=10), epochs=1)
    shorter = model.settings.model_copy(update={"window": 4})
    cached, fresh = (
        t.validate(shorter, "rmse", Callbacks()) for t in (trainer, ForecastTrainer(trainer.dataset))
    )
    assert cached == fresh != trainer.validate(model.settings, "rmse", Callbacks())


def test_training_reports_each_epoch_and_keeps_the_best():
    trainer, model = fit(small_tables(weeks(40)), epochs=1)
    settings, losses = model.settings.model_copy(update={"epochs": 200, "learning_rate": 0.05}), []
    callbacks = Callbacks(curve=lambda _, values: losses.append(values["validation_loss"]))
    _, best = train_network(trainer.windows(settings), trainer.dataset.split.validated, settings, callbacks)
    assert len(losses) == best + settings.patience
    assert losses[best - 1] == pytest.approx(min(losses), rel=2e-3)


def test_a_diverging_fit_is_named():
    trainer, model = fit(small_tables(weeks(40)), epochs=1)
    settings = model.settings.model_copy(update={"learning_rate": 1e30})
    with pytest.raises(NonFiniteError, match="learning_rate"):
        train_network(trainer.windows(settings), trainer.dataset.split.validated, settings, Callbacks())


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
    tested = trainer.dataset.split.tested
    ours = backtest_errors(
        actuals(trainer.dataset.panel, tested, 9),
        trainer.backtest(model.settings, model.network, tested).mean,
    )
    noise = (sales["units"] - mean).abs().mean()
    assert ours["mae"] < 1.35 * noise


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(InputError, match="no GPU"):
        fit(small_tables(weeks(30)), device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_and_a_cpu_give_the_same_forecasts(shop, trained):
    trainer, model = fit(shop, epochs=1, device="cuda")
    assert model.device == "cuda"
    on_gpu, on_cpu = (
        t.backtest(model.settings, model.network, t.dataset.split.tested).mean for t in (trainer, trained[0])
    )
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3, atol=1e-3)


def test_one_epoch_on_iowa_beats_the_half_year_mean(real_data):
    folder = real_data / "iowa_liquor"
    tables = typed(
        {"sales": pd.read_parquet(folder / "sales.parquet"), "stores": pd.read_csv(folder / "stores.csv")}
    )
    trainer, model = fit(tables, epochs=1, horizon=1)
    panel, tested = trainer.dataset.panel, trainer.dataset.split.tested
    actual, forecasts = actuals(panel, tested, 1), trainer.backtest(model.settings, model.network, tested)
    ours = backtest_errors(actual, forecasts.mean, model.intervals.around(forecasts))
    mean = backtest_errors(actual, moving_average(panel, range(277, 303), 1, 26))
    assert ours["mae"] < 0.98 * mean["mae"] and ours["rmse"] < 0.98 * mean["rmse"]
    assert abs(ours["bias"]) < 0.03 and 0.77 < ours["coverage"] < 0.83
