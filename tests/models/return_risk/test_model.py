import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tillwise.models.return_risk.model import ReturnRiskModel
from tillwise.models.return_risk.spec import REASONS
from tillwise.models.stored import load_model, save_model

pytestmark = pytest.mark.xdist_group("return_shop")


@pytest.fixture
def later(shop_tables, shop_model):
    orders = shop_tables["orders"]
    return orders[orders["ordered_at"] >= shop_model.history.as_of].reset_index(drop=True)


def basket(products, customer="C000001", **columns):
    return pd.DataFrame({"customer_id": customer, "product_id": products, "price": 80.0} | columns)


def test_lists_are_ordered_and_flag_strangers(shop_model):
    asked = pd.DataFrame({"customer_id": ["new", "C000001", "new"]})
    lists = shop_model.predict("lists", {"customers": asked})
    assert lists.groupby("customer_id")["cold"].mean().to_dict() == {"C000001": 0, "new": 1}
    for _, one in lists.groupby("customer_id"):
        assert one["rank"].tolist() == list(range(1, 16))
        assert one["product_id"].is_unique and one["score"].is_monotonic_decreasing


def test_a_list_is_no_longer_than_the_catalogue(shop_model, shop_tables):
    settings = shop_model.settings.model_copy(update={"top_n": 1000})
    lists = ReturnRiskModel(settings, shop_model.history, shop_model.classifier).predict_lists(basket(["x"]))
    assert sorted(lists["product_id"]) == sorted(shop_tables["products"]["product_id"])


def test_a_strangers_look_alikes_have_their_credit_score(shop_model, shop_tables):
    settings = shop_model.settings.model_copy(update={"beta": 0.0})
    asked = pd.DataFrame({"customer_id": ["new"], "credit_score": [900.0]})
    model = ReturnRiskModel(settings, shop_model.history, shop_model.classifier)
    found = model.predict("similar_customers", {"similar_to": asked})["similar_customer_id"]
    gaps = (shop_tables["customers"].set_index("customer_id")["credit_score"] - 900).abs()
    assert gaps[found].tolist() == gaps.nsmallest(15).tolist()


def test_outcome_columns_are_ignored(shop_model, later):
    blind = shop_model.predict_lines(later.drop(columns=["returned", "returned_at"]), {})
    pd.testing.assert_frame_equal(shop_model.predict_lines(later.assign(returned=1.0), {}), blind)
    assert blind["return_probability"].between(0, 1, inclusive="neither").all()
    assert blind[list(REASONS)].nunique(axis=1).eq(3).all()


def test_a_basket_scores_alone_as_in_a_batch(shop_model, later):
    batch = shop_model.predict_lines(later, {})
    for _, one in later.head(30).groupby("order_id"):
        pd.testing.assert_frame_equal(shop_model.predict_lines(one, {}), batch.loc[one.index], rtol=1e-9)


def test_a_ledgers_return_line_gets_no_probability_and_changes_no_other(shop_model):
    lines = basket(["P00001", "P00001", "P00002"], quantity=[1.0, -1.0, 1.0])
    scored = shop_model.predict_lines(lines, {})
    assert np.isnan(scored["return_probability"][1]) and "is a return" in scored["reason_1"][1]
    pd.testing.assert_frame_equal(scored.drop(1), shop_model.predict_lines(lines.drop(1), {}))


def test_two_sizes_raise_the_risk_and_say_so(shop_model):
    one, two = (
        shop_model.predict_lines(basket(["P00001", other]), {}).iloc[0] for other in ("P00002", "P00001")
    )
    assert two["return_probability"] > 1.5 * one["return_probability"]
    assert two["reason_1"] == "The basket holds several sizes or copies of this product (raises the risk)"


