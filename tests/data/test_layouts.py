"""Totals, notes, pivot tables and overlapping exports, and the real rows that look like them."""

import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.data.schema import Table
from tillwise.errors import InputError
from tillwise.models.product_segments.spec import PRODUCTS
from tillwise.models.store_forecast.spec import SALES

SUMS = ["visitors", "revenue"]


def products(count=30, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "product_id": [f"P{number}" for number in range(count)],
            "visitors": random.integers(1, 900, count),
            "revenue": random.lognormal(5, 1, count).round(2),
            "rate": random.random(count).round(3),
        }
    )


def total(rows, label):
    return pd.DataFrame([{"product_id": label, **rows[SUMS].sum().round(2), "rate": rows.rate.mean()}])


def grouped(rows, sizes, label, above=False):
    """Put a subtotal beside each group of `sizes[0]` rows, and within them of `sizes[1]`."""
    if not sizes:
        return rows
    parts = []
    for start in range(0, len(rows), sizes[0]):
        group = rows[start : start + sizes[0]]
        pair = [grouped(group, sizes[1:], label, above), total(group, label.format(f"G{sizes[0]}{start}"))]
        parts += pair[::-1] if above else pair
    return pd.concat(parts)


def weekly(weeks=30, seed=0):
    levels = [pd.date_range("2024-01-07", periods=weeks, freq="W"), ["S0", "S1"], ["P0", "P1", "P2"]]
    sales = pd.MultiIndex.from_product(levels, names=["date", "store_id", "product_id"]).to_frame(False)
    return sales.assign(units=np.random.default_rng(seed).poisson(20, len(sales)))


def till_lines(seed, days=40, rate=2):
    random = np.random.default_rng(seed)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.sort(random.integers(0, days, days * rate * 3)), "D"
    )
    return pd.DataFrame({"product_id": random.choice(["A", "B", "C"], len(dates)), "date": dates, "units": 1})


def read_files(folder, *frames):
    for number, frame in enumerate(frames):
        frame.to_csv(folder / f"{number}.csv", index=False)
    return read_table(str(folder), SALES)


@pytest.mark.parametrize("label", ["{} Total", "{} Ergebnis", "小计", "{} összesen", "{}", ""])
@pytest.mark.parametrize("sizes", [[30], [10], [3], [29], [15, 5], [30, 15, 5]])
@pytest.mark.parametrize("above", [False, True])
def test_subtotals_under_any_label(read_text, label, sizes, above):
    rows = products()
    reading = read_text(grouped(rows, sizes, label, above).to_csv(index=False), PRODUCTS)
    assert reading.frame.product_id.tolist() == rows.product_id.tolist()
    assert reading.left_out.keys() == {"the row holds totals"}


