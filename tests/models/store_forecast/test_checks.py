from dataclasses import replace

import numpy as np
import pytest

from tests.models.store_forecast.helpers import evaluate, fit, shop_tables, small_tables, weeks
from tillwise.models.store_forecast.blend import Blend
from tillwise.models.store_forecast.checks import Comparison, block_sums, rmse_replicates
from tillwise.models.store_forecast.spec import SIMPLE_BASELINES


def outcomes(rng, mean, periods=26, horizon=4):
    units = rng.poisson(mean[:, None], (len(mean), periods)).astype(float)
    padded = np.pad(units, ((0, 0), (0, horizon - 1)), constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, horizon, axis=1)


def verdicts(checks):
    return {check.name: check.passed for check in checks}


def test_a_block_is_a_period_forecast_and_the_replicates_average_to_the_rmse():
    actual = outcomes(np.random.default_rng(0), np.full(5, 9.0), periods=12)
    by_period = [actual[:, period, 0].sum() * min(period + 1, 4) for period in range(12)]
    assert block_sums(actual, actual).tolist() == by_period
    replicates = rmse_replicates(actual, np.full(actual.shape, 8.0))["rmse"]
    assert np.mean(replicates) == pytest.approx(np.sqrt(np.nanmean((actual - 8) ** 2)))
    assert rmse_replicates(actual, actual) == {"rmse": [0.0] * 12}


@pytest.mark.parametrize(("periods", "blocks"), [(4, 12), (26, 26), (100, 40)])
def test_there_are_ten_to_forty_blocks(periods, blocks):
    actual = outcomes(np.random.default_rng(0), np.full(5, 9.0), periods)
    assert len(block_sums(actual, actual)) == blocks


def test_equally_good_forecasts_are_told_apart_about_one_time_in_twenty():
    rng, told = np.random.default_rng(0), 0
    for _ in range(200):
        actual = outcomes(rng, np.full(30, 9.0))
        forecasts = {name: 9 + rng.normal(0, 1, actual.shape) for name in ("model", "rival")}
        told += Comparison.of(actual, forecasts).standing("rival") != "level"
    assert 2 <= told <= 20


@pytest.mark.parametrize(
    ("ours", "theirs", "passed"),
    [
        (0.95, 1, True),
        (0.75, 1, False),
        (1.25, 1, False),
        (0.75, 0.78, True),
        (0.75, 1.3, False),
        (0.5, 0.78, False),
    ],
)
def test_bias_is_bounded_beyond_what_surprised_every_baseline(ours, theirs, passed):
    mean = np.linspace(5, 50, 10)
    actual = outcomes(np.random.default_rng(0), mean)
    truth = np.broadcast_to(mean[:, None, None], actual.shape)
    forecasts = {"model": ours * truth} | dict.fromkeys(SIMPLE_BASELINES, theirs * truth)
    assert verdicts(Comparison.of(actual, forecasts).checks()) == {"bias": passed}


def test_a_forecaster_that_is_a_quarter_low_fails(trained):
    trainer, model = trained
    weights = {name: 0.75 * weight for name, weight in model.ensemble.blend.weights.items()}
    low = replace(model, ensemble=replace(model.ensemble, blend=Blend(weights)))
    assert verdicts(evaluate(trainer, low).checks)["bias"] is False


def test_shuffled_sales_claim_nothing_and_fail():
    tables = shop_tables(0.2)
    sales = tables["sales"]
    sold = sales["units"].notna()
    sales.loc[sold, "units"] = np.random.default_rng(0).permutation(sales["units"][sold])
    evaluation = evaluate(*fit(tables, epochs=2))
    assert evaluation.headline.startswith("No pattern was found") and "below" not in evaluation.headline
    assert verdicts(evaluation.checks)["tells series apart"] is False


def test_a_few_series_may_sell_alike():
    trainer, model = fit(small_tables(weeks(80)), epochs=2)
    assert verdicts(evaluate(trainer, model).checks) == {"bias": True}
