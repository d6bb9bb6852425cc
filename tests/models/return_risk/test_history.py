"""A `history` at scoring: it updates records, counts a line once, and hides a line's own outcome."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tillwise
from tests.release.keep_bundles import KEPT
from tillwise.data.ledger.lines import baskets, complete
from tillwise.errors import InputError
from tillwise.models.return_risk.fresh import PAIR, FreshLines
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.lookups import Changes, EntityLookup
from tillwise.models.return_risk.spec import SPEC
from tillwise.models.return_risk.training_lines import TrainingLines
from tillwise.models.return_risk.updates import Updates
from tillwise.models.scoring import Scorer
from tillwise.tracking.request_rows import nest, unnest

pytestmark = pytest.mark.xdist_group("return_shop")
DAY = pd.Timedelta(days=1)


@pytest.fixture
def orders(shop_tables):
    return shop_tables["orders"]


def chances(model, lines, **tables):
    lines = lines.drop(columns=["returned", "returned_at"], errors="ignore")
    return model.predict_lines(lines, tables)["return_probability"].to_numpy()


def spree(model, returned, customer="new"):
    at = model.history.as_of + pd.to_timedelta(np.arange(40) // 4, "D")
    lines = {
        "order_id": at.strftime("web %j"),
        "product_id": [f"P{n:05}" for n in range(40)],
        "ordered_at": at,
    }
    return pd.DataFrame(lines).assign(customer_id=customer, price=50.0, returned=float(returned))


def as_ledger(orders):
    credits = (
        orders.dropna(subset="returned_at").eval("ordered_at = returned_at").eval("quantity = -quantity")
    )
    return pd.concat([orders, credits], ignore_index=True).drop(columns=["returned", "returned_at"])


@pytest.mark.parametrize("customer", ["new", "C000001"])
def test_forty_returns_of_forty_raise_the_chance_and_forty_kept_lower_it(shop_model, customer):
    line = pd.DataFrame({"customer_id": [customer], "product_id": "P00050", "price": 50.0})
    frozen = chances(shop_model, line)
    assert chances(shop_model, line, history=spree(shop_model, True, customer)) > 5 * frozen
    assert chances(shop_model, line, history=spree(shop_model, False, customer)) < frozen


def test_lines_that_training_had_count_once(shop_model, shop_dataset, orders):
    known = shop_dataset.until(shop_model.history.as_of).lines.drop(columns="basket")
    later = orders[orders["ordered_at"] >= shop_model.history.as_of]
    for history in (known, known.drop(columns="order_id").dropna(subset="customer_id")):
        np.testing.assert_allclose(
            chances(shop_model, later, history=history), chances(shop_model, later), atol=2e-3
        )


@pytest.mark.parametrize(
    "form", [lambda lines: lines.iloc[len(lines) // 2 :], as_ledger], ids=["flags", "ledger"]
)
def test_updated_tallies_are_those_of_a_history_built_afresh(shop_model, shop_dataset, orders, form):
    moment = shop_dataset.cut(0.1)
    lines = complete(orders[orders["ordered_at"] == moment]).iloc[[0] * 50].assign(basket=0)
    lines = lines.assign(product_id=pd.array([f"P{n:05}" for n in range(50)], "str")).reset_index(drop=True)
    fresh = FreshLines.read(shop_model, {"history": form(orders)})
    updates = Updates.of(lines, fresh, shop_model.training, shop_model.history)
    ours = EntityLookup(
        shop_model.history.products, lines["product_id"], None, Changes.of(updates, shop_model.history, 150)
    )
    rebuilt = EntityLookup(History.at(shop_dataset, moment, 150).products, lines["product_id"], None, None)
    for name in ("bought", "returned", "price", "orders"):
        np.testing.assert_allclose(ours.tally(name), rebuilt.tally(name), atol=1e-6)
    np.testing.assert_allclose(ours.tally("due"), rebuilt.tally("due"), rtol=0.02)


def test_the_newer_outcome_wins_and_a_credit_finds_a_purchase_in_training(shop_model):
    trained = shop_model.training.lines.dropna(subset="customer_id")
    kept, back = (
        trained[trained["returned_at"].isna()].iloc[[100]],
        trained.dropna(subset="returned_at").iloc[[5]],
    )
    today = spree(shop_model, False, "someone else").head(1)
    for line, returned in ((kept, 1.0), (back, 0.0)):
        again = line[["customer_id", "product_id", "price"]]
        history = pd.concat([complete(line).assign(returned=returned), today], ignore_index=True)
        change = chances(shop_model, again, history=history) - chances(shop_model, again, history=today)
        assert np.sign(change) == 2 * returned - 1
    again, returns = kept[["customer_id", "product_id", "price"]], kept[["order_id", "product_id"]]
    assert chances(shop_model, again, returns=returns) > chances(shop_model, again)


@pytest.mark.parametrize("form", ["dated", "undated", "no order ids", "days only", "orders undated"])
def test_a_line_sees_neither_its_own_outcome_nor_a_later_one(shop_model, shop_dataset, orders, form):
    start = shop_dataset.cut(0.1)
    asked = orders[orders["order_id"] == orders.loc[orders["ordered_at"] == start, "order_id"].iloc[0]]
    history = orders if form == "dated" else orders.drop(columns="returned_at")
    future = history["ordered_at"] >= start
    if form in ("no order ids", "days only"):
        history, asked = history.drop(columns="order_id"), asked.drop(columns="order_id")
    if form == "days only":
        history = history.assign(ordered_at=history["ordered_at"].dt.normalize())
    if form == "orders undated":
        asked = asked.drop(columns="ordered_at")
    one, other = (history.assign(returned=history["returned"].mask(future, flag)) for flag in (0, 1))
    np.testing.assert_allclose(
        chances(shop_model, asked, history=one), chances(shop_model, asked, history=other), rtol=1e-9
    )


def test_a_line_that_was_in_training_does_not_see_its_outcome(shop_model):
    lines = shop_model.training.lines
    returned, asked = lines["returned_at"].notna(), complete(lines)
    disguised = asked.assign(order_id="new " + asked["order_id"])
    assert roc_auc_score(returned, chances(shop_model, asked)) < 0.76
    assert roc_auc_score(returned, chances(shop_model, disguised)) > 0.82


def test_a_training_line_is_known_by_its_day_alone(shop_model):
    lines = shop_model.training.lines.dropna(subset="customer_id")
    timed = lines.assign(ordered_at=lines["ordered_at"].dt.normalize() + pd.Timedelta(hours=9))
    model = replace(shop_model, training=TrainingLines(timed))
    asked = complete(timed).drop(columns="order_id")
    by_day = asked.assign(ordered_at=asked["ordered_at"].dt.normalize())
    np.testing.assert_allclose(chances(model, by_day), chances(model, asked))


@pytest.mark.parametrize("columns", [["order_id", "customer_id", "product_id"], ["order_id", "product_id"]])
def test_a_return_from_an_unknown_order_changes_nothing(shop_model, columns):
    kept = shop_model.training.lines.dropna(subset="customer_id").query("returned_at.isna()")
    again = complete(kept.head(20)).drop(columns="ordered_at").assign(order_id="new")
    np.testing.assert_array_equal(
        chances(shop_model, again, returns=again[columns]), chances(shop_model, again)
    )


def bought_once(model):
    """The training lines that were kept, and are their customer's only one of that product."""
    lines = model.training.lines.dropna(subset="customer_id").drop_duplicates(PAIR, keep=False)
    return complete(lines[lines["returned_at"].isna()]).reset_index(drop=True)