@pytest.mark.parametrize("count", [30, 6_000])
@pytest.mark.parametrize("label", ["Grand Total", "Végösszeg"])
def test_a_pivot_with_subtotals_above_and_a_total_and_notes_below(read_text, count, label):
    rows = products(count)
    text = pd.concat([grouped(rows, [count // 3], "{}", above=True), total(rows, label)])
    text = text.to_csv(index=False, sep=";", decimal=",") + "Stand: heute\n"
    assert read_text(text, PRODUCTS).frame.product_id.tolist() == rows.product_id.tolist()


def test_totals_of_each_day_and_a_store_called_all():
    sales = weekly()
    each_day = sales.groupby("date", as_index=False).units.sum()
    each_product = sales.groupby(["date", "product_id"], as_index=False).units.sum().assign(store_id="All")
    for rows in (
        pd.concat([sales, each_day]).sort_values("date", kind="stable"),
        pd.concat([sales, each_product]),
    ):
        assert read_table(rows, SALES).frame.units.tolist() == sales.units.tolist()


@pytest.mark.parametrize("name", ["Total Care", "Colgate Total", "Total", "Sum"])
@pytest.mark.parametrize("row", [0, 2, 29])
def test_a_product_may_be_called_total(name, row):
    rows = products()
    rows.loc[row, "product_id"] = name
    assert len(read_table(rows, PRODUCTS).frame) == 30
    assert len(read_table(pd.concat([rows, total(rows, "Summe")]), PRODUCTS).frame) == 30


@pytest.mark.parametrize("label", ["Összesen", None])
def test_subtotals_among_counts_so_small_that_some_add_up_by_chance(label):
    sales = weekly().assign(units=np.random.default_rng(0).integers(1, 4, 180))
    subtotals = sales.groupby(["date", "store_id"], as_index=False).units.sum().assign(product_id=label)
    rows = pd.concat([sales, subtotals]).sort_values(["date", "store_id"], kind="stable")
    assert read_table(rows, SALES).left_out == {"the row holds totals": 60}


def test_a_total_that_does_not_add_up_is_kept_and_named():
    reading = read_table(pd.concat([products(), total(products(40), "Total of all pages")]), PRODUCTS)
    assert len(reading.frame) == 31
    assert "row 31 looks like a total" in reading.notes[0]


def test_no_real_row_is_taken_for_a_total():
    random = np.random.default_rng(0)
    for rows in [*random.integers(3, 15, 150), 180]:
        units = random.geometric(0.5, rows) if rows < 180 else np.resize([1, 2, 3], rows)
        sales = weekly()[:rows].assign(units=units, revenue=units * 2.5)
        assert read_table(sales, SALES).left_out == {}


def test_a_last_product_with_no_metrics_is_no_note(read_text):
    assert len(read_text(products().to_csv(index=False) + "P99,,,\n", PRODUCTS).frame) == 31


@pytest.mark.parametrize(
    "header",
    [
        "product_id,2023,,2024,\n,Units,Sales,Units,Sales",
        "Report\n\n,2023,2023,2024,2024\nproduct_id,Units,Sales,Units,Sales",
        "product_id,2023,2023,2024,2024\nproduct_id,Units,Sales,Units,Sales",
        ",2023,2023,2024,2024\n,Units,Sales,Units,Sales\nproduct_id,,,,",
    ],
)
def test_header_rows_are_joined(read_text, header):
    frame = read_text(f"{header}\na,1,2,3,4\nb,5,6,7,8\n", PRODUCTS).frame
    assert list(frame) == ["product_id", "2023 Units", "2023 Sales", "2024 Units", "2024 Sales"]
    assert frame.product_id.tolist() == ["a", "b"]


def test_a_row_of_units_under_the_header(read_text):
    reading = read_text(products().to_csv(index=False).replace("\n", "\n,people,EUR,%\n", 1), PRODUCTS)
    assert (len(reading.frame), reading.left_out) == (30, {"the row is part of a header": 1})


def test_a_pivot_table_with_merged_labels_and_margins(tmp_path):
    sales = weekly().drop(7)
    pivot = sales.pivot_table("units", ["store_id", "product_id"], "date", "sum", margins=True)
    pivot.to_excel(tmp_path / "sales.xlsx")
    frame = read_table(str(tmp_path / "sales.xlsx"), SALES).frame
    assert frame[sales.columns].to_numpy().tolist() == sales.to_numpy().tolist()


def test_years_over_months_across_the_top(read_text):
    text = ",,2023,,2024,\n,,Jan,Feb,Jan,Feb\nstore_id,product_id,,,,\nS0,P0,1,2,3,4\nS0,P1,5,6,7,8\n"
    frame = read_text(text, SALES).frame
    assert frame.date.dt.strftime("%Y%m")[::2].tolist() == ["202301", "202302", "202401", "202402"]
    assert frame.units.tolist() == [1, 5, 2, 6, 3, 7, 4, 8]


def test_short_rows_with_decimal_commas_and_a_word_under_them(read_text):
    text = products().to_csv(index=False, sep=";", decimal=",").replace("rate", "rate;a;b") + "Vertraulich"
    assert read_text(text, PRODUCTS).frame.revenue.tolist() == products().revenue.tolist()


def test_exports_with_no_ids_or_dates_overlap_by_a_run_of_rows(tmp_path):
    rows = products(90).drop(columns="product_id")
    for number, part in enumerate((rows[:60], rows[30:])):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    frame = read_table(str(tmp_path), Table("t", "", (), attributes=True)).frame
    assert frame.revenue.tolist() == rows.revenue.tolist()


def test_sheets_that_tell_of_the_same_dates_are_not_added_up(tmp_path):
    with pd.ExcelWriter(tmp_path / "sales.xlsx") as book:
        for seed, name in enumerate(["Actual", "Budget"]):
            weekly(seed=seed).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"several sheets, whose rows differ.*Actual, Budget"):
        read_table(str(tmp_path / "sales.xlsx"), SALES)


@pytest.mark.parametrize(
    "cuts", [[(0, 120), (90, 180)], [(0, 96), (90, 180)], [(60, 180), (0, 180), (0, 100)]]
)
@pytest.mark.parametrize("sales", [weekly(), weekly().sort_values("product_id", kind="stable")[::-1]])
def test_overlapping_exports_count_once(tmp_path, cuts, sales):
    reading = read_files(tmp_path, *(sales[sales.index.isin(range(*cut))] for cut in cuts))
    assert (len(reading.frame), reading.frame.units.sum()) == (180, sales.units.sum())


def test_the_later_export_corrects_the_earlier_in_any_format(tmp_path):
    sales = weekly()
    early = sales[:150].copy()
    early.loc[144:, "units"] //= 2  # exported in the middle of that week
    early.to_excel(tmp_path / "z.xlsx", index=False)
    frame = read_files(tmp_path, sales[90:].assign(date=sales.date.dt.strftime("%d.%m.%Y"))).frame
    assert (len(frame), frame.units.sum()) == (180, sales.units.sum())


def test_equal_till_lines_in_overlapping_exports_keep_their_number(tmp_path):
    lines = till_lines(0)
    assert len(read_files(tmp_path, lines[:160], lines[100:]).frame) == len(lines)


@pytest.mark.parametrize("rate", [1, 2, 30])
@pytest.mark.parametrize("seed", range(5))
def test_two_tills_or_two_halves_of_a_day_are_not_an_overlap(tmp_path, seed, rate):
    lines = till_lines(seed, rate=rate)
    assert read_files(tmp_path, lines, till_lines(seed + 9, rate=rate)).left_out == {}
    assert read_files(tmp_path, lines[:50], lines[50:]).left_out == {}
