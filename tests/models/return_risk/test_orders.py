from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tillwise.data.frames import Remarks
from tillwise.data.ledger.lines import baskets, complete
from tillwise.data.read import read_table
from tillwise.errors import InputError
from tillwise.models.return_risk.orders import read_purchases
from tillwise.models.return_risk.spec import ORDERS

UNMATCHED = "a return line that matches no earlier purchase"
GUESTS = "a guest's purchase, whose return cannot be traced"


def day(number):
    return pd.Timestamp("2025") + pd.to_timedelta(number, "D")


@pytest.fixture
def read(typed):
    def read(days, delay=0, **columns):
        usual = {"customer_id": "A", "product_id": "x", "price": 1.0, "ordered_at": day(days)}
        orders, remarks = typed(orders=pd.DataFrame(usual | columns))["orders"], Remarks()
        lines, end = read_purchases(orders, delay, remarks)
        return SimpleNamespace(
            lines=lines, end=end, left_out=remarks.left_out.get("orders", {}), notes=remarks.notes
        )

    return read


@pytest.mark.parametrize("seed", range(3))
def test_a_credit_marks_the_latest_earlier_purchase(read, seed):
    rng, count = np.random.default_rng(seed), 150
    days, quantity = rng.permutation(count), rng.choice([1, 1, -1], count)
    customer, product = rng.choice(list("ABCD"), count), rng.choice(list("xyz"), count)
    found = read(days, customer_id=customer, product_id=product, quantity=quantity)
    expected, unmatched = {}, 0
    for n in sorted(np.flatnonzero(quantity < 0), key=days.__getitem__):
        earlier = days[
            (quantity > 0) & (customer == customer[n]) & (product == product[n]) & (days < days[n])
        ]
        if len(earlier):
            expected.setdefault(day(earlier.max()), day(days[n]))
        else:
            unmatched += 1
    assert found.lines.set_index("ordered_at")["returned_at"].dropna().to_dict() == expected
    assert found.left_out.get(UNMATCHED, 0) == unmatched
    assert len(found.lines) + sum(found.left_out.values()) == count


def test_guests_stay_only_where_their_returns_can_be_traced(read):
    ledger = {"customer_id": [None, None, "A", None, "A"], "quantity": [1, 1, 1, -1, -1]}
    traced = read(range(5), order_id=["1", "2", "3", "1", "9"], **ledger)
    assert traced.lines["returned_at"].notna().tolist() == [True, False, True]
    untraced = read(range(5), order_id=["1", "2", "3", "8", "9"], **ledger)
    assert untraced.left_out[GUESTS] == 2


@pytest.mark.parametrize(
    "columns",
    [
        {"returned": [0, 1, 0]},
        {"returned": [None, "yes", None]},
        {"returned_at": day([np.nan, 1, np.nan])},
        {"returned": [0, 1, 0], "returned_at": day([2, 1, np.nan])},
    ],
)
def test_each_way_of_marking_a_return_gives_the_same_lines(read, columns):
    found = read(range(3), **columns)
    assert found.lines["returned_at"].dropna().to_dict() == {1: day(1)}
    assert not found.left_out


def test_lines_that_are_not_purchases_with_an_outcome_are_counted_out(read):
    found = read(
        range(6),
        returned=[1, 0, None, 0, 0, 0],
        quantity=[1, None, 1, 0, 1, 1],
        price=[1, None, 1, 1, -5, 1],
        product_id=[*"xxxxx", None],
    )
    assert len(found.lines) == 2 and list(found.left_out.values()) == [1, 1, 1, 1]


def test_an_undated_return_takes_the_assumed_delay(read):
    found = read(range(3), delay=10, returned=[0, 0, 1])
    assert found.lines["returned_at"].max() == day(12) < found.end


def test_a_mistyped_return_year_does_not_move_the_end(read):
    found = read(range(4), returned_at=day([1, 2, 20_000, np.nan]))
    assert found.end.normalize() == day(3)


@pytest.mark.parametrize("stray", [13_500, -20_000])
def test_a_stray_order_is_left_out_and_counted(read, stray):
    clean, found = read(range(60), returned=1), read([*range(60), stray], returned=1)
    pd.testing.assert_frame_equal(found.lines, clean.lines)
    assert found.end == clean.end
    assert [(rows, "dated far" in why) for why, rows in found.left_out.items()] == [(1, True)]


@pytest.mark.parametrize("stray", [13_500, -20_000])
@pytest.mark.parametrize("ledger", [False, True])
def test_a_return_with_a_stray_date_takes_the_usual_time(read, stray, ledger):
    back = [3, 4, 5, stray, stray + 9]
    if ledger:
        products = [*range(60), *range(5)]
        found = read([*range(60), *back], product_id=products, quantity=[1] * 60 + [-1] * 5)
    else:
        found = read(range(60), returned_at=day(back + [np.nan] * 55))
    assert found.lines["returned_at"].dropna().tolist() == day([3, 4, 5, 6, 7]).tolist()
    assert found.end.normalize() == day(59)
    assert any(note.startswith("2 returns are dated far") for note in found.notes)


def test_a_late_return_is_no_stray(read):
    back = [400, 620, 700, 700]
    found = read(range(500), returned_at=day(back + [np.nan] * 496))
    assert found.lines["returned_at"].dropna().tolist() == day(back).tolist() and not found.notes


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01"])
def test_a_far_date_on_many_lines_is_a_blank(read, placeholder):
    found = read(range(20), returned_at=["2025-01-05"] + [placeholder] * 19)
    assert found.lines["returned_at"].count() == 1


def test_a_return_dated_on_the_day_of_its_order_is_not_early(read):
    found = read([0.5, 1], returned_at=day([0, np.nan]))
    assert found.lines["returned_at"][0] == day(0.5)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "does not say which lines came back"),
        ({"returned": [0, 0]}, "nothing to learn"),
        ({"quantity": [-1, 1]}, "nothing to learn"),
        ({"returned_at": day([0, 0])}, "returned_at is before ordered_at on 1 lines"),
    ],
)
def test_unusable_outcomes_are_refused(read, columns, message):
    with pytest.raises(InputError, match=message):
        read(range(2), **columns)


def test_baskets_go_by_order_id_then_by_customer_and_time():
    lines = pd.DataFrame(
        {
            "order_id": ["1", "1", "2", None, None, None, None, None],
            "customer_id": [None, None, "A", "A", "A", "A", None, None],
            "ordered_at": day([0, 1, 2, 2, 2, 3, 4, 4]),
        }
    )
    assert baskets(complete(lines)).tolist() == [0, 0, 1, 2, 2, 3, 4, 5]


def test_the_published_ledger_gives_the_prepared_returns(real_data, retail_dataset):
    headers = ["InvoiceNo", "CustomerID", "StockCode", "InvoiceDate", "UnitPrice", "Quantity"]
    names = ["order_id", "customer_id", "product_id", "ordered_at", "price", "quantity"]
    source = str(real_data / "online_retail" / "as_published.parquet")
    orders = read_table(source, ORDERS, dict(zip(names, headers, strict=True))).frame
    lines, _ = read_purchases(orders, 0, remarks := Remarks())
    key = ["order_id", "product_id", "returned_at"]
    prepared = retail_dataset.lines[key].dropna().drop_duplicates()
    assert len(prepared.merge(lines[key].drop_duplicates())) > 0.99 * len(prepared)
    assert not lines["product_id"].isin(["POST", "M", "DOT"]).any()
    assert len(lines) + sum(remarks.left_out["orders"].values()) == 541_909
