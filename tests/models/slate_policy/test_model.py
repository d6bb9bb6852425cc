import numpy as np
import pandas as pd
import pytest

from tillwise.errors import InputError
from tillwise.models.slate_policy.simulation.simulator import (
    Simulator,
    gather,
)
from tillwise.models.stored import load_model, save_model

pytestmark = pytest.mark.xdist_group("slate_shop")
TOPICS = ["accessories", "shirts", "trousers", "shoes", "coats"]


def slates(policy, candidates, **first):
    (task,) = first
    answer = policy.predict(task, {**first, "candidates": candidates})
    assert (answer["position"] == answer.groupby("session_id").cumcount() + 1).all()
    return {session: list(rows["product_id"]) for session, rows in answer.groupby("session_id")}


def topics_of(slate, catalog):
    return set(catalog.set_index("product_id").loc[slate, "topic"])


def log(session, products, event):
    return pd.DataFrame({"session_id": session, "product_id": list(products), "event": event})


@pytest.fixture
def sessions():
    interests = np.random.default_rng(0).random((40, 5))
    frame = pd.DataFrame(interests, columns=[f"interest_{topic}" for topic in TOPICS])
    return frame.assign(session_id=frame.index.astype(str), patience=frame.index % 10 + 1.0)


def test_served_slates_are_those_of_the_simulated_agent(policy):
    world = policy.world
    simulator = Simulator(world, 100, np.random.default_rng(0))
    for _ in range(4):
        simulator.step(policy.agent(simulator.observe()))
    ids = np.arange(100).astype(str)
    sessions = pd.DataFrame(simulator.interests, columns=TOPICS).assign(
        session_id=ids, patience=simulator.patience
    )
    candidates = world.catalog.iloc[simulator.candidates.ravel()].assign(session_id=np.repeat(ids, 20))
    served = policy.predict("sessions", {"sessions": sessions, "candidates": candidates})
    expected = gather(simulator.candidates, policy.agent(simulator.observe()))
    assert served["product_id"].tolist() == world.catalog["product_id"].iloc[expected.ravel()].tolist()


@pytest.mark.parametrize("level", [0.9, 0.4])
def test_a_session_is_shown_what_interests_it_even_below_the_threshold(policy, catalog, level):
    sessions = pd.DataFrame(level * np.eye(5), columns=[f"Interest {topic.title()}" for topic in TOPICS])
    for topic, slate in slates(policy, catalog, sessions=sessions.assign(session_id=TOPICS)).items():
        assert topics_of(slate, catalog) == {topic}


def test_a_session_gets_the_same_slate_alone_in_company_and_reloaded(policy, catalog, sessions, tmp_path):
    own = [catalog.sample(n + 1, random_state=n).assign(session_id=str(n)) for n in range(20)]
    twins = catalog.assign(product_id=catalog["product_id"] + "-twin")
    candidates = pd.concat([*own, catalog, twins], ignore_index=True)
    together = slates(policy, candidates, sessions=sessions)
    assert [len(together[str(n)]) for n in (0, 2, 19, 39)] == [1, 3, 4, 4]
    assert set(together["7"]) <= set(own[7]["product_id"])
    save_model("slate_policy", policy, tmp_path)
    reloaded = load_model("slate_policy", tmp_path)
    for row in range(0, 40, 3):
        alone = slates(reloaded, candidates, sessions=sessions.iloc[[row]].reset_index(drop=True))
        assert alone == {str(row): together[str(row)]}


def test_blanks_take_what_training_knew(policy):
    known = policy.world.catalog.sample(30, random_state=0)
    usual = pd.DataFrame([["s", 10.0, 1, 0.8, 0.5, 0.2, 0]], columns=["session_id", "patience", *TOPICS])
    blank = pd.DataFrame({"session_id": ["s"], "interest_shirts": np.nan})
    repeated = pd.concat([known[["product_id"]]] * 2, ignore_index=True)
    assert slates(policy, repeated, sessions=blank) == slates(policy, known, sessions=usual)


def test_topics_match_in_any_case(policy, catalog, sessions):
    shouted = catalog.assign(topic=catalog["topic"].str.upper())
    assert slates(policy, shouted, sessions=sessions) == slates(policy, catalog, sessions=sessions)


def test_a_new_topic_is_ranked_by_its_stated_interest(policy, catalog):
    renamed = catalog.replace({"topic": {"coats": "hats"}})
    sessions = pd.DataFrame({"session_id": ["keen", "cold"], "interest_hats": [1.0, 0.0]})
    chosen = slates(policy, renamed, sessions=sessions)
    assert "hats" in topics_of(chosen["keen"], renamed)
    assert "hats" not in topics_of(chosen["cold"], renamed)


def test_events_raise_the_topics_that_were_clicked(policy, catalog):
    shoes = catalog.loc[catalog["topic"] == "shoes", "product_id"]
    events = pd.concat(
        [
            log("clicker", shoes, "impression"),
            log("clicker", shoes, "click"),
            log("browser", shoes, "impression"),
            log("stranger", ["unknown"], "scroll"),
        ],
        ignore_index=True,
    )
    chosen = slates(policy, catalog, events=events)
    assert "shoes" in topics_of(chosen["clicker"], catalog)
    assert "shoes" not in topics_of(chosen["browser"] + chosen["stranger"], catalog)
    for session, rows in events.groupby("session_id"):
        own = catalog.assign(session_id=session)
        assert slates(policy, own, events=rows.reset_index(drop=True)) == {session: chosen[session]}


def test_no_sessions_or_no_candidates_give_no_rows(policy, catalog, sessions):
    for task, first, candidates in [
        ("sessions", sessions.head(0), catalog),
        ("sessions", sessions, catalog.head(0)),
        ("sessions", sessions, catalog.assign(session_id="someone else")),
        ("events", log("s", "a", "click").head(0), catalog),
        ("events", log("s", "a", "click"), catalog.head(0)),
    ]:
        answer = policy.predict(task, {task: first, "candidates": candidates})
        assert answer.empty
        assert list(answer) == ["session_id", "position", "product_id"]


def test_bad_interests_are_refused(policy, catalog, sessions):
    for bad, message in [
        (sessions.assign(interest_coats=80.0), "'interest_coats' of sessions has 80.0 for session 0"),
        (sessions[["session_id"]].assign(topic_4=0.9), "no interest in any topic.*interest_accessories"),
        (sessions.assign(interest_coats="high"), "a number from 0 to 1"),
        (sessions.rename(columns={"interest_coats": "interest_caots"}), "Did you mean 'interest_coats'"),
    ]:
        with pytest.raises(InputError, match=message):
            slates(policy, catalog, sessions=bad)