def test_new_customers_and_products_are_judged_by_their_attributes(shop_model):
    tables = {
        "customers": pd.DataFrame({"customer_id": ["poor", "rich"], "credit_score": [100.0, 3000.0]}),
        "products": pd.DataFrame({"product_id": ["a", "b"], "shipping_paid_by": ["customer", "shop"]}),
    }
    lines = basket(["a", "a", "b", "a", None], ["poor", "rich", "rich", None, None], order_id=list("12345"))
    chance = shop_model.predict_lines(lines, tables)["return_probability"]
    assert chance[0] > chance[3] > chance[1] > chance[2] and 0 < chance[4] < 1


def test_a_stored_model_gives_the_same_answers(shop_model, later, tmp_path):
    save_model("return_risk", shop_model, tmp_path)
    loaded = load_model("return_risk", tmp_path)
    for task, table in (("lists", "customers"), ("lines", "orders"), ("similar_customers", "similar_to")):
        for rows in (later.dropna(subset="customer_id"), later.head(0)):
            pd.testing.assert_frame_equal(
                loaded.predict(task, {table: rows}), shop_model.predict(task, {table: rows})
            )


def test_live_accuracy_finds_the_outcomes_of_earlier_scores(shop_model, shop_tables, later):
    scored = later.drop(columns=["returned", "returned_at"]).join(shop_model.predict_lines(later, {}))
    live = shop_model.live_accuracy("lines", scored, shop_tables)
    assert live["roc_auc"] > 0.6
    assert live["log_loss"] == pytest.approx(
        -np.log(np.abs(1 - later["returned"] - scored["return_probability"])).mean()
    )
    assert shop_model.live_accuracy("lines", scored, {"orders": shop_tables["orders"].head(50)}) == {}

    lists = shop_model.predict_lists(shop_tables["customers"])
    returns = later.query("returned == 1")[["customer_id", "product_id"]].dropna().drop_duplicates()
    precision = len(lists.merge(returns)) / (15 * returns["customer_id"].nunique())
    assert shop_model.live_accuracy("lists", lists, shop_tables)["precision_at_15"] == pytest.approx(
        precision
    )


@pytest.mark.parametrize("date", ["2062-03-01", "1970-01-01"])
@pytest.mark.parametrize("days", [2, 100])
def test_a_stray_date_changes_no_other_answer_or_live_accuracy(shop_model, later, date, days):
    orders = later[later["ordered_at"] < later["ordered_at"].min() + pd.Timedelta(days=days)]
    stray = later.query("returned == 1").dropna().head(1)
    stray = stray.assign(order_id="stray", product_id="P00009", ordered_at=pd.Timestamp(date))
    mixed = pd.concat([orders, stray], ignore_index=True)
    clean, scored = (each.join(shop_model.predict_lines(each, {})) for each in (orders, mixed))
    pd.testing.assert_frame_equal(scored[:-1], clean)
    lists = shop_model.predict_lists(mixed)
    for task, before, after in (("lines", clean, scored), ("lists", lists, lists)):
        expected = shop_model.live_accuracy(task, before, {"orders": orders})
        assert expected and shop_model.live_accuracy(task, after, {"orders": mixed}) == pytest.approx(
            expected, rel=1e-12
        )


def test_a_stray_return_date_does_not_make_every_return_due(shop_model, later):
    scored = later.join(shop_model.predict_lines(later, {}))
    mistyped = later.copy()
    mistyped.loc[later["returned_at"].first_valid_index(), "returned_at"] = pd.Timestamp("2062")
    expected = shop_model.live_accuracy("lines", scored, {"orders": later})
    assert shop_model.live_accuracy("lines", scored, {"orders": mistyped}) == expected


def test_heavy_libraries_wait_until_they_are_needed():
    step = "import sys, tillwise.models.return_risk.{}; print(*sys.modules)\n"
    code = step.format("model") + step.format("trainer")
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    to_score, to_train = map(str.split, printed.splitlines())
    assert "sklearn" not in to_score and "matplotlib" not in to_train
