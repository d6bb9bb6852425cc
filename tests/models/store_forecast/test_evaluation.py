import numpy as np
import pandas as pd
import pytest
import torch

from tests.models.store_forecast.helpers import fit, prepared, small_tables, typed, weeks
from tillwise.errors import InputError
from tillwise.models.contract import Context
from tillwise.models.store_forecast import baselines
from tillwise.models.store_forecast.backtest import actuals
from tillwise.models.store_forecast.evaluation import evaluate
from tillwise.models.store_forecast.metrics import backtest_errors


@pytest.fixture(scope="module")
def evaluation(trained):
    fitting, model = trained
    return evaluate(fitting, model, model, Context())


def test_the_graph_finds_the_planted_spillover(evaluation):
    assert evaluation.metrics["mae"] < 0.93 * evaluation.baselines["no_graph"]["mae"]
    assert evaluation.baselines["shallow_network"]["mae"] < evaluation.baselines["last_value"]["mae"]
    assert evaluation.metrics["coverage"] == pytest.approx(0.8, abs=0.05)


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


def test_simple_baselines_read_the_right_periods():
    tables = small_tables(weeks(30), stores=1, products=1)
    panel = prepared(tables | {"sales": tables["sales"].assign(units=np.arange(30.0))}).panel
    assert baselines.last_value(panel, [20], 2).tolist() == [[[20, 20]]]
    assert baselines.moving_average(panel, [20], 2, 4).tolist() == [[[18.5, 18.5]]]
    assert baselines.seasonal_naive(panel, [1, 20], 4, 3).tolist() == [[[1, 0, 1, 1], [18, 19, 20, 18]]]


def test_awkward_stores_work_and_are_counted():
    tables = small_tables(weeks(50), stores=7)
    sales, stores = tables["sales"], tables["stores"]
    stores.loc[1, "latitude"], stores.loc[2, "latitude"] = stores["latitude"][0], np.nan
    stores.loc[3, "store_id"] = "never sold"
    late = (sales["store_id"] == "s4") & (sales["date"] < weeks(50)[45])
    shut = (sales["store_id"] == "s5") & (sales["date"] > weeks(50)[30])
    sales.loc[::17, "units"] = -3
    fitting, model = fit({"sales": sales[~late & ~shut], "stores": stores}, epochs=1)
    evaluation = evaluate(fitting, model, model, Context())
    assert np.isfinite(evaluation.predictions[["forecast", "lower", "upper"]]).all(axis=None)
    assert {name: int(count) for name, count, _ in evaluation.sections[-1].blocks[-1].rows} == {
        "With sales": 7,
        "New since training": 1,
        "Closed": 1,
        "With no neighbours": 2,
        "Without coordinates": 1,
        "Missing from stores": 1,
        "At the same spot as another": 2,
        "Listed, with no sales": 1,
    }


def test_a_weekday_pattern_and_a_labelled_promotion_are_learnt_from_daily_rows():
    tables, rng = small_tables(pd.date_range("2024-01-01", periods=200), stores=8), np.random.default_rng(0)
    sales = tables["sales"]
    sales["offer"] = pd.Series(rng.choice(["", "leaflet", "display"], len(sales), p=[0.8, 0.1, 0.1])).replace(
        "", None
    )
    mean = np.array([8, 8, 9, 12, 20, 30, 0])[sales["date"].dt.day_of_week]
    mean = mean * sales["offer"].map({"leaflet": 3, "display": 1.5}).fillna(1)
    sales["units"] = rng.poisson(mean).astype(float)
    fitting, model = fit(tables | {"sales": sales[sales["units"] > 0]}, horizon=9, epochs=8)
    tested = fitting.data.split.tested
    ours = backtest_errors(
        actuals(fitting.data.panel, tested, 9), fitting.backtest(model.network, tested).mean
    )
    noise = (sales["units"] - mean).abs().mean()
    assert ours["mae"] < 1.35 * noise


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(InputError, match="no GPU"):
        fit(small_tables(weeks(30)), device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_and_a_cpu_give_the_same_forecasts(shop, trained):
    fitting, model = fit(shop, epochs=1, device="cuda")
    assert model.device == "cuda"
    on_gpu, on_cpu = (f.backtest(model.network, f.data.split.tested).mean for f in (fitting, trained[0]))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3, atol=1e-3)


def test_one_epoch_on_iowa_beats_the_half_year_mean(real_data):
    folder = real_data / "iowa_liquor"
    tables = typed(
        {"sales": pd.read_parquet(folder / "sales.parquet"), "stores": pd.read_csv(folder / "stores.csv")}
    )
    fitting, model = fit(tables, epochs=1, horizon=1)
    panel, tested = fitting.data.panel, fitting.data.split.tested
    actual, forecasts = actuals(panel, tested, 1), fitting.backtest(model.network, tested)
    ours = backtest_errors(actual, forecasts.mean, model.intervals.around(forecasts))
    mean = backtest_errors(actual, baselines.moving_average(panel, range(277, 303), 1, 26))
    assert ours["mae"] < 0.98 * mean["mae"] and ours["rmse"] < 0.98 * mean["rmse"]
    assert abs(ours["bias"]) < 0.03 and 0.77 < ours["coverage"] < 0.83
