from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tillwise.models.contract import Callbacks
from tillwise.models.noise import margin
from tillwise.models.slate_policy.fitted.log import CART, CLICK, SHOWN
from tillwise.models.slate_policy.fitted.simulator import FittedSimulator, baselines, fitted_agent
from tillwise.models.slate_policy.q_learning import train
from tillwise.models.slate_policy.simulation.simulator import gather, random_policy, rollout
from tillwise.models.stored import load_model, save_model

pytestmark = pytest.mark.xdist_group("slate_log")


def slates(model, candidates, **first):
    (task,) = first
    answer = model.predict(task, {task: first[task].reset_index(drop=True), "candidates": candidates})
    return {session: list(rows["product_id"]) for session, rows in answer.groupby("session_id")}


def test_served_slates_are_those_of_the_simulated_agent(model):
    world, ids = model.world, np.arange(60).astype(str)
    simulator, products = FittedSimulator(world, 60, np.random.default_rng(0)), world.catalog["product_id"]
    for _ in range(3):
        simulator.step(model.agent(simulator.observe()))
    who, at = np.nonzero(np.arange(simulator.act.shape[1]) < simulator.events[:, None])
    events = pd.DataFrame({"session_id": ids[who], "product_id": products.array[simulator.seen[who, at]]})
    events["event"] = pd.Series(simulator.act[who, at]).map(
        {SHOWN: "impression", CLICK: "click", CART: "cart"}
    )
    events["position"] = events[events["event"] == "impression"].groupby("session_id").cumcount() % 4 + 1.0
    candidates = world.catalog.iloc[simulator.candidates.ravel()].assign(session_id=ids.repeat(20))
    served, staying = slates(model, candidates, events=events), np.flatnonzero(simulator.patience)
    expected = gather(simulator.candidates[staying], model.agent(simulator.observe(staying)))
    assert len(staying) > 15
    assert [served[session] for session in ids[staying]] == products.to_numpy()[expected].tolist()


def test_random_slates_in_the_fitted_world_draw_what_the_planted_consumers_would(model, planted):
    world = model.world
    total = rollout(
        world, random_policy(world.rules, 0), 4000, np.random.default_rng(0), FittedSimulator
    ).sum()
    shown = planted[planted["event"] == "impression"]
    expected = shown["attraction"].mean() * np.mean(np.arange(1, 5) ** -0.7)
    assert total["clicks"] / total["items_shown"] == pytest.approx(expected, rel=0.08)
    assert total["episode_length"] / 4000 == pytest.approx(len(shown) / 8 / 2500, rel=0.12)


def test_it_plans_where_a_cart_add_ends_the_visit(trainer, model):
    topic = model.world.design(model.world.attributes, np.arange(60), np.zeros((60, 11))).effects[0]
    cart = np.zeros_like(model.world.cart)
    cart[:, 0], cart[:, topic[model.world.catalog["topic"].isin(["coats", "shirts"])]] = -3, 6
    world = replace(model.world, cart=cart, go_on=np.tile([2.0, 0, 0, -8], (2, 1)))
    agent = fitted_agent(world, model.settings)
    train(agent, 20_000, np.random.default_rng(0), Callbacks(), FittedSimulator)
    ours, theirs = (
        rollout(world, policy, 1000, np.random.default_rng(1), FittedSimulator)["episode_return"]
        for policy in (agent, baselines(world, trainer.click_rates(model), 0)["myopic"])
    )
    assert np.mean(ours - theirs) > 3 * margin(ours - theirs)


def test_a_few_clicks_tell_the_kind_even_without_their_impressions(model):
    catalog = model.world.catalog
    topic = catalog.set_index("product_id")["topic"]
    clicks = catalog.groupby("topic").head(6).assign(session_id=lambda rows: rows["topic"], event="click")
    chosen = slates(model, catalog, events=clicks)
    assert set(topic[chosen["shirts"]]) <= {"shirts", "accessories"}
    assert set(topic[chosen["coats"]]) <= {"coats", "shoes"}


def test_stated_interests_move_the_slate_and_half_is_the_usual_visitor(model):
    catalog = model.world.catalog
    sessions = pd.DataFrame({"session_id": ["keen", "usual"], "interest_trousers": [1, 0.5]})
    chosen = slates(model, catalog, sessions=sessions)
    assert set(catalog.set_index("product_id")["topic"][chosen["keen"]]) == {"trousers"}
    arrival = pd.DataFrame({"session_id": ["usual"], "product_id": "none", "event": "arrival"})
    assert slates(model, catalog, events=arrival)["usual"] == chosen["usual"]


def test_new_products_take_the_appeal_of_their_topic_or_price_band(model, fit, events):
    new = pd.DataFrame({"product_id": list("abcdefgh"), "topic": ["Coats", "trousers"] * 4})
    arrival = pd.DataFrame({"session_id": ["s"], "product_id": "none", "event": "arrival"})
    assert slates(model, new, events=arrival) == {"s": list("aceg")}
    by_bands = fit({"events": events}, steps=1000, satisfaction_weight=1, consumer_kinds=1)
    priced = new.drop(columns="topic").assign(price=[120.0, 240.0] * 4)
    assert slates(by_bands, priced, events=arrival) == {"s": list("bdfh")}


def test_a_session_gets_the_same_slate_alone_in_company_and_reloaded(model, planted, tmp_path):
    events, catalog = planted[planted["session_id"] < "V000012"], model.world.catalog
    together = slates(model, catalog, events=events)
    save_model("slate_policy", model, tmp_path)
    reloaded = load_model("slate_policy", tmp_path)
    for session, rows in events.groupby("session_id"):
        assert slates(reloaded, catalog, events=rows) == {session: together[session]}
    assert slates(model, catalog[:0], events=events) == slates(model, catalog, events=events[:0]) == {}
