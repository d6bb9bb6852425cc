"""Headers, mappings, checks and messages."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from tillwise.data import columns
from tillwise.data.read import read_frame
from tillwise.data.schema import Column, Table
from tillwise.errors import InputError

HEADER = "customer_id,ordered_at,price,returned\n"
ROW = {"customer_id": 17850.0, "ordered_at": "2024-01-31", "price": 3, "returned": False}
PRODUCTS = Table("products", "", (Column("product_id", "id"),), attributes=True, unique=("product_id",))


def test_the_back_office_export(read_text):
    export = (Path(__file__).parent / "product_effect_gbk.csv").read_bytes()
    reading = read_text(export, PRODUCTS, {"product_id": "商品ID"})
    first = ["537753529721", "男装53-06", 0.0611, 2199, 0.7908, 13.7, 4.86, 80.22]
    assert reading.frame.iloc[0].tolist() == first
    assert list(reading.kinds.values()) == ["id", "text"] + ["number"] * 6
    assert (reading.rows_read, reading.columns["product_id"]) == (60, "商品ID")
    pd.testing.assert_frame_equal(read_text(export, PRODUCTS).frame, reading.frame)


def test_every_problem_is_listed_with_its_row(read_text, orders):
    text = (
        "Orders\n\nCustomers,ordered_at,price,returned\na,2024-01-01,1,no\n\nb,soon,-1,no\nc,2999-01-01,,x\n"
    )
    with pytest.raises(InputError) as caught:
        read_text(text, orders)
    expected = [
        "no column 'customer_id'. Did you mean 'Customers'?",
        "row 6, column 'ordered_at': 'soon' is not a date",
        "row 7, column 'ordered_at': '2999-01-01' is outside the years",
        "row 7, column 'price': the cell has no value",
        "row 6, column 'price': '-1' is below 0",
        "row 7, column 'returned': 'x' is neither",
    ]
    for line, part in zip(str(caught.value).splitlines(), expected, strict=True):
        assert part in line
        assert "file.csv" in line


def test_a_cell_gets_one_complaint(read_text, orders):
    with pytest.raises(InputError, match=r"^[^\n]*infinite[^\n]*$"):
        read_text(HEADER + "a,2024-01-01,-inf,0\n", orders)


def test_headers_match_whatever_their_case_and_spacing(orders):
    raw = pd.DataFrame(
        [[*ROW.values(), "red"]], columns=["CustomerID", " Ordered At ", "PRICE", "Returned", " Hue "]
    )
    reading = read_frame(raw, "request", orders)
    assert list(reading.columns.values()) == ["CustomerID", "Ordered At", "PRICE", "Returned", "Hue"]
    assert list(reading.frame) == [*ROW, "Hue"]


def test_a_mapping_beats_a_header_of_our_name_and_can_rename_an_attribute(orders):
    raw = pd.DataFrame([{**ROW, "Paid": 2, "色": "red"}])
    reading = read_frame(raw, "request", orders, {"price": "paid", "colour": "色"})
    assert (reading.frame.price[0], reading.frame.colour[0]) == (2, "red")
    assert reading.notes == ["These columns of orders are not used: 'price'."]


def test_a_remembered_mapping_is_soft_and_a_given_one_is_not(orders):
    mapping = {"price": "Paid"}
    assert read_frame(pd.DataFrame([{**ROW, "Paid": 2}]), "r", orders, remembered=mapping).frame.price[0] == 2
    assert read_frame(pd.DataFrame([ROW]), "r", orders, remembered=mapping).frame.price[0] == 3
    with pytest.raises(InputError, match="no column 'Paid', which was given for price"):
        read_frame(pd.DataFrame([ROW]), "r", orders, mapping)
    with pytest.raises(InputError, match="or 'Paid', as it was called in training"):
        read_frame(pd.DataFrame([ROW]).drop(columns="price"), "r", orders, remembered=mapping)


def test_a_mapping_of_an_unknown_name_suggests_ours(orders):
    with pytest.raises(InputError, match=r"takes no column 'prise'\. Did you mean 'price'"):
        read_frame(pd.DataFrame([ROW]), "r", replace(orders, attributes=False), {"prise": "price"})


@pytest.mark.parametrize("twice", ["price,price", "price,hue,hue"])
def test_a_header_that_stands_twice_is_refused(read_text, orders, twice):
    with pytest.raises(InputError, match="are both called"):
        read_text(
            f"customer_id,ordered_at,returned,{twice}\na,2024-01-01,0{',1' * len(twice.split(','))}", orders
        )


def test_a_saved_index_is_no_attribute(read_text, orders):
    reading = read_text(pd.DataFrame([ROW]).to_csv(), orders)
    assert list(reading.frame) == list(ROW)
    assert "not used: number 1" in reading.notes[-1]


@pytest.mark.parametrize("raw", [pd.DataFrame([ROW]), pd.DataFrame([ROW])[:0], pd.DataFrame([])])
def test_frames_have_the_declared_types_even_with_no_rows(orders, raw):
    frame = read_frame(raw, "request", orders).frame
    assert list(map(str, frame.dtypes)) == ["str", "datetime64[us]", "float64", "float64"]
    assert len(frame) == len(raw)


def test_the_frame_is_ours_to_change(orders):
    raw = pd.DataFrame([{**ROW, "price": 3.0}], index=[9])
    frame = read_frame(raw, "request", orders).frame
    frame.loc[0, "price"] = 4
    assert (raw.price[9], len(frame)) == (3, 1)


def test_an_empty_optional_column_counts_as_absent():
    table = Table("t", "", (Column("a", "id"), Column("b", "number", optional=True)))
    assert list(read_frame(pd.DataFrame({"a": ["x"], "b": [None]}), "t", table).frame) == ["a"]
    with pytest.raises(InputError, match="row 2, column 'b': the cell has no value"):
        read_frame(pd.DataFrame({"a": ["x", "y"], "b": [1, None]}), "t", table)


def test_repeated_keys_name_both_rows(read_text, orders):
    table = replace(orders, unique=("customer_id", "ordered_at"))
    text = HEADER + "b,2024-01-31,1,0\na,2024-01-31,1,0\nb,2024-01-30,1,0\n"
    assert len(read_text(text, table).frame) == 3
    with pytest.raises(
        InputError, match=r"row 5: customer_id 'a', ordered_at '31/01/2024' is already in .*row 3"
    ):
        read_text(text + "a,31/01/2024,2,0\n", table)


def test_other_columns_settle_the_decimal_mark_and_the_date_order(read_text, orders):
    header = HEADER.replace(",", ";").strip()
    frame = read_text(f"{header};tax;sent\na;03/04/2024;1.200;0;2,5;13/04/2024\n", orders).frame
    assert (frame.price[0], frame.ordered_at[0]) == (1200, pd.Timestamp("2024-04-03"))
    with pytest.raises(InputError, match=r"'1\.200' could have.*decimal_mark"):
        read_text(f"{header}\na;2024-04-03;1.200;0\n", orders)
    assert read_text(HEADER + 'a,2024-04-03,"1,200",0\n', orders).frame.price[0] == 1200


def test_threads_and_long_columns_change_nothing(read_text, orders, monkeypatch):
    text = HEADER + "a,2024-01-31,1,0\n" * 70_000 + " b,31.01.2024,$2,yes\n"
    serial = read_text(text, orders).frame
    monkeypatch.setattr(columns, "_THREADED_ROWS", 1)
    pd.testing.assert_frame_equal(read_text(text, orders).frame, serial)
    assert serial.iloc[-1].tolist() == ["b", pd.Timestamp("2024-01-31"), 2, 1]


def test_what_dag_parsing_imports_is_light():
    script = "import sys, tillwise.data.sources, tillwise.data.options; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
