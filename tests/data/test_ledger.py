import pandas as pd
import pytest

from tillwise.data.ledger.charges import find_charges, names_of
from tillwise.data.ledger.schema import ORDERS
from tillwise.data.read import read_table
from tillwise.errors import InputError

CHARGES = [
    "POSTAGE",
    "Next Day Carriage",
    "AMAZON FEE",
    "Manual",
    "Adjust bad debt",
    "Standard Shipping",
    "运费",
    "Sales Tax",
    "VAT 20%",
    "Porto",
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


def read(tmp_path, text):
    (tmp_path / "orders.csv").write_text(text)
    return read_table(str(tmp_path / "orders.csv"), ORDERS).frame


def test_charges_are_told_from_goods_by_name_or_by_code():
    names = pd.Series(CHARGES + GOODS, index=[f"{n:02}" for n in range(len(CHARGES + GOODS))])
    assert names[find_charges(names.index.to_series(), names)].tolist() == CHARGES
    codes = pd.Series(["POST", "SHIP-STD", "DISCOUNT", "POSTER-1", "SHIP-MODEL", "M", "85123A"])
    assert find_charges(codes, names) == ["DISCOUNT", "POST", "SHIP-STD"]
    names = pd.Series(
        {"FEE-01": "Bird feeder", "VAT-500": "Hair oil", "PORTO-42": "Loafer", "SHIPPING": "Evri"}
    )
    assert find_charges(names.index.to_series(), names) == ["SHIPPING"]


@pytest.mark.parametrize("named", [True, False])
def test_the_published_ledgers_charges_are_found(real_data, named):
    ledger = pd.read_parquet(real_data / "online_retail" / "as_published.parquet")
    ledger = ledger.rename(columns={"StockCode": "product_id"}).drop(columns=[] if named else "Description")
    found = set(find_charges(ledger["product_id"], names_of(ledger, "product_id")))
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
