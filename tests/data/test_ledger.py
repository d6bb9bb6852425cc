import numpy as np
import pandas as pd
import pytest

from tillwise.data.frames import Remarks
from tillwise.data.ledger.charges import find_charges, names_of
from tillwise.data.ledger.lines import complete
from tillwise.data.ledger.schema import ORDERS
from tillwise.data.ledger.statuses import read_outcomes, stands
from tillwise.data.read import read_table
from tillwise.errors import InputError

CHARGES = [
    "POSTAGE",
    "Next Day Carriage",
    "AMAZON FEE",
    "Adjust bad debt",
    "Standard Shipping",
    "运费",
    "Sales Tax",
    "Service charge",
    "Evri Shipping",
]
GOODS = [
    "Baby carriage",
    "Owner's manual",
    "Shipping box",
    "COFFEE",
    "Fence post",
    "Mug with shipping",
    "Tip top",
    "Tawny Porto",
    "Mug Fast Shipping",
    "Oak Vat",
    "Post 240cm",
    "Service Manual",
]
EITHER = ["Tips", "Post", "Manual", "Porto", "Vat 69", "Samples"]


def read(tmp_path, text):
    (tmp_path / "orders.csv").write_text(text)
    return read_table(str(tmp_path / "orders.csv"), ORDERS).frame


def charges(names, codes=None, **columns):
    """Find the charges among lines with these codes, by default one for each of the `names`."""
    lines = pd.DataFrame({"product_id": list(names) if codes is None else codes, "price": 5.0, **columns})
    return find_charges(complete(lines), pd.Series(names, dtype="str"))


def test_charges_are_told_from_goods_by_name_or_by_code():
    names = {f"{number:02}": name for number, name in enumerate(CHARGES + GOODS + EITHER)}
    assert [names[code] for code in charges(names)] == CHARGES
    codes = ["SHIP-STD", "DISCOUNT", "POSTER-1", "SHIP-MODEL", "M", "85123A", "VAT-500", "Shipping box"]
    assert charges({}, codes) == ["DISCOUNT", "SHIP-STD"]
    names = {"FEE-01": "Bird feeder", "VAT-500": "Hair oil", "PORTO-42": "Loafer", "SHIPPING": "Evri"}
    assert charges(names) == ["SHIPPING"]


def test_a_word_that_may_be_goods_is_a_charge_under_a_code_unlike_the_others():
    assert charges({"M": "Manual", "P3": "Tips", "Post": "Post"}, ["P1", "P2", "P3", "M", "Post"]) == ["M"]
    assert charges({}, ["P1", "P2", "POST"]) == ["POST"]
    assert charges({}, ["MUG", "LAMP", "POST"]) == []


@pytest.mark.parametrize("name", EITHER)
def test_a_word_that_may_be_goods_is_a_charge_if_it_does_not_sell_as_they_do(name):
    names, codes = {"P1": "Mug", "P2": name}, ["P1", "P2"] * 20
    apart, together = np.arange(40).astype(str), (np.arange(40) // 2).astype(str)
    assert charges(names, codes, order_id=apart) == []
    assert charges(names, codes, order_id=together, quantity=np.arange(40) % 3 + 1) == []
    assert charges(names, codes, order_id=together) == ["P2"]
    assert charges(names, codes, order_id=apart, price=np.arange(40) % 2 * np.arange(40)) == ["P2"]


@pytest.mark.parametrize(
    ("outcome", "statuses"),
    [
        (1, ["Returned, no refund", "Return - not refunded", "Returned (refund denied)", "已退货，未退款"]),
        (1, ["Returned, open box", "Returned: expired", "Refused, returned to sender"]),
        (1, ["Return received, refund pending", "Refunded at customer's request", "交易关闭（退款成功）"]),
        (0, ["No refund", "No return, no refund", "Refunded, not returned", "Returned: no"]),
        (0, ["Wasn't returned", "Delivered without return", "Not eligible for return"]),
        (0, ["Cannot be returned", "Not refunded or returned", "Neither returned nor refunded", "未退款"]),
        (0, ["Return rejected, sent back to customer", "Return/refund not approved", "Return cancelled"]),
        (np.nan, ["Return requested, no refund yet", "To be returned", "Cancelled and refunded"]),
    ],
)
def test_what_became_of_the_goods_decides_a_status(outcome, statuses):
    values = pd.Series(statuses)
    np.testing.assert_array_equal(read_outcomes(values, [], Remarks(), whole=False), outcome)
    assert (stands(values) == (outcome != 0)).all()


@pytest.mark.parametrize("named", [True, False])
def test_the_published_ledgers_charges_are_found(real_data, named):
    ledger = pd.read_parquet(real_data / "online_retail" / "as_published.parquet")
    ledger = read_table(ledger.drop(columns=[] if named else "Description"), ORDERS).frame
    found = set(find_charges(complete(ledger), names_of(ledger, "product_id")))
    usual = {"POST", "DOT", "M", "m", "D", "S", "B", "C2", "BANK CHARGES", "AMAZONFEE"}
    assert usual <= found and len(found) < 20


def test_an_orders_cells_are_carried_to_its_other_lines_and_no_further(tmp_path):
    head = "order_id,customer_id,ordered_at,product_id,price\n1,A,2025-01-01,x,1\n1,,,y,1\n,,,z,1\n"
    lines = read(tmp_path, head + "2,,2025-01-02,x,1\n2,,,y,1\n")
    assert lines["customer_id"].fillna("guest").tolist() == ["A", "A", "A", "guest", "guest"]
    assert lines["ordered_at"].dt.day.tolist() == [1, 1, 1, 2, 2]
    with pytest.raises(InputError, match="row 5, column 'ordered_at'"):
        read(tmp_path, head + "2,B,,x,1\n")


def test_a_further_column_never_stops_the_reading(tmp_path):
    rows = "".join(f"A,2025-01-01,x,1,{size},a,b\n" for size in [*range(30, 50), "XL"])
    lines = read(tmp_path, "customer_id,ordered_at,product_id,price,size,note,note\n" + rows)
    assert lines["size"].tolist()[-2:] == ["49", "XL"]
