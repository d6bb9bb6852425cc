import numpy as np
import pandas as pd
import pytest

from benchmarks.click_logs import intervals, true_value
from tillwise.data.sample.events import EXAMINATION, HIDDEN, click_log
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.slate_policy.fitted.dataset import TEST
from tillwise.models.slate_policy.fitted.estimates import Estimate
from tillwise.models.slate_policy.fitted.model import FittedModel
from tillwise.models.slate_policy.fitted.off_policy import Feedback, Placed, estimates
from tillwise.models.slate_policy.fitted.replay import Replay
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.trainer import trainer_for

pytestmark = pytest.mark.xdist_group("slate_log")


def test_replay_ranks_as_scoring_does_from_the_events_before_each_slate(trainer, model):
    events = trainer.dataset.of(TEST).reset_index(drop=True)
    late = (events.index % 3 == 0) & (events["event"] == "click")  # these come after the next slate
    events.loc[late, "occurred_at"] += pd.Timedelta(seconds=90)
    replay = Replay(model, events)
    rows, ordered = replay.contests, events.iloc[replay.log.row]
    places, pasts, offered = replay.served(rows), [], []
    for moment in np.unique(rows.moment)[:150]:
        own, past = rows.moment == moment, ordered[replay.log.starts(replay.log.session[moment]) : moment]
        arrival = ordered[moment : moment + 1].assign(event="arrival")
        pasts.append(pd.concat([arrival, past]).assign(session_id=str(moment)))
        offered.append(ordered.iloc[rows.event[own]].assign(session_id=str(moment), place=places[own] + 1))
    offered = pd.concat(offered, ignore_index=True)
    scored = model.predict("events", {"events": pd.concat(pasts, ignore_index=True), "candidates": offered})
    both = scored.merge(offered, on=["session_id", "product_id"])
    assert len(both) == 600 and (both["position_x"] == both["place"]).all()


def test_neither_the_sweep_nor_the_tested_model_sees_the_test_sessions(dataset_of, planted):
    events, settings = planted[planted["session_id"] < "V000300"], SlateSettings(steps=1000, consumer_kinds=2)
    late = events["session_id"] >= "V000240"
    changed = events.assign(
        price=events["price"].mask(late, 9999.0),
        product_id=events["product_id"].mask(late, "new " + events["product_id"]),
    )
    one, other = (trainer_for(dataset_of({"events": rows})) for rows in (events, changed))
    assert one.validate(settings, "hit_rate", Callbacks()) == other.validate(
        settings, "hit_rate", Callbacks()
    )
    ours, theirs = (each.fit(settings, Callbacks()) for each in (one, other))
    np.testing.assert_equal((ours.world.click, ours.weights), (theirs.world.click, theirs.weights))
    assert len(other.refit(settings, theirs, Callbacks()).world.catalog) > len(theirs.world.catalog)


def test_propensities_that_cannot_value_the_policy_give_way_to_the_position_model(trainer, model):
    events = trainer.dataset.of(TEST)
    too_few, never_varied, of_unknown_candidates = (
        events[:1000],
        *(events.assign(propensity=p) for p in (1, 1 / 20)),
    )
    for rows in (too_few, never_varied, of_unknown_candidates):
        replay = Replay(model, rows)
        assert replay.off_policy({"model": replay.served})[0] == "positions"


def test_a_policy_that_cannot_tell_products_apart_gains_nothing_from_the_shops_order(trainer, model):
    events = trainer.dataset.of(TEST)
    strangers = events.assign(product_id=events["session_id"] + events["product_id"], price=1.0, topic="new")
    replay = Replay(model, strangers)
    hits = replay.scores(replay.clicks(replay.served))["hit_rate"]
    assert abs(hits.value - 0.5) < 1.5 * hits.margin