def served(model, lines, chunk_rows=100, **tables):
    return Scorer(model, SPEC.tasks[1], chunk_rows).score({"orders": lines, **tables})["return_probability"]


@pytest.mark.parametrize("dated", [True, False])
def test_a_return_with_no_order_counts_only_for_a_purchase_that_could_still_come_back(shop_model, dated):
    kept = bought_once(shop_model)
    old, recent = kept.head(1), kept.tail(1)
    for line, counts in ((old, False), (recent, True)):
        again = line[[*PAIR, "price"]]
        returns = line[PAIR].assign(returned_at=shop_model.history.as_of + DAY) if dated else line[PAIR]
        change = (served(shop_model, again, returns=returns) - served(shop_model, again)).item()
        assert change > 0 if counts else change == 0


@pytest.mark.parametrize("with_history", [False, True])
def test_a_scored_lines_own_return_does_not_fall_on_an_earlier_purchase(shop_model, with_history):
    earlier = bought_once(shop_model).tail(1)
    again = earlier.assign(order_id="again", ordered_at=shop_model.history.as_of + 5 * DAY)
    asked = pd.concat([again, again.assign(order_id="another", product_id="P00001")], ignore_index=True)
    tables = {"history": spree(shop_model, False)} if with_history else {}
    expected = served(shop_model, asked, **tables)
    for chunk_rows in (1, 2):
        found = served(shop_model, asked, chunk_rows, returns=again[PAIR], **tables)
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("customer", ["C000001", "stranger"])
def test_a_return_with_no_order_and_no_purchase_changes_nothing(shop_model, customer):
    line = pd.DataFrame({"customer_id": [customer], "product_id": "never sold", "price": 50.0})
    np.testing.assert_array_equal(served(shop_model, line, returns=line[PAIR]), served(shop_model, line))


