from dataclasses import replace

import numpy as np
import pytest

from tests.models.store_forecast.panels import FITTING, KINDS, panel_of, promoted
from tillwise.data.state import State
from tillwise.models.store_forecast import backtest as backtests
from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.blend import Blend
from tillwise.models.store_forecast.error_model import LEVELS
from tillwise.models.store_forecast.members.history import History
from tillwise.models.store_forecast.periods import SEASONALITIES
from tillwise.models.store_forecast.quantiles import Quantiles

SEASONAL = {"seasonal": KINDS["seasonal"]}


def quantiles_of(kinds, panel, encoding, stop, levels=LEVELS):
    backtest = Backtest.run(kinds, panel, encoding, stop, FITTING)
    blend = Blend.fit(backtest, encoding.calendar.seasonality)
    members = {name: kind.fit(panel, encoding, stop, FITTING) for name, kind in kinds.items()}
    forecasts = {name: member.forecast(panel, encoding, stop - 1) for name, member in members.items()}
    quantiles = State.of(Quantiles.fit(backtest, blend, encoding)[0]).build(Quantiles)
    history = History.at(panel, encoding, quantiles.closures, stop - 1)
    return quantiles.demand(blend, forecasts, history).each_period(levels)


@pytest.fixture(scope="module")
def backtest():
    panel, encoding = panel_of(promoted()[1])
    return Backtest.run(SEASONAL, panel, encoding, panel.length, FITTING)


def test_weights_follow_the_members_precision(backtest):
    rng = np.random.default_rng(0)
    truth = np.nan_to_num(backtest.actual)
    noisy = {name: truth + rng.normal(0, sd, truth.shape) for name, sd in {"a": 5, "b": 10, "c": 100}.items()}
    weights = Blend.fit(replace(backtest, forecasts=noisy), SEASONALITIES["weekly"]).weights
    assert weights == pytest.approx({"a": 0.8, "b": 0.2, "c": 0}, abs=0.05)


def test_members_that_hardly_differ_weigh_about_the_same(backtest):
    found = backtest.forecasts["seasonal"]
    weights = Blend.fit(
        replace(backtest, forecasts={"a": found, "b": found * 1.001}), SEASONALITIES["weekly"]
    ).weights
    assert weights["a"] == pytest.approx(0.5, abs=0.05)


def test_a_backtest_ends_at_its_stop_and_says_how_far_it_reached():
    panel, encoding = panel_of(promoted(periods=60)[1], horizon=26)
    backtest = Backtest.run(SEASONAL, panel, encoding, 30, FITTING)
    targets = np.add.outer(backtest.origins, np.arange(1, 27))
    np.testing.assert_array_equal(np.isnan(backtest.actual[0]), targets >= 30)
    assert backtest.reach == 15


def test_a_large_panel_is_backtested_on_whole_products(monkeypatch):
    monkeypatch.setattr(backtests, "BUDGET", 2500)
    panel, encoding = panel_of(promoted()[1])
    keys = Backtest.run(SEASONAL, panel, encoding, panel.length, FITTING).panel.keys
    assert keys["product_id"].value_counts().tolist() == [6, 6]


def test_quantiles_are_calibrated_for_small_and_large_series():
    rng = np.random.default_rng(0)
    mean = np.geomspace(0.1, 300, 100).reshape(10, 10, 1)
    panel, encoding = panel_of(rng.poisson(mean * rng.gamma(5, 0.2, (10, 10, 400))), "D", 28)
    levels, stop = np.array([0.1, 0.5, 0.9, 0.95]), panel.length - 28
    found, actual = quantiles_of(SEASONAL, panel, encoding, stop, levels), panel.units[:, stop:, None]
    for series in np.array_split(np.argsort(panel.units.mean(axis=1)), 3):
        assert ((actual < found)[series].mean(axis=(0, 1)) < levels + 0.04).all()
        assert ((actual <= found)[series].mean(axis=(0, 1)) > levels - 0.04).all()


def test_quantiles_widen_with_the_horizon_where_the_level_wanders():
    steps = np.random.default_rng(0).normal(0, 0.05, (8, 8, 160))
    panel, encoding = panel_of(100 * np.exp(steps.cumsum(axis=2)), horizon=13)
    found = quantiles_of({"regression": KINDS["regression"]}, panel, encoding, panel.length, [0.1, 0.9])
    width = np.diff(found).mean(axis=(0, 2))
    assert width[-1] > 2 * width[0]


def test_a_planned_closure_has_quantiles_of_zero():
    shut = np.arange(100) % 5 == 3
    panel, encoding = panel_of(np.random.default_rng(0).poisson(30, (3, 2, 100)) * ~shut, shut=shut * 1.0)
    found = quantiles_of(KINDS, panel, encoding, panel.length)
    np.testing.assert_array_equal(found.any(axis=(0, 2)), ~shut[-4:])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_any_small_ragged_panel_gets_ordered_quantiles(seed):
    rng = np.random.default_rng(seed)
    horizon, length = int(rng.choice([1, 12, 39])), rng.choice([8, 30, 104])
    shape = *rng.integers(1, 4, 2), length + horizon
    units = rng.poisson(10 ** rng.uniform(-1.5, 4, (*shape[:2], 1)), shape) - (rng.random(shape) < 0.02) * 1.0
    units[np.arange(shape[2]) < rng.integers(-length, length, (*shape[:2], 1))] = np.nan
    units[0, 0, [0, 1, 2, length - 1]] = 1
    units[0, 0] = np.nan_to_num(units[0, 0])
    panel, encoding = panel_of(units, ["D", "7D", "MS"][seed % 3], horizon, price=rng.uniform(1, 2, shape))
    found = quantiles_of(KINDS, panel, encoding, int(rng.choice([1, 2, length, length])))
    assert (found >= 0).all()
    assert (np.diff(found) >= 0).all()
    assert found.max() < 50 * np.nanmax(units)


def test_a_member_gains_no_weight_by_forecasting_low():
    panel, encoding = panel_of(np.random.default_rng(0).poisson(0.2, (10, 10, 120)).astype(float))
    backtest = Backtest.run(SEASONAL, panel, encoding, panel.length, FITTING)
    forecasts = {
        name: np.full(backtest.actual.shape, mean) for name, mean in {"mean": 0.2, "low": 0.02}.items()
    }
    assert Blend.fit(replace(backtest, forecasts=forecasts), SEASONALITIES["weekly"]).weights["mean"] > 0.9
