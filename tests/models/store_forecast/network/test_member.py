from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.models.store_forecast.helpers import dataset_of, small_tables, weeks
from tests.models.store_forecast.network.fits import fit, forecast
from tests.models.store_forecast.panels import by_series, panel_of, promoted
from tillwise.data.sample.stores import PRICE_ELASTICITY, PROMOTION_LIFT
from tillwise.data.state import State
from tillwise.models.store_forecast.backtest import subset
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm, NoGraph, Shallow
from tillwise.models.store_forecast.observations import Observations, store_totals
from tillwise.models.store_forecast.panel import Panel


def next_week_error(member, panel, encoding):
    origins = np.arange(panel.length - 27, panel.length - 1)
    found = np.stack([member.forecast(panel, encoding, origin)[:, 0] for origin in origins], 1)
    return np.nanmean(np.abs(found - panel.units[:, origins + 1]))


def test_the_graph_finds_the_planted_spillover(member, shop_panel):
    units = shop_panel[0].units
    ours, unlinked, shallow = (
        next_week_error(each, *shop_panel)
        for each in (member, *(fit(*shop_panel, units.shape[1] - 26, kind) for kind in (NoGraph, Shallow)))
    )
    assert ours < 0.9 * unlinked
    assert shallow < np.nanmean(np.abs(np.diff(units[:, -27:])))


def test_the_planted_promotion_and_price_effects_are_recovered(member, shop_panel, shop):
    (panel, encoding), sales = shop_panel, shop["sales"]
    planned = sales["units"].isna()
    sales = sales.assign(promotion=sales["promotion"].mask(planned, 0))
    # One store in each town, so that no promotion is a neighbour's too.
    chosen = shop["stores"].drop_duplicates("town")["store_id"]
    week = (sales["date"] == sales["date"][planned].min()) & sales["store_id"].isin(chosen)

    def total(**changes):
        # One product at a time, so that none takes sales from another.
        found = 0
        for product in encoding.products:
            rows = week & (sales["product_id"] == product)
            changed = sales.assign(**{name: sales[name].mask(rows, x) for name, x in changes.items()})
            observed, last = Observations.from_rows(changed, encoding), panel.start + panel.length - 1
            other = Panel.build(observed, store_totals(changed, encoding), encoding, panel.start, last)
            counted = other.keys["store_id"].isin(chosen) & (other.keys["product_id"] == product)
            found += member.forecast(other, encoding, panel.length - 1)[counted, 0].sum()
        return found

    plain = total()
    assert total(promotion=1) / plain == pytest.approx(PROMOTION_LIFT, rel=0.08)
    assert total(price=sales["price"] * 0.85) / plain == pytest.approx(0.85**PRICE_ELASTICITY, rel=0.08)


@pytest.fixture(scope="module")
def promotions():
    _, units, promotion = promoted(stores=8)
    return panel_of(units, promotion=promotion)


def test_it_finds_the_season_and_the_promotions(promotions):
    assert np.abs(forecast(*promotions) / by_series(promoted(stores=8)[0])[:, -4:] - 1).mean() < 0.06


def test_a_promotion_in_every_other_week_is_found():
    promotion = np.arange(84) % 2.0
    mean = np.broadcast_to(50 * (1 + promotion), (3, 1, 84))
    found = forecast(*panel_of(np.random.default_rng(0).poisson(mean), promotion=promotion))
    np.testing.assert_allclose(found, by_series(mean)[:, -4:], rtol=0.12)


def test_a_weekday_pattern_a_labelled_promotion_and_closures_are_learnt_from_daily_rows():
    rng = np.random.default_rng(0)
    offer = rng.choice(["none", "leaflet", "display"], (8, 3, 210), p=[0.8, 0.1, 0.1])
    is_open = (rng.random(offer.shape) > 0.1) * 1.0
    lift = np.select([offer == "leaflet", offer == "display"], [3, 1.5], 1)
    mean = np.resize([16, 16, 18, 24, 40, 60, 10], 210) * lift * is_open
    found = forecast(*panel_of(rng.poisson(mean), "D", 14, offer=offer, is_open=is_open))
    assert np.abs(found - by_series(mean)[:, -14:]).sum() < 0.08 * mean[..., -14:].sum()


