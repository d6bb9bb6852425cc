import numpy as np

from tests.models.store_forecast.panels import panel_of
from tillwise.models.store_forecast.members.history import Closures, History
from tillwise.models.store_forecast.network.lift import fit_lift
from tillwise.models.store_forecast.network.plan import Plan

WEEKS = np.arange(108)


def history_of(units, frequency="7D", **plan):
    panel, encoding = panel_of(units, frequency, **plan)
    return History.at(panel, encoding, Closures({}, {}, {}), panel.length - 1)


def test_the_temperature_drifts_and_a_promotion_or_a_new_price_does_not():
    units = np.random.default_rng(0).poisson(20, (3, 2, len(WEEKS)))
    plan = {
        "promotion": (WEEKS % 5 == 0) * 1.0,
        "temperature": 20 + 10 * np.sin(2 * np.pi * WEEKS / 52),
        "price": np.where(WEEKS < 60, 5.0, 6.0),
    }
    history = history_of(units, **plan)
    names = history.encoding.covariates.names
    assert [names[index] for index in Plan.learn(history).drifting] == ["temperature"]


def test_a_weekday_promotion_gets_no_credit_for_the_weekdays():
    days = np.arange(284)
    promotion = ((days // 7 % 2 == 0) & (days % 7 < 5)) * 1.0
    mean = np.where(days % 7 < 5, 200, 50) * 1.5**promotion * np.ones((5, 1, 1))
    history = history_of(np.random.default_rng(0).poisson(mean), "D", promotion=promotion)
    panel = Plan.learn(history).read(history.panel, history)
    step = np.ptp(panel.numbers) / history.encoding.covariates.numbers[0].swing
    np.testing.assert_allclose(np.exp(fit_lift(panel, history.encoding)[-1, 0] * step), 1.5, rtol=0.05)