@pytest.mark.parametrize(("length", "depth"), [(4, 2), (1, 4)])
def test_short_slates_still_give_a_contest(dataset_of, planted, length, depth):
    events = planted[planted["position"].ffill().le(length) | (planted["event"] != "impression")]
    trainer = trainer_for(dataset_of({"events": events}))
    replay = Replay(
        trainer.fit(SlateSettings(steps=1000, consumer_kinds=1), Callbacks()), trainer.dataset.of(TEST)
    )
    ours, random = (replay.scores(replay.clicks(ranker))["hit_rate"] for ranker in (replay.served, None))
    assert replay.depth == depth and random.value == pytest.approx(0.5 if length > 1 else 0.2)
    assert ours.against(random) == "better"


def test_the_off_policy_intervals_hold_the_planted_value_at_their_rate():
    found = intervals(Shop(scale=0.1), sessions=1200, repeats=24, fresh=1500)
    assert set(found["basis"]) == {"positions", "slate propensities"}
    for _, rows in found.groupby(["basis", "estimate"]):
        errors = rows["error"] / rows["margin"]
        assert (errors.abs() <= 1).mean() >= 0.85
        assert 0.3 < errors.std() < 0.7  # 0.5 for an interval that is neither too wide nor too narrow
        assert abs(rows["error"].mean()) < 3 * rows["error"].sem()


def test_the_estimates_undo_the_shops_order(model, planted):
    events = planted.assign(meaning=planted["event"].replace("add_to_cart", "cart"))
    replay = Replay(FittedModel(model.world, model.settings, {}), events)
    for estimate in replay.off_policy({"model": replay.served})[1]["model"].values():
        assert abs(estimate.value - true_value(replay)) < estimate.margin < 0.15 * estimate.value


def test_propensities_over_the_whole_catalog_value_the_best_of_the_catalog(model):
    planted = click_log(Shop(scale=0.2), 8000, shuffled=1)
    drawn = planted[planted.groupby("session_id")["slate_id"].ffill() == "1"]
    events = drawn.assign(propensity=1 / 60, meaning=drawn["event"].replace("add_to_cart", "cart"))
    replay = Replay(model, events.drop(columns=HIDDEN))
    basis, found = replay.off_policy({"model": replay.served})
    assert basis == "catalog propensities"
    request = {"events": events[:1].assign(event="arrival"), "candidates": model.world.catalog}
    slate = model.predict("events", request).assign(examined=EXAMINATION[:4])
    causes = (
        planted.groupby(["product_id", "kind"], as_index=False)[["attraction", "price"]].first().merge(slate)
    )
    share, cart = np.where(causes["kind"] == "buyer", [[0.35], [0.45]], [[0.65], [0.15]])
    reward = model.world.reward(model.world.relative_price(causes["price"]), cart)
    truth = (share * causes["examined"] * causes["attraction"] * reward).sum()
    for estimate in found["model"].values():
        assert abs(estimate.value - truth) < estimate.margin < truth


def test_the_doubly_robust_estimate_needs_only_one_of_its_two_parts(model):
    rng, slates = np.random.default_rng(0), np.arange(40_000)
    product, top = (rng.random(len(slates)) < 0.2).astype(int), np.zeros_like(slates)
    rates = np.array([0.1, 0.5])
    reward, examined = rng.random(len(slates)) < rates[product], model.world.examination[0]

    def value(predicted, propensity):
        log = Feedback(
            slates, Placed(slates, product, top, predicted[product] / examined), reward, propensity
        )
        found = estimates(model.world, log, Placed(slates, top + 1, top, predicted[top + 1] / examined))
        return found["doubly_robust"].value

    right, wrong = np.array([0.8, 0.2])[product], np.full(len(slates), 0.5)
    assert [value(rates, wrong), value(rates / 2, right)] == pytest.approx([0.5, 0.5], abs=0.02)
    assert value(rates / 2, wrong) < 0.4


def test_an_interval_widens_when_rows_share_a_session():
    values = np.random.default_rng(0).normal(size=30).repeat(9)
    apart, together = (
        Estimate.mean(values[::9], np.arange(30)),
        Estimate.mean(values, np.arange(30).repeat(9)),
    )
    assert (
        together.margin
        == pytest.approx(apart.margin)
        == pytest.approx(2.045 * values[::9].std(ddof=1) / 30**0.5, 1e-3)
    )
