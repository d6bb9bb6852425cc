"""One export of order lines trains three models, and each of them scores it."""

import re

import pandas as pd
import pytest

import tillwise
from tests.support import cli, status
from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.pipeline.config.shop import MODELS

QUICK = ["--trials", 0, "--set", "method=seasonal", "--set", "baseline_seeds=2"]
HEADERS = {"order_id": "Order No", "product_id": "SKU", "ordered_at": "Order Date", "quantity": "Qty"}


@pytest.fixture(scope="module")
def lines():
    return return_tables(Shop(scale=0.3))["orders"].assign(quantity=2).rename(columns=HEADERS)


def test_three_models_are_registered_and_one_page_links_to_them(lines, tmp_path):
    lines.to_csv(export := tmp_path / "export.csv", index=False)
    cli("run", "shop", "--input", f"orders={export}", *QUICK, "--set", "horizon=2", "--out", tmp_path / "out")
    links = re.findall(r'href="([^#"]+)"', (tmp_path / "out" / "report.html").read_text())
    assert links == [f"{model}/report.html" for model in MODELS]
    assert all((tmp_path / "out" / link).exists() for link in links)
    assert all(status(model)["versions"] == [1] for model in MODELS)

    cli("score", "store_forecast", "--version", 1, "--input", f"orders={export}", "--out", tmp_path / "f.csv")
    forecasts = pd.read_csv(tmp_path / "f.csv", parse_dates=["date"])
    workbook = pd.read_excel(tmp_path / "out" / "store_forecast" / "results.xlsx", engine="calamine")
    assert forecasts["forecast"].tolist() == pytest.approx(workbook["forecast"].tolist(), rel=1e-4)
    assert forecasts["date"].max() - forecasts["date"].min() == pd.Timedelta(weeks=1)
    assert forecasts["SKU"].equals(forecasts["product_id"])

    segments = tillwise.load("product_segments@1").predict(orders=lines)
    trained = pd.read_parquet(tmp_path / "out" / "product_segments" / "predictions.parquet")
    assert segments["segment"].tolist() == trained["segment"].tolist()
    with pytest.raises(tillwise.InputError, match="totals cannot be compared"):
        tillwise.load("product_segments@1").predict(orders=lines.sort_values("Order Date").tail(200))
    assert segments["orders"].sum() == len(lines.drop_duplicates(["Order No", "SKU"]))


def test_an_export_without_returns_still_trains_the_other_two(lines, tmp_path):
    lines.drop(columns=lines.filter(like="return")).to_csv(export := tmp_path / "export.csv", index=False)
    printed = cli("run", "shop", "--input", f"orders={export}", *QUICK)
    assert "does not say which lines came back" in printed
    assert [len(status(model)["versions"]) for model in MODELS] == [0, 1, 1]


def test_bad_requests_are_refused(lines, tmp_path):
    lines[["Qty"]].to_csv(useless := tmp_path / "useless.csv", index=False)
    assert "no column 'product_id'" in cli("run", "shop", "--input", f"orders={useless}", exits=2)
    assert "Did you mean 'horizon'" in cli("run", "shop", "--set", "horizn=2", exits=2)
    assert "order lines too" in cli("run", "shop", "--input", f"stores={useless}", exits=2)
    with pytest.raises(tillwise.InputError, match="sales or orders, and not both"):
        tillwise.StoreForecast().fit(sales=lines, orders=lines)


def test_a_version_that_learned_other_metrics_does_not_score_order_lines(lines):
    products = pd.DataFrame({"product_id": range(30), "visitors": range(30)})
    with pytest.raises(tillwise.InputError, match="needs visitors, which orders does not give"):
        tillwise.ProductSegments().fit(products=products).predict(orders=lines)
