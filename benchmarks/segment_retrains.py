"""Trains product_segments twice in one workspace, and measures how far the two versions agree.

The tables are read from the folder in TILLWISE_TEST_DATA. Every setting but k has its default.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import tillwise
from tillwise.data.read import read_table
from tillwise.data.sample.catalog import product_metrics
from tillwise.data.sample.shop import Shop
from tillwise.models.product_segments.spec import PRODUCTS
from tillwise.pipeline import runner
from tillwise.pipeline.config.request import Overrides, train_request

KIND = "product_segments"


class Case(NamedTuple):
    name: str
    table: str
    first: pd.DataFrame
    second: pd.DataFrame
    whole: pd.DataFrame  # which both versions score


def cases(data: Path) -> Iterator[Case]:
    export = str(data / "exports" / "product_effect_gbk.csv")
    tables = {
        "Online Retail's metrics": read_table(
            str(data / "online_retail/product_metrics.csv"), PRODUCTS
        ).frame,
        "the export": read_table(export, PRODUCTS, {"product_id": "商品ID"}).frame,
        "the sample shop": product_metrics(Shop()),
    }
    for name, products in tables.items():
        first, second = (products.sample(frac=0.7, random_state=seed) for seed in (0, 1))
        yield Case(f"{name}, 70% of products twice", "products", first, second, products)
    lines = pd.read_parquet(data / "online_retail" / "as_published.parquet")
    for column in ("StockCode", "InvoiceNo"):
        keys = lines[column].drop_duplicates()
        first, second = (lines[lines[column].isin(keys.sample(frac=0.7, random_state=s))] for s in (0, 1))
        yield Case(f"the ledger, 70% of {column} twice", "orders", first, second, lines)
    earlier = lines[pd.to_datetime(lines["InvoiceDate"]) < "2011-11-09"]
    yield Case("the ledger, a month apart", "orders", earlier, lines, lines)


def measure(case: Case, settings: dict[str, Any]) -> str:
    """Give a line with each version's k, their agreement, and what the second says of it."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["TILLWISE_HOME"] = home
        for rows in (case.first, case.second):
            request = train_request(KIND, Overrides({case.table: rows}, {}, settings), None)
            registered = runner.run(request, None, lambda *_: None)
        first, second = (tillwise.load(f"{KIND}@{number}") for number in (1, 2))
        before, after = (each.predict(**{case.table: case.whole}) for each in (first, second))
    same = (before == after)[["segment", "segment_description"]].mean()
    return (
        f"{case.name}: k={first.k} then {second.k}, same segment {same.iloc[0]:.1%}, same words "
        f"{same.iloc[1]:.1%}, gate {'passed' if registered.version.passed else 'failed'}. {second.notes[-1]}"
    )


if __name__ == "__main__":
    for each in cases(Path(os.environ["TILLWISE_TEST_DATA"])):
        for given in ({"k": 6}, {}):
            print(given or "swept", measure(each, given), flush=True)
