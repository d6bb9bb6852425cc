"""Files in the shape of real exports give their right answers under the defaults."""

from pathlib import Path

import pandas as pd
import pytest

from tests.support import quick
from tillwise import StoreForecast
from tillwise.data.read import read_table
from tillwise.models.kinds import dataset_class, spec_of

CASES = Path(__file__).parent / "cases"
KINDS = {"products": "product_segments", "listings": "listing_sales", "sales": "store_forecast"}


def read(case, kind=None, **settings):
    """Read each file of a case as the table that it is named after, and make the model's dataset."""
    files = {path.name.split(".")[0].replace("exports", "sales"): path for path in (CASES / case).iterdir()}
    kind = kind or next((KINDS[name] for name in files if name in KINDS), "return_risk")
    spec = spec_of(kind)
    readings = {t.name: read_table(str(files[t.name]), t) for t in spec.tables if t.name in files}
    frames = {name: reading.frame for name, reading in readings.items()}
    dataset = dataset_class(kind).from_tables(frames, spec.data_settings(**settings))
    return *readings.values(), dataset


def clean(name):
    case = {"products": "xls-is-html", "sales": "holiday-code-zero"}[name]
    return read(case)[0].frame.iloc[:, :4]


def in_order(sales):
    return sales.sort_values(["date", "store_id", "product_id"], ignore_index=True)


def test_xls_is_html():
    products = clean("products")
    assert (len(products), products.iloc[0].tolist()) == (60, ["P000", 312, 38, 857.96])


@pytest.mark.parametrize(
    ("case", "left_out"),
    [
        ("subtotal-rows", {"the row holds totals": 4}),
        (
            "total-then-footer",
            {"the row holds totals": 1, "the row is empty": 1, "the row is a note under the table": 1},
        ),
        ("short-rows", {}),
        ("barcode-as-metric", {}),
    ],
)
def test_sixty_products_with_three_metrics(case, left_out):
    reading, dataset = read(case)
    products = reading.frame.sort_values("product_id", ignore_index=True)
    pd.testing.assert_frame_equal(products.iloc[:, :4], clean("products"))
    assert reading.left_out == left_out
    assert dataset.preprocessor.metrics[:3] == ["visitors", "orders", "revenue"]
    assert "EAN" not in dataset.preprocessor.metrics


def test_dot_thousands():
    reading, _ = read("dot-thousands")
    assert reading.frame.visitors.equals(clean("products").visitors)
    assert "thousands separators" in reading.notes[0]


def test_duration_metric():
    reading, dataset = read("duration-metric")
    assert reading.frame.time_on_page[:2].tolist() == [22, 279]
    assert "time_on_page" in dataset.preprocessor.metrics


def test_two_header_rows():
    reading, _ = read("two-header-rows")
    assert list(reading.frame) == ["product_id", "2023 Units", "2023 Revenue", "2024 Units", "2024 Revenue"]
    assert reading.frame["2023 Units"].equals(clean("products").visitors)


@pytest.mark.parametrize(
    ("case", "column", "start"),
    [
        ("listing-total-unlabelled", "sales", [59, 230, 425]),
        ("rupee-rupiah", "price", [1_292_000, 576_000, 129_000]),
        ("number-with-word", "favourites", [70, 81, 319]),
        ("sales-wan-plus", "sales", [177, 690, 1000]),
    ],
)
def test_two_hundred_listings(case, column, start):
    values = read(case)[0].frame[column]
    assert (len(values), values.count(), values[:3].tolist()) == (200, 200, start)


@pytest.mark.parametrize(
    ("case", "left_out"),
    [
        ("overlapping-exports", {"the row is also in another file": 72}),
        ("dates-across-columns", {}),
        ("sheet-per-year", {}),
    ],
)
def test_sixty_weeks_of_nine_series(case, left_out):
    reading = read(case)[0]
    pd.testing.assert_frame_equal(in_order(reading.frame), in_order(clean("sales")))
    assert (len(reading.frame), reading.left_out) == (540, left_out)


def test_blank_ids_are_left_out_and_counted():
    sales, customers = read("blank-sku-line")[0], read("customer-blank-email")[1]
    assert (len(sales.frame), sales.left_out) == (534, {"no product_id": 6})
    assert (len(customers.frame), customers.left_out) == (30, {"no customer_id": 1})


def test_holiday_code_zero():
    assert sorted(read("holiday-code-zero")[0].frame.StateHoliday.unique()) == ["0", "a", "b", "c"]


def test_free_text_numeric():
    reading, _, dataset = read("free-text-numeric", known_ahead=[])
    assert (len(reading.frame), dataset.encoding.covariates.names) == (540, [])
    assert "row 402, 'window seat'" in reading.notes[0]


def test_month_yyyymm():
    reading, _, dataset = read("month-yyyymm")
    assert reading.frame.date.unique().tolist() == pd.date_range("2023-01", "2025-06", freq="MS").tolist()
    assert dataset.encoding.calendar.frequency == "monthly"


def test_one_shop():
    assert read("one-shop")[-1].panel.units.shape == (3, 60)


def test_named_zones_and_bare_quotes():
    zoned, tabbed = read("zone-abbreviation")[0].frame, read("tsv-bare-quotes")[0].frame
    pd.testing.assert_frame_equal(zoned, tabbed[zoned.columns])
    assert (len(zoned), zoned.ordered_at[1]) == (400, pd.Timestamp("2024-01-02 18:02"))


@pytest.mark.parametrize(
    ("case", "planned"), [("known-afterwards", ["price", "promo"]), ("till-lines-leak", [])]
)
def test_only_plans_are_known_ahead(case, planned):
    assert read(case)[-1].encoding.covariates.names == planned


def test_till_lines_leak():
    sales = str(CASES / "till-lines-leak" / "sales.csv")
    model = StoreForecast(**quick("store_forecast")).fit(sales=sales)
    assert model.predict(sales=sales)["forecast"].mean() == pytest.approx(0.7, abs=0.1)


def test_remap_product_id(tmp_path):
    sales = str(CASES / "remap-product-id" / "sales.csv")
    model = StoreForecast(**quick("store_forecast"))
    model.fit(sales=sales, columns={"sales": {"product_id": "Category"}}).save(tmp_path / "bundle")
    forecast = model.predict(sales=sales)
    assert sorted(forecast["product_id"].unique()) == ["P0", "P1", "P2"]
    assert forecast["Category"].equals(forecast["product_id"])
