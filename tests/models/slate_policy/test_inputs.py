import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from tillwise.errors import InputError
from tillwise.models.slate_policy.inputs.events import logged_rates, meanings, with_counts
from tillwise.models.slate_policy.inputs.examples import example_requests
from tillwise.models.slate_policy.recipe import RECIPE
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import Simulator
from tillwise.models.slate_policy.simulation.world import World


def features_of(tables, **settings):
    return RECIPE.features(tables, SlateSettings(**settings))


def click_rates_by_topic(world):
    simulator = Simulator(world, 30_000, np.random.default_rng(0))
    topic = np.array(world.topics)[simulator.observe().topic[:, 0]]
    clicks = simulator.step(np.tile(np.arange(4), (30_000, 1))).clicks[:, 0]
    return pd.Series(clicks).groupby(topic).mean()


@pytest.mark.parametrize("choice_model", ["dbn", "logit"])
def test_calibration_recovers_the_planted_rates_and_favourite(catalog, events, choice_model):
    features = features_of({"catalog": catalog, "events": events}, choice_model=choice_model)
    logged, simulated = features.facts["calibration"].values()
    assert logged == pytest.approx({"click_rate": 0.084, "cart_rate": 0.25}, rel=0.1)
    assert simulated == pytest.approx(logged, rel=0.08)
    rates = click_rates_by_topic(World.from_parts(features))
    assert rates["coats"] / rates.drop("coats").mean() == pytest.approx(3, rel=0.3)


def test_a_real_log_calibrates_with_no_catalog(real_data):
    log = pd.read_parquet(real_data / "google_merch" / "events.parquet")
    events = pd.DataFrame(
        {
            "session_id": log["session"].astype("str"),
            "product_id": log["product"].astype("str"),
            "event": log["event"].astype("str"),
            "price": log["price_micros"].astype(float) / 1e6,
        }
    )
    features = features_of({"events": events})
    logged, simulated = features.facts["calibration"].values()
    assert logged["click_rate"] == pytest.approx(0.039, abs=0.001)
    assert simulated == pytest.approx(logged, rel=0.12)
    assert features.left_out["events"]["'checkout' is not an impression, click or cart add"] == 1019
    assert len(features.facts["topics"]) == 5


@pytest.mark.usefixtures("rough_calibration")
def test_a_threshold_that_the_user_set_is_kept_and_the_gap_is_noted(catalog, events):
    features = features_of({"catalog": catalog, "events": events}, interest_threshold=0.1)
    assert (World.from_parts(features).population.traits[:, 2] == 0.1).all()
    assert any("far from the log's" in note for note in features.notes)


@pytest.mark.usefixtures("rough_calibration")
def test_a_log_with_no_impressions_still_shows_interests(catalog, events):
    features = features_of({"catalog": catalog, "events": events[events["event"] != "impression"]})
    assert "events has no impressions, so the click rate is not calibrated." in features.notes
    assert click_rates_by_topic(World.from_parts(features)).idxmax() == "coats"


@pytest.mark.parametrize(
    "names",
    [
        ["impression"] * 4 + ["click", "detail_view", "click", "add_to_cart", "purchase"],
        ["Shown"] * 4 + ["PV", "pv", "Buy"],
        ["曝光"] * 4 + ["点击", "点击", "加购"],
        ["skip", "skip", "click", "Add to Cart"],
        ["impression"] * 4 + ["Tap", "tap", "addtocart"],
    ],
)
def test_logs_in_different_words_count_alike(names):
    log = pd.DataFrame({"session_id": "s", "event": names})
    counted = with_counts(log, meanings(log["event"], {"tap": "click"}))
    assert logged_rates(counted) == {"click_rate": 0.5, "cart_rate": 0.5}


def test_gaps_in_a_catalog_are_filled_or_left_out_and_said(catalog):
    gappy = catalog.copy()
    gappy.loc[0, "price"], gappy.loc[1, "topic"], gappy.loc[2, "quality"] = np.nan, None, np.nan
    features = features_of({"catalog": gappy})
    assert features.left_out == {"catalog": {"no price": 1}}
    assert len(features.frames["catalog"].dropna()) == len(catalog) - 1
    assert sum("1 of 59" in note for note in features.notes) == 2


@pytest.mark.parametrize("topics", [1, 3, 200])
def test_any_number_of_topics_trains(fit, topics):
    number = np.arange(400)
    catalog = pd.DataFrame(
        {
            "product_id": number.astype(str),
            "topic": (number % topics).astype(str),
            "price": 1.0 + number % topics,
        }
    )
    policy = fit({"catalog": catalog}, steps=1000)
    interests = dict(zip(policy.agent.world.topics, policy.assumed.interests, strict=True))
    assert len(interests) == topics
    example = example_requests(policy.agent.world)["sessions"]["sessions"]
    assert {f"interest_{topic}" for topic in interests} <= set(example)
    assert interests["0"] == 1
    assert interests[str(topics - 1)] == (topics == 1)


def test_a_topic_in_another_case_is_the_same_topic(catalog):
    mixed = catalog.assign(topic=catalog["topic"].mask(catalog.index < 5, catalog["topic"].str.upper()))
    assert features_of({"catalog": mixed}).facts == features_of({"catalog": catalog}).facts


def test_a_small_catalog_is_offered_whole(world_of, catalog):
    assert world_of({"catalog": catalog.head(7)}).rules.candidate_count == 7


@pytest.mark.usefixtures("rough_calibration")
def test_the_order_of_rows_does_not_matter(catalog, events):
    tables = {"catalog": catalog.drop(columns="quality"), "events": events}
    shuffled = {name: rows.sample(frac=1, random_state=0, ignore_index=True) for name, rows in tables.items()}
    assert features_of(tables).facts == features_of(shuffled).facts


def test_tables_that_cannot_be_simulated_are_refused(catalog, events):
    for tables, settings, message in [
        ({"catalog": catalog.head(4)}, {}, "only 4 with a price"),
        ({"catalog": catalog.assign(price=0.0)}, {}, "price above 0"),
        ({"events": events.drop(columns="price")}, {}, "price above 0"),
        ({"events": events.assign(event="scroll")}, {}, "only scroll"),
        ({"events": events[events["event"] == "impression"]}, {}, "no click"),
        ({"catalog": catalog, "events": events.assign(product_id="other")}, {}, "product ids match"),
        ({"catalog": catalog}, {"world": "interest_evolution"}, "Leave out catalog"),
        ({}, {"population": [{"interest_coat": 1}]}, "Did you mean 'interest_coats'"),
    ]:
        with pytest.raises(InputError, match=message):
            features_of(tables, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"enjoyment": 1}, "less than 1"),
        ({"slate_size": 20}, "less than candidate_count"),
        ({"world": "interest_evolution", "slate_size": 5}, "Remove the setting slate_size"),
        ({"population": [{"enjoyment": [0.5, 1]}]}, "less than 1"),
        ({"population": [{"enjoyment": [0.5, 0.1]}]}, "range"),
        ({"population": [{"rationalty": 0.5}]}, "Did you mean 'rationality'"),
        ({"population": [{"share": 0}]}, "above 0"),
        ({"population": [{"interest_coats": 2}]}, "from 0 to 1"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        SlateSettings(**settings)
