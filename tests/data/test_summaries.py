import numpy as np
import pandas as pd
import pytest

from tillwise.data.frames import Remarks
from tillwise.data.ledger.schema import ORDERS, LedgerSettings, orders_in_place_of
from tillwise.data.ledger.summaries import daily_sales, product_metrics
from tillwise.data.read import read_frame
from tillwise.errors import InputError
from tillwise.models.return_risk.orders import read_purchases

LINES = pd.DataFrame(
    [
        ("1", "ann", "mug", "Mug", "2024-01-01 09:00", 2, 5.0, "completed"),
        ("1", "ann", "POST", "Postage", "2024-01-01 09:00", 1, 3.0, "completed"),
        ("2", "bob", "mug", "Mug", "2024-01-01 15:00", 1, 5.0, "completed"),
        ("2", "bob", "tea", "Tea", "2024-01-01 15:00", 4, 2.0, "completed"),
        ("C3", "bob", "tea", "Tea", "2024-01-03 10:00", -4, 2.0, "completed"),
        ("4", None, "tea", "Tea", "2024-01-04 10:00", -90, 0.0, "completed"),
        ("5", None, "mug", "Mug", "2024-01-04 11:00", 70, 0.0, "completed"),
        ("6", "cy", "mug", "Mug", "2024-01-05 10:00", 9, 5.0, "cancelled"),
        ("7", "ann", "mug", "Mug", "2024-01-08 10:00", 3, 4.0, "completed"),
    ],
    columns=["order_id", "customer_id", "product_id", "Description", "ordered_at", "Qty", "price", "Status"],
)


def summed(summary, lines, **settings):
    orders = read_frame(lines, "orders", orders_in_place_of("sales")).frame
    return summary(orders, LedgerSettings(**settings), remarks := Remarks()), " ".join(remarks.sentences())


def test_demand_is_gross_and_has_no_fees_counts_or_cancelled_orders():
    tables, said = summed(daily_sales, LINES)
    sales = tables["sales"].assign(date=tables["sales"]["date"].dt.day)
    assert sales.to_numpy().tolist() == [["mug", 1, 3], ["mug", 8, 3], ["tea", 1, 4]]
    assert tables["products"].set_index("product_id")["name"]["tea"] == "Tea"
    assert "POST (Postage)" in said and "1: the order was cancelled" in said and "stock count" in said
    assert "POST" in set(summed(daily_sales, LINES, not_products=[])[0]["sales"]["product_id"])


def test_each_metric_is_what_a_reader_would_count():
    products = summed(product_metrics, LINES)[0]["products"].set_index("product_id")
    mug = {
        "buyers": 2,
        "orders": 3,
        "revenue": 27,
        "order_value": 9,
        "repeat_rate": 0.5,
        "return_rate": 0,
        "recency_days": 0,
        "trend": -0.2,
    }
    assert products.drop(columns="name").loc["mug"].to_dict() == pytest.approx(mug)
    assert products.loc["tea", ["return_rate", "recency_days"]].tolist() == [1, 6]


def test_bare_lines_are_a_unit_each_in_their_own_store():
    lines = LINES.loc[[0, 2, 8], ["product_id", "ordered_at"]].assign(Store=["north", None, "north"])
    tables, said = summed(daily_sales, lines)
    assert tables["sales"].groupby("store_id")["units"].sum().to_dict() == {"none": 1, "north": 2}
    assert "each line is one unit" in said
    assert np.isnan(summed(product_metrics, lines)[0]["products"][["revenue", "return_rate"]]).all(axis=None)


def test_a_ledger_with_no_goods_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"No line of orders is a purchase.*postage"):
        summed(daily_sales, LINES[1:2])


def test_a_platforms_export_counts_only_what_was_sold():
    headers = ["Name", "Email", "Created at", "Financial Status", "Cancelled at", "Location"]
    headers += ["Lineitem sku", "Lineitem name", "Lineitem price", "Lineitem quantity"]
    later = [None] * 3
    export = pd.DataFrame(
        [
            ("#1", "a@x.org", "2024-01-01", "paid", None, "Quay", "M1", "Mug", 5, 1),
            ("#1", "a@x.org", "2024-01-01", *later, None, "Tea", 2, 2),
            ("#2", "b@x.org", "2024-01-02", "voided", None, "Quay", "M1", "Mug", 5, 4),
            ("#2", "b@x.org", "2024-01-02", *later, None, "Tea", 2, 8),
            ("#3", "c@x.org", "2024-01-03", "refunded", "2024-01-03", "Quay", None, "Tea", 2, 16),
            ("#4", "d@x.org", "2024-01-04", "refunded", None, "Quay", None, "Tea", 2, 32),
        ],
        columns=headers,
    )
    sales = summed(daily_sales, export)[0]["sales"]
    assert sales.groupby(["store_id", "product_id"])["units"].sum().to_dict() == {
        ("Quay", "M1"): 1,
        ("Quay", "Tea"): 34,
    }


def test_a_day_that_has_not_ended_is_left_out():
    hours = pd.date_range("2024-01-01", "2024-01-20 23:00", freq="h")
    for cut, days in ((len(hours), 20), (-2, 20), (-16, 19)):
        lines = pd.DataFrame({"product_id": "mug", "ordered_at": hours[:cut]})
        assert len(summed(daily_sales, lines)[0]["sales"]) == days


@pytest.mark.parametrize(("zeros", "guests"), [(30, 30), (2, 0)])
def test_the_customer_zero_is_every_guest_if_it_towers_over_the_rest(zeros, guests):
    lines = pd.DataFrame(
        {"customer_id": [0] * zeros + [1, 2, 2], "product_id": "mug", "ordered_at": "2024-01-01"}
    )
    assert (
        read_frame(lines, "orders", orders_in_place_of("sales")).frame["customer_id"].isna().sum() == guests
    )


def test_return_risk_does_not_take_a_cancelled_orders_refund_for_a_return():
    lines = LINES[:4].assign(returned=["refunded", None, "paid", "refunded"])
    orders = read_frame(
        lines.assign(**{"Cancelled at": ["2024-01-01", None, None, None]}), "orders", ORDERS
    ).frame
    assert read_purchases(orders, 0, Remarks())[0]["order_id"].tolist() == ["2", "2"]
