"""Ordinary tables that look a little like totals, notes, overlaps or grouped digits, and are none."""

import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table

PRODUCTS = Table("products", "", (Column("product_id", "id"),), attributes=True)
LINES = Table(
    "lines", "", (Column("product_id", "id"), Column("date", "date", optional=True)), attributes=True
)


def read(folder, *frames, table=PRODUCTS):
    for number, frame in enumerate(frames):
        frame.to_csv(folder / f"{number}.csv", index=False)
    return read_table(str(folder), table).frame


def products(**columns):
    frame = pd.DataFrame(columns)
    frame.insert(0, "product_id", [f"P{number}" for number in frame.index])
    return frame


@pytest.mark.parametrize("word", ["All", "Average"])
def test_a_category_may_be_called_as_a_total_is(tmp_path, word):
    for rng in map(np.random.default_rng, range(25)):
        count = rng.integers(5, 40)
        labels = {
            "fit": rng.choice([word, "Men"], count),
            **{n: rng.choice(["a", "b", None], count) for n in "xy"},
        }
        assert (
            len(read(tmp_path, products(**labels, units=np.sort(rng.integers(1, 900, count))[::-1]))) == count
        )


def test_a_best_seller_may_equal_the_rest_and_a_new_product_may_be_last(tmp_path):
    assert len(read(tmp_path, products(units=[34, 8, 7, 3, 3, 2, 2, 2, *[1] * 7]))) == 15
    old = products(units=np.arange(8) ** 2 + 3, orders=range(8), price=2.5)
    assert (
        len(read(tmp_path, pd.concat([old, pd.DataFrame([{"product_id": "Gift card", "price": 25}])]))) == 9
    )


@pytest.mark.parametrize("dated", [True, False])
def test_two_branches_that_sell_alike_are_no_overlapping_exports(tmp_path, dated):
    rng = np.random.default_rng(0)
    days = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=28)})
    full = days.merge(products(price=[2, 1, 3]), "cross").rename(columns={} if dated else {"date": "day"})
    branches = [full.drop(rng.choice(full.index[5:-5], 6)) for _ in range(2)]
    assert len(read(tmp_path, *branches, table=LINES)) == sum(map(len, branches))


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("size", ["32", "34", "18W", "20W"], ["32", "34", "18W", "20W"]),
        ("power", ["40W", "60W", "0"], ["40W", "60W", "0"]),
        ("sold", ["1.2w", "860", "3w"], [12_000, 860, 30_000]),
        ("weight", ["1.250", "2.125", "12", "3.375"], [1.25, 2.125, 12, 3.375]),
        ("weight", ["1.125", "2.375", "1.875", "5"], [1.125, 2.375, 1.875, 5]),
        ("orders_by_phone", ["10", "20", "3"], [10, 20, 3]),
        ("revenue_per_zip", ["10", "20", "3"], [10, 20, 3]),
    ],
)
def test_cells_keep_their_plain_meaning(tmp_path, header, cells, expected):
    assert read(tmp_path, products(**{header: cells}))[header].tolist() == expected
