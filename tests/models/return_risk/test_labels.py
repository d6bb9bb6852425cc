"""However a shop records its returns, the same lines must count as returned."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.errors import InputError
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import SPEC

CASES = Path(__file__).parent / "cases"
TRUTH = pd.read_csv(CASES / "ledger-own-order" / "truth.csv").query("returned == 1")["order_id"]
SOLD = pd.read_csv(CASES / "status-words" / "orders.csv", parse_dates=["ordered_at"]).drop(columns="status")
BACK = SOLD["order_id"].isin(TRUTH)
LATER = SOLD["ordered_at"] + pd.Timedelta(days=5)
REFUNDS = SOLD.assign(ordered_at=LATER)[BACK]


def dataset(sources, columns=None, **settings):
    tables = {
        table.name: read_table(sources[table.name], table, columns if table.name == "orders" else None).frame
        for table in SPEC.tables
        if table.name in sources
    }
    return ReturnRiskDataset.from_tables(tables, ReturnSettings(**settings))


def returned_orders(data):
    return sorted(data.lines.dropna(subset="returned_at")["order_id"])


def says(yes, no):
    return pd.Series(np.where(BACK, yes, no))


def with_rows(*rows, **of_sales):
    return pd.concat([SOLD.assign(**of_sales), *rows]).sort_values("ordered_at", kind="stable")


@pytest.mark.parametrize(
    ("case", "returned", "lines", "per_order"),
    [
        ("first-line-only", "Refunded", 800, 2),
        ("ledger-own-order", None, 430, 1),
        ("order-cells-blank", None, 800, 2),
        ("qty-refunded", "qty_refunded", 400, 1),
        ("refund-negative-amount", None, 400, 1),
        ("returned-at-9999", None, 400, 1),
        ("returns-own-sheet", None, 400, 1),
        ("status-words", "status", 400, 1),
    ],
)
def test_real_shapes_of_export_give_the_right_returns(case, returned, lines, per_order):
    orders = next((CASES / case).glob("orders.*"))
    sources = {"orders": str(orders)} | ({"returns": f"{orders}#Returns"} if orders.suffix == ".xlsx" else {})
    for columns in [None, {"returned": returned}][: 1 + bool(returned)]:
        data = dataset(sources, columns)
        assert len(data.lines) == lines and data.lines["customer_id"].notna().all()
        assert returned_orders(data) == sorted([*TRUTH] * per_order)
        assert not data.attributes.names


FORMS = {
    "a mark or a blank": SOLD.assign(returned=says("x", None)),
    "WooCommerce statuses": SOLD.assign(returned=says("wc-refunded", "wc-completed")),
    "partly refunded": SOLD.assign(returned=says("partially_refunded", "paid")),
    "a denial": SOLD.assign(returned=says("Returned", "Not Returned")),
    "a rejection": SOLD.assign(
        returned=says("Return received", np.resize(["Delivered", "Return rejected"], 400))
    ),
    "Chinese statuses": SOLD.assign(returned=says("退款成功", "没有申请退款")),
    "reasons that say no": SOLD.assign(
        returned=says(
            np.resize(["Returned - does not fit", "Refunded: no longer needed", "七天无理由退货"], 400),
            np.resize(["Not yet returned", "Return not approved", "Refund: no", "未退款"], 400),
        )
    ),
    "the right to a return": SOLD.assign(
        returned=says(
            "Returned within return window",
            np.resize(["Eligible for return", "Return window closed", "Return window expired"], 400),
        )
    ),
    "German statuses": SOLD.assign(returned=says("Retourniert", "Geliefert")),
    "an amount or a blank": SOLD.assign(returned=SOLD["price"].where(BACK)),
    "a negative amount": SOLD.assign(returned=says("-$12.50", "$0.00")),
    "a date as the flag": SOLD.assign(returned=LATER.where(BACK)),
    "an unmapped amount": SOLD.assign(**{"Refunded Amount": SOLD["price"] * BACK}),
    **{
        f"no date as {none}": SOLD.assign(returned_at=says(LATER.astype(str), none))
        for none in (
            "0000-00-00 00:00:00",
            "1970-01-01",
            "1899-12-30",
            "2099-12-31",
            "0",
            "N/A",
            "Not returned",
        )
    },
    "a type alone": with_rows(REFUNDS.assign(type="Refund"), type="Sale"),
    "a type and new numbers": with_rows(
        REFUNDS.assign(kind="Return", order_id="R" + REFUNDS["order_id"], of=REFUNDS["order_id"]), kind="Sale"
    ),
    "a negative total": with_rows(
        REFUNDS.eval("total = -price * quantity"), total=SOLD["price"] * SOLD["quantity"]
    ),
    "both signs negative": with_rows(REFUNDS.eval("price = -price").eval("quantity = -quantity")),
    "a credit with no customer": with_rows(REFUNDS.assign(quantity=-1, customer_id=None)),
    "a credit for the order": with_rows(REFUNDS.assign(product_id=None).eval("price = -price")),
    "a flag, and a credit too": with_rows(REFUNDS.assign(quantity=-1, returned=1), returned=BACK * 1),
    "a status, repeated later": with_rows(
        REFUNDS.assign(returned="refunded"), returned=says("refunded", "paid")
    ),
    "a status on the repeat alone": with_rows(REFUNDS.assign(returned="refunded"), returned="paid"),
    "a repeat of the same date": with_rows(SOLD[BACK].assign(returned="refunded"), returned="paid"),
    "discounts beside refunds": with_rows(
        REFUNDS.eval("price = -price"), SOLD[~BACK][:50].assign(price=-2.0)
    ),
    "postage that is refunded": with_rows(SOLD.assign(product_id="SHIPPING", returned=1), returned=BACK * 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_recording_a_return_gives_the_same_lines(form, tmp_path):
    FORMS[form].to_csv(tmp_path / "orders.csv", index=False)
    data = dataset({"orders": str(tmp_path / "orders.csv")})
    assert len(data.lines) == 400 and returned_orders(data) == sorted(TRUTH)
    assert not data.attributes.names


@pytest.mark.parametrize(
    "returns",
    [
        REFUNDS[["order_id"]],
        pd.concat([REFUNDS, REFUNDS])[["order_id", "product_id", "quantity"]],
        REFUNDS[["customer_id", "product_id"]].assign(
            returned_at=SOLD["ordered_at"] + pd.Timedelta(minutes=1)
        ),
        SOLD[["order_id"]].assign(returned=says("Approved", "Rejected")),
        SOLD[["order_id"]].assign(returned=says("Received, no damage", "Not approved")),
        pd.concat([REFUNDS, SOLD[~BACK].assign(order_id="unknown")])[
            ["order_id", "customer_id", "product_id"]
        ],
    ],
    ids=["orders", "repeated lines", "no order", "decisions", "reasons", "unknown orders"],
)
def test_a_table_of_returns_marks_the_same_lines(returns):
    assert returned_orders(dataset({"orders": SOLD, "returns": returns})) == sorted(TRUTH)


@pytest.mark.parametrize(
    ("yes", "no", "listed"), [("Zurück", "OK", ["zurück"]), (4, 2, [4]), ("no", "yes", ["no"])]
)
def test_a_shops_own_values_are_asked_for_and_then_used(yes, no, listed):
    orders = {"orders": SOLD.assign(returned=says(yes, no))}
    assert returned_orders(dataset(orders, returned_values=listed)) == sorted(TRUTH)
    if yes != "no":
        with pytest.raises(InputError, match="returned_values"):
            dataset(orders)


def test_cancelled_orders_are_neither_kept_nor_returned():
    data = dataset({"orders": SOLD.assign(returned=says("refunded", np.resize(["paid", "cancelled"], 400)))})
    assert len(data.lines) == (BACK | (SOLD.index % 2 == 0)).sum()


def test_a_credit_finds_its_size_and_two_credits_find_two_lines():
    both = REFUNDS["order_id"].iloc[:10]
    credits = REFUNDS.assign(quantity=-REFUNDS["quantity"])
    orders = with_rows(SOLD.assign(size="L"), credits.assign(size="L"), size="M")
    back = dataset({"orders": orders}).lines.dropna(subset="returned_at")
    assert back["line:size"].tolist() == ["l"] * 59
    orders = with_rows(SOLD, credits, credits[:10])
    assert returned_orders(dataset({"orders": orders})) == sorted([*TRUTH, *both])


def test_one_returned_size_of_two_is_no_refund_row_and_is_not_carried_down():
    second = SOLD.assign(returned=pd.Series("yes", SOLD.index).where(BACK & (SOLD.index % 2 == 0)))
    first = pd.Series("yes", SOLD.index).where(BACK & (SOLD.index % 2 == 1))
    data = dataset({"orders": with_rows(second, returned=first)})
    assert len(data.lines) == 800 and returned_orders(data) == sorted(TRUTH)


def test_returns_that_cannot_be_joined_are_refused():
    for returns, message in (
        (REFUNDS[["product_id"]], "cannot be joined"),
        (pd.DataFrame({"order_id": ["7"]}), "same way"),
        (REFUNDS[["customer_id", "product_id"]].assign(order_id="7"), "same way"),
    ):
        with pytest.raises(InputError, match=message):
            dataset({"orders": SOLD, "returns": returns})
