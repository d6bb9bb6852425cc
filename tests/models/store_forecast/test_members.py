from dataclasses import replace

import numpy as np
import pytest

from tests.models.store_forecast.panels import FITTING, KINDS, by_series, forecast_of, panel_of, promoted
from tillwise.data.state import State
from tillwise.models.store_forecast.backtest import subset
from tillwise.models.store_forecast.members.drift import DIFFUSE, whiten
from tillwise.models.store_forecast.members.hierarchy import Evidence
from tillwise.models.store_forecast.members.history import Closures, History, running_mean

each_kind = pytest.mark.parametrize("kind", KINDS.values())


@pytest.fixture(scope="module")
def promotions():
    _, units, promotion = promoted()
    return panel_of(units, promotion=promotion)


@pytest.mark.parametrize(("name", "most"), [("regression", 0.05), ("trees", 0.15)])
def test_a_member_finds_the_season_and_the_promotions(promotions, name, most):
    found = forecast_of(KINDS[name], *promotions)
    assert np.abs(found / by_series(promoted()[0])[:, -4:] - 1).mean() < most


@each_kind
def test_a_member_finds_the_weekdays(kind):
    mean = np.broadcast_to(np.resize([50, 50, 60, 60, 90, 150, 20], 210), (4, 2, 210))
    found = forecast_of(kind, *panel_of(np.random.default_rng(0).poisson(mean), "D", 14))
    assert np.abs(found / by_series(mean)[:, -14:] - 1).mean() < 0.08


@each_kind
def test_later_units_change_neither_the_fit_nor_the_forecast(promotions, kind):
    panel, encoding = promotions
    later = np.arange(panel.length) >= 120
    other = replace(panel, units=panel.units * ~later, store_units=panel.store_units * ~later)
    first, second = (kind.fit(p, encoding, 110, FITTING).forecast(p, encoding, 119) for p in (panel, other))
    np.testing.assert_array_equal(first, second)


@each_kind
def test_a_stored_member_answers_the_same_for_one_product_alone(promotions, kind, tmp_path):
    panel, encoding = promotions
    member, kept = kind.fit(panel, encoding, 120, FITTING), (panel.keys["product_id"] == "p1").to_numpy()
    State.of(member).save(tmp_path)
    alone = State.load(tmp_path).build(kind).forecast(subset(panel, kept), encoding, 150)
    np.testing.assert_allclose(alone, member.forecast(panel, encoding, 150)[kept], rtol=1e-4)


@each_kind
def test_a_member_follows_sales_that_came_after_its_fit(kind):
    mean = np.where(np.arange(150) < 100, 50, 150) * np.ones((3, 2, 1))
    panel, encoding = panel_of(np.random.default_rng(0).poisson(mean))
    assert kind.fit(panel, encoding, 95, FITTING).forecast(panel, encoding, 145).mean() > 110


@each_kind
@pytest.mark.parametrize("values", [(0.0, 1.0), (8.0, 1.0), ("open", "shut")])
def test_a_planned_closure_sells_nothing(kind, values):
    rng = np.random.default_rng(0)
    shut = rng.random((4, 2, 100)) < 0.2
    panel, encoding = panel_of(rng.poisson(30, shut.shape) * ~shut, "D", 14, state=np.take(values, shut * 1))
    found, shut = forecast_of(kind, panel, encoding), by_series(shut)[:, -14:]
    assert not found[shut].any()
    assert found[~shut].mean() == pytest.approx(30, rel=0.05)


def test_a_value_that_sold_nothing_by_chance_is_no_closure():
    rng = np.random.default_rng(0)
    rare = np.arange(100) == 50
    panel, encoding = panel_of(rng.poisson(0.2, (3, 2, 100)) * ~rare, rare=rare * 1.0)
    assert not Closures.fit(panel, encoding, panel.length).planned(panel, encoding).any()


@each_kind
def test_a_refit_is_unknown_and_a_store_that_is_still_shut_sells_nothing(kind):
    units = np.random.default_rng(0).poisson(100, (4, 1, 124))
    units[0, :, 90:117] = units[1, :, 114:] = 0
    found = forecast_of(kind, *panel_of(units))
    assert found[0].mean() == pytest.approx(100, rel=0.15)
    assert not found[1].any()


def test_the_zeros_of_a_slow_store_and_of_a_yearly_closure_are_sales():
    rng = np.random.default_rng(0)
    units = rng.poisson([[[0.2]], [[50]]], (2, 1, 160))
    units[0, 0, 0], units[1, 0, np.arange(160) % 52 > 42] = 1, 0
    panel, encoding = panel_of(units)
    assert not np.isnan(History.at(panel, encoding, Closures({}, {}, {}), panel.length - 1).units).any()


@each_kind
def test_a_price_far_below_any_seen_lifts_no_more_than_the_lowest_seen(kind):
    rng = np.random.default_rng(0)
    price = rng.uniform(9, 11, (4, 2, 104))
    units = rng.poisson(50 * (price / 10) ** -3)
    price[..., -4:] = 0.5
    assert forecast_of(kind, *panel_of(units, price=price)).max() < 100


@each_kind
def test_a_new_series_sells_as_its_product_does(promotions, kind):
    panel, encoding = promotions
    member, units = kind.fit(panel, encoding, panel.length, FITTING), panel.units.copy()
    units[0] = np.nan
    found = member.forecast(replace(panel, units=units), encoding, panel.length - 1)
    shares = found[0] / found[1:6].sum(axis=0)
    np.testing.assert_allclose(shares, panel.units[0].mean() / panel.units[1:6].mean(axis=1).sum(), rtol=0.15)
    np.testing.assert_allclose(shares, shares[0], rtol=1e-5)


@each_kind
def test_slow_sellers_add_up(kind):
    units = np.random.default_rng(0).poisson(0.1, (10, 10, 300))
    assert forecast_of(kind, *panel_of(units, "D", 14)).mean() == pytest.approx(0.1, rel=0.15)


def test_the_running_mean_is_a_weighted_mean_of_known_values():
    values = np.random.default_rng(0).random((1, 30))
    values[0, [8, 22]] = np.nan
    same = values[0, 29::-7]
    weight = 0.5 ** (np.arange(5) / 2) * ~np.isnan(same)
    assert running_mean(values, 2, 7)[0, 29] == pytest.approx(np.nansum(same * weight) / weight.sum())


def test_whitening_gives_generalised_least_squares():
    rng = np.random.default_rng(0)
    values, known = rng.normal(size=(40, 1, 3)), rng.random((40, 1)) < 0.8
    time = np.flatnonzero(known)
    covariance = DIFFUSE + 0.1 * np.minimum.outer(time, time) + np.eye(len(time))
    white, seen = whiten(values.copy(), known, 0.1)[:, 0], values[time, 0]
    np.testing.assert_allclose(white.T @ white, seen.T @ np.linalg.solve(covariance, seen), rtol=1e-6)


def test_departures_are_those_of_a_ridge_regression():
    rng = np.random.default_rng(0)
    x, y, parent, variance = rng.normal(size=(20, 3)), rng.normal(size=20), rng.normal(size=3), rng.random(3)
    evidence = Evidence((x.T @ x)[None], (x.T @ y)[None])
    found = evidence.of_parent(variance).departures(parent, variance)
    quickly = evidence.posterior(parent, variance)
    ridge = np.linalg.solve(x.T @ x + np.diag(1 / variance), x.T @ (y - x @ parent))
    np.testing.assert_allclose(found.mean[0], ridge)
    np.testing.assert_allclose([quickly.mean, quickly.measured], [found.mean, found.measured])
