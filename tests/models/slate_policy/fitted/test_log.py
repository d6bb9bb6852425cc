import numpy as np
import pandas as pd
import pytest

from tillwise.models.slate_policy.fitted.dataset import TEST
from tillwise.models.slate_policy.fitted.history import SIGNALS, Transitions, recall
from tillwise.models.slate_policy.fitted.log import CART, CLICK, SHOWN, VIEW, Conventions, Log


def offers(dataset):
    """Each offer as its session, its slate's first product, its product, position and outcomes."""
    events = dataset.events
    log = Log.of(events, pd.factorize(events["product_id"])[0], dataset.conventions)
    rows = log.choices()
    session, product = (events[name].to_numpy()[log.row[rows.event]] for name in ("session_id", "product_id"))
    first = pd.Series(product).groupby(rows.moment).transform("first")
    return sorted(zip(session, first, product, rows.position, rows.clicked, rows.carted, strict=True))


@pytest.fixture(scope="module")
def small(planted):
    return planted[planted["session_id"] < "V000200"]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda log: log.drop(columns="slate_id"),
        lambda log: log.drop(columns="position"),
        lambda log: log.drop(columns="occurred_at"),
        lambda log: log.drop(columns=["slate_id", "position"]),
        lambda log: log.drop(columns=["slate_id", "occurred_at"]),
        lambda log: log.assign(position=log["position"] - 1),
        lambda log: log.assign(position=log["position"].fillna(0), slate_id=log["slate_id"].fillna("x")),
        lambda log: log.assign(occurred_at=log["occurred_at"].mask(log["event"] == "click")),
        lambda log: log.assign(slate_id="home page"),
        lambda log: log.sample(frac=1, random_state=0),
        lambda log: log.drop(columns="slate_id").sample(frac=1, random_state=0),
        lambda log: log.assign(occurred_at=log["occurred_at"].where(log["event"] == "impression").ffill())[
            ::-1
        ],
    ],
)
def test_other_ways_of_writing_a_log_give_the_same_slates_and_clicks(dataset_of, small, rewrite):
    expected = offers(dataset_of({"events": small}))
    assert sum(row[4] for row in expected) == (small["event"] == "click").sum()
    assert offers(dataset_of({"events": rewrite(small)})) == expected


def test_a_click_belongs_to_the_latest_impression_whatever_its_own_row_says():
    rows = [
        *[("impression", "a", "1", 1), ("impression", "b", "1", 2), ("click", "c", "1", 1)],
        *[("impression", "b", "2", 1), ("impression", "c", "2", 2)],
        *[("click", "b", "1", 2), ("click", "b", "9", 0), ("click", "a", "2", 2), ("cart", "a", None, None)],
    ]
    events = pd.DataFrame(rows, columns=["meaning", "product_id", "slate_id", "position"]).assign(
        session_id="s"
    )
    choices = Log.of(events, pd.factorize(events["product_id"])[0], Conventions()).choices()
    assert choices.clicked.tolist() == [1, 0, 1, 0]
    assert choices.carted.tolist() == [1, 0, 0, 0]
    assert choices.position.tolist() == [0, 1, 0, 1]


def test_the_latest_sessions_are_held_out_or_else_some_that_the_order_of_rows_does_not_choose(
    dataset_of, small
):
    dated = dataset_of({"events": small[::-1]})
    assert dated.by_time and set(dated.of(TEST)["session_id"]) == {f"V{n:06d}" for n in range(160, 200)}
    undated = small.drop(columns="occurred_at")
    one, other = (dataset_of({"events": rows}) for rows in (undated, undated.sort_values("product_id")))
    assert not one.by_time and one.of(TEST)["session_id"].nunique() == 40
    assert set(one.of(TEST)["session_id"]) == set(other.of(TEST)["session_id"])


def test_recall_agrees_with_reading_each_past_anew():
    rng = np.random.default_rng(0)
    act, seen, asked = rng.integers(4, size=60), rng.integers(6, size=60), rng.integers(6, size=300)
    topic, price = rng.integers(3, size=6), rng.normal(size=6)
    start = np.sort(rng.choice([0, 20, 40], 300))
    stop = start + rng.integers(21, size=300)
    signals, last = recall(act, seen, start, stop, asked, topic, price)
    for at, product in enumerate(asked):
        past = list(zip(act[start[at] : stop[at]], seen[start[at] : stop[at]], strict=True))
        opened = [each for what, each in past if what in (CLICK, VIEW)]
        opened = [each for each, before in zip(opened, [None, *opened], strict=False) if each != before]
        expected = [
            np.log1p(past.count((SHOWN, product))),
            *((a, product) in past for a in (CLICK, VIEW, CART)),
        ]
        if opened:
            alike = topic[opened] == topic[product]
            gap = abs(price[product] - price[opened].mean())
            expected += [opened[-1] == product, alike[-1], alike.sum() / (len(opened) + 1), gap]
        expected += [0] * (8 - len(expected))
        expected += [np.log1p(len(opened)), np.log1p(sum(what == SHOWN for what, _ in past) / 10)]
        assert signals[at, : len(SIGNALS) - 1] == pytest.approx(np.array(expected, float))
        assert last[at] == (opened or [-1])[-1]


def test_a_session_is_no_evidence_for_its_own_steps():
    events = pd.DataFrame({"session_id": list("sssttuu"), "meaning": "view"})
    log = Log.of(events, np.array([0, 1, 2, 0, 1, 3, 0]), Conventions(False, True))
    chain, first, second = Transitions.of(log, 4), np.array([0, 1, 2]), np.array([1, 2, 0])
    own = chain.made_by(log, np.zeros(3, int), first, second)
    assert own.tolist() == [True, True, False]
    assert np.exp(chain.lift(first, second)) == pytest.approx([3 / 2, 2 / 1.25, 1])
    assert np.exp(chain.lift(first, second, own)) == pytest.approx([2 / 2, 1 / 1.25, 1])