def test_a_return_with_no_order_still_finds_a_scored_line_that_training_had(shop_model):
    earlier = bought_once(shop_model).tail(1)
    asked = pd.concat([earlier, earlier.assign(order_id="open", ordered_at=pd.NaT)], ignore_index=True)
    assert served(shop_model, asked, returns=earlier[PAIR])[1] > served(shop_model, asked)[1]


def test_lines_that_training_had_do_not_move_the_end_of_a_history(shop_model, shop_dataset):
    known = shop_dataset.until(shop_model.history.as_of).lines.drop(columns="basket")
    new = spree(shop_model, True).assign(returned_at=lambda rows: rows["ordered_at"] + 20 * DAY)
    both = pd.concat([known.assign(returned=known["returned_at"].notna() * 1.0), new], ignore_index=True)
    assert (
        FreshLines.read(shop_model, {"history": both}).end
        == FreshLines.read(shop_model, {"history": new}).end
    )


def test_a_basket_scores_alone_as_in_a_batch(shop_model, orders):
    asked = orders.iloc[np.r_[5000:5020, -20:0]]
    batch, basket = chances(shop_model, asked, history=orders), baskets(asked)
    for number in (0, 2, basket.max()):
        alone = chances(shop_model, asked[basket == number], history=orders)
        np.testing.assert_allclose(alone, batch[basket == number], rtol=1e-6)


def test_a_history_without_outcomes_is_refused(shop_model, orders):
    with pytest.raises(InputError, match="history does not say which lines came back"):
        chances(shop_model, orders.head(), history=complete(orders))


def test_lists_take_a_history_too(shop_model):
    tables = {"customers": pd.DataFrame({"customer_id": ["new"]}), "history": spree(shop_model, True).head(3)}
    listed = shop_model.predict("lists", tables)
    assert not listed["cold"].any() and set(listed["product_id"][:3]) == {"P00000", "P00001", "P00002"}


@pytest.mark.parametrize("table", ["orders", "history"])
def test_live_accuracy_is_the_same_from_a_ledger(shop_model, orders, table):
    later = orders[orders["ordered_at"] >= shop_model.history.as_of].drop_duplicates(
        ["order_id", "product_id"]
    )
    scored = complete(later).join(shop_model.predict_lines(later, {}))
    flagged = shop_model.live_accuracy("lines", scored, {"orders": later})
    assert "order_roc_auc" in flagged
    assert shop_model.live_accuracy("lines", scored, {table: as_ledger(later)}) == pytest.approx(flagged)
    assert shop_model.live_accuracy("lines", scored, {table: complete(later)}) == {}


def test_a_request_keeps_its_history_apart_from_its_own_order(shop_model):
    task, history = SPEC.tasks[1], spree(shop_model, True).drop(columns="order_id")
    history.loc[:9, "customer_id"] = "another"
    asked = pd.DataFrame(
        {"order_id": ["web-1"] * 2, "customer_id": "new", "product_id": ["a", "b"], "price": 1}
    )
    sent = unnest(task, pd.DataFrame(nest(task, {"orders": asked, "history": history})), {})["history"]
    assert len(sent) == 40 and "order_id" not in sent


def test_a_released_version_takes_a_history_and_asks_for_a_retrain_for_the_rest(tmp_path):
    shutil.unpack_archive(KEPT / "return_risk-bundle1-model1-parts1.tar.xz", tmp_path, filter="data")
    old = tillwise.load(tmp_path)
    line = pd.DataFrame({"customer_id": ["new"], "product_id": "P00001", "price": 50.0})
    history = spree(old._stored.model, True)
    frozen, fresh = (
        old.predict(orders=line, **more)["return_probability"][0] for more in ({}, {"history": history})
    )
    assert fresh > frozen
    with pytest.raises(InputError, match="Train it again"):
        old.predict(orders=line, return_cost=10, action_cost=1, action_effect=0.5)
