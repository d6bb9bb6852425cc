"""The chances of whole orders, and the decisions that follow from them."""

import numpy as np
import pandas as pd
import pytest

from tillwise import ReturnRisk
from tillwise.errors import InputError
from tillwise.models.return_risk.decisions import replay
from tillwise.models.return_risk.evaluation import line_metrics, scored_orders
from tillwise.models.return_risk.settings import Costs

pytestmark = pytest.mark.xdist_group("return_decisions")
COSTS = {"return_cost": 20, "action_cost": 1.0, "action_effect": 0.25}


@pytest.fixture(scope="module")
def result():
    """A shop in which an order is first judged as a whole, and then half of a disliked one goes back."""
    rng, count = np.random.default_rng(0), 8000
    customer, size = rng.integers(0, 300, count), rng.integers(1, 9, count)
    disliked = rng.random(count) < rng.beta(1.5, 5, 300)[customer]
    order = np.arange(count).repeat(size)
    lines = {
        "order_id": order,
        "customer_id": customer[order],
        "product_id": rng.integers(0, 200, len(order)),
        "ordered_at": pd.Timestamp("2025") + pd.to_timedelta(order, "h"),
        "price": 10.0,
        "returned": disliked[order] & (rng.random(len(order)) < 0.5),
    }
    return ReturnRisk(trees=30, **COSTS).evaluate(orders=pd.DataFrame(lines))


def test_orders_are_calibrated_where_independent_lines_are_not(result):
    orders = scored_orders(result.predictions)
    assert result.metrics["order_calibration_error_to_date"] < 0.04
    independent = line_metrics(orders.assign(return_probability=orders["independent"]))
    assert independent["calibration_error_to_date"] > 0.1
    assert result.metrics["promised_saving"] == pytest.approx(result.metrics["replayed_saving"], rel=0.3)
    assert "is your assumption" in result.report and "Act on none" in result.report


def test_an_order_lies_within_the_bounds_of_its_lines(result):
    orders = result.predictions.groupby("order_id")
    chance, lines = orders["order_return_probability"], orders["return_probability"]
    assert chance.nunique().eq(1).all()
    assert chance.first().between(lines.max() - 1e-12, lines.sum() + 1e-12).all()


def test_costs_change_at_scoring_and_a_credit_line_gets_no_decision(result):
    lines = pd.DataFrame(
        {"order_id": 1, "customer_id": 7, "product_id": [1, 2, 1], "price": 10, "quantity": [1, 1, -1]}
    )
    cheap, dear = (result.model.predict(orders=lines, action_cost=cost) for cost in (0.01, 6))
    np.testing.assert_allclose(dear["expected_saving"], 5 * dear["order_return_probability"] - 6)
    assert cheap["act"].tolist() == [True, True, False] and not dear["act"].any()


def test_a_twin_with_other_costs_builds_nothing_again(shop_model):
    assert shop_model.with_settings(COSTS).feature_builder is shop_model.with_settings(COSTS).feature_builder


def test_a_decision_needs_all_three_costs():
    with pytest.raises(InputError, match="Set action_effect too"):
        ReturnRisk(return_cost=10, action_cost=1)


def test_the_replay_counts_what_came_back():
    orders = pd.DataFrame(
        {"return_probability": [0.1, 0.4, 0.6], "returned": [1, 0, 1], "share_due": [1, 1, 0.5]}
    )
    table = replay(orders, Costs(**COSTS))
    assert table.loc["The rule"].tolist() == pytest.approx([2, 1, 3, 5 / 0.7 - 2, 3])
    assert table["so_far"].tolist() == [3, 7, 0]