def test_one_year_of_a_chain_gives_the_next_its_peak():
    mean = np.where(np.arange(66) % 52 == 10, 400.0, 100.0) * np.ones((10, 2, 1))
    mean = mean * np.random.default_rng(0).lognormal(0, 0.1, 66)[np.arange(66) % 52]
    found = forecast(*panel_of(np.random.default_rng(0).poisson(mean), horizon=8))
    assert found[:, 4].mean() > 2 * found[:, 1].mean()


def test_a_store_that_reopens_sells_as_it_did_and_not_as_the_others_do():
    mean = np.array([20, 200, 200, 200])[:, None, None] * np.ones(260)
    is_open = np.ones_like(mean)
    is_open[0, :, 120:253] = 0
    units = np.random.default_rng(0).poisson(mean * is_open)
    assert forecast(*panel_of(units, "D", 7, is_open=is_open))[0].mean() == pytest.approx(20, rel=0.2)


def test_slow_sellers_add_up():
    units = np.random.default_rng(0).poisson(0.1, (10, 10, 300))
    assert forecast(*panel_of(units, "D", 14)).mean() == pytest.approx(0.1, rel=0.15)


def test_a_price_far_below_any_seen_lifts_no_more_than_the_lowest_seen():
    rng = np.random.default_rng(0)
    price = rng.uniform(9, 11, (8, 3, 104))
    units = rng.poisson(50 * (price / 10) ** -3)
    price[..., -4:] = 0.5
    assert 55 < forecast(*panel_of(units, price=price)).max() < 100


@pytest.mark.parametrize("kind", [GraphLstm, Shallow])
def test_later_units_change_neither_the_fit_nor_the_forecast(promotions, kind):
    panel, encoding = promotions
    later = np.arange(panel.length) >= 120
    other = replace(panel, units=panel.units * ~later, store_units=panel.store_units * ~later)
    first, second = (fit(p, encoding, 110, kind, epochs=2).forecast(p, encoding, 119) for p in (panel, other))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("kind", [GraphLstm, NoGraph, Shallow])
def test_a_stored_member_answers_the_same_for_one_product_alone(promotions, kind, tmp_path):
    panel, encoding = promotions
    member, kept = fit(panel, encoding, 120, kind, epochs=2), (panel.keys["product_id"] == "p1").to_numpy()
    State.of(member).save(tmp_path)
    alone = State.load(tmp_path).build(kind).forecast(subset(panel, kept), encoding, 150)
    assert not member.reads_other_products
    np.testing.assert_allclose(alone, member.forecast(panel, encoding, 150)[kept], rtol=1e-4)


@pytest.mark.parametrize("kind", [GraphLstm, Shallow])
@pytest.mark.parametrize("frequency", ["D", "7D", "MS"])
@pytest.mark.parametrize("stop", [2, 4, 9])
def test_a_history_shorter_than_the_horizon_gives_its_level(kind, frequency, stop):
    rng = np.random.default_rng(0)
    units = rng.poisson(50, (7, 3, 40))
    panel, encoding = panel_of(units, frequency, 14, price=rng.uniform(9, 11, units.shape))
    found = fit(panel, encoding, stop, kind, epochs=3).forecast(panel, encoding, stop - 1)
    assert found.mean() == pytest.approx(50, rel=0.2)


def test_a_products_attributes_reach_its_forecast():
    tables, products = small_tables(weeks(60), stores=4, products=6), [f"p{n}" for n in range(6)]
    catalog = pd.DataFrame({"product_id": products, "aisle": ["tea", "jam"] * 3, "grams": np.arange(1.0, 7)})
    dataset = dataset_of(tables | {"products": catalog})
    panel, encoding = dataset.panel, dataset.encoding
    member = fit(panel, encoding, epochs=2)
    usual = member.forecast(panel, encoding, 59)
    for column in ("aisle", "grams"):
        changed = encoding.catalog.updated(catalog.assign(**{column: catalog[column].to_numpy()[::-1]}))
        assert (member.forecast(panel, replace(encoding, catalog=changed), 59) != usual).any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_learns_what_a_cpu_does(member, shop_panel):
    on_gpu = fit(*shop_panel, shop_panel[0].length - 26, device="cuda")
    assert on_gpu.device == "cuda"
    assert next_week_error(on_gpu, *shop_panel) < 1.1 * next_week_error(member, *shop_panel)
