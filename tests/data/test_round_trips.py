"""Random tables, written in the forms that people use, read back equal."""

import csv
import io
from datetime import datetime
from string import ascii_uppercase, digits

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tillwise.data.read import read_table
from tillwise.data.write import write_table
from tillwise.errors import InputError

seeded = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
IDS = st.one_of(
    st.text(digits, min_size=1, max_size=20),
    st.just("NA"),
    st.tuples(
        st.sampled_from(["", *"=+@-"]),
        st.sampled_from(ascii_uppercase),
        st.text(ascii_uppercase + digits + ";,\"'|-", max_size=6),
    ).map("".join),
)
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "customer_id": IDS,
            "ordered_at": st.dates(datetime(1990, 1, 1).date(), datetime(2060, 1, 1).date()),
            "price": st.integers(0, 10**9).map(lambda cents: cents / 100),
            "returned": st.booleans(),
            "share": st.none() | st.integers(0, 1000).map(lambda thousandths: thousandths / 1000),
            "城市": st.sampled_from(["北京", "上海, 浦东", "广州\n天河", "=深圳"]),
        }
    ),
    max_size=12,
)
# A last row that no date order or decimal mark can misread.
TELLING = {
    "customer_id": "007",
    "ordered_at": datetime(2024, 1, 31).date(),
    "price": 1234.5,
    "returned": True,
    "share": 0.125,
    "城市": "杭州",
}
FORMS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "line_end": st.sampled_from(["\n", "\r\n"]),
        "titles": st.sampled_from([[], [["订单报表"], []], [["Exported", "today"]]]),
        "header": st.sampled_from([str, str.upper, lambda name: name.replace("_", " ").title()]),
        "date": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y年%m月%d日"]),
        "price": st.sampled_from(["{}", "{:,.2f}", "${:,.2f}", "{:.2f} €"]),
        "marks": st.sampled_from([{}, str.maketrans(".,", ",."), str.maketrans(".,", ", ")]),
        "flags": st.sampled_from([("0", "1"), ("No", "Yes"), ("否", "是"), ("FALSE", "TRUE")]),
        "blank": st.sampled_from(["", "-", "N/A"]),
    }
)


def typed(rows):
    return pd.DataFrame(rows).astype({"ordered_at": "M8[us]", "returned": float, "share": float})


def save(rows, form):
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=form["separator"], quoting=form["quoting"], lineterminator=form["line_end"]
    )
    writer.writerows([*form["titles"], [*map(form["header"], list(TELLING)[:4]), "share", "城市"]])
    for customer, day, price, returned, share, city in (map(row.get, TELLING) for row in rows):
        share = form["blank"] if share is None else f"{share:.1%}".translate(form["marks"])
        price = form["price"].format(price).translate(form["marks"])
        writer.writerow([customer, day.strftime(form["date"]), price, form["flags"][returned], share, city])
    return text.getvalue().encode(form["encoding"])


@settings(seeded, max_examples=120)
@given(ROWS, FORMS)
def test_any_spelling_reads_back_equal(read_text, orders, rows, form):
    rows = [*rows, TELLING]
    pd.testing.assert_frame_equal(
        read_text(save(rows, form), orders).frame, typed(rows)[list(TELLING)], check_exact=True
    )


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.parquet", "a.db#scores"])
@settings(seeded, max_examples=15)
@given(rows=ROWS)
def test_what_we_write_reads_back_equal(tmp_path, orders, name, rows):
    frame = typed([TELLING, *rows])
    place = f"{'sqlite:///' * ('#' in name)}{tmp_path}/{name}"
    write_table(frame, place)
    pd.testing.assert_frame_equal(read_table(place, orders).frame, frame, check_exact=True)


@seeded
@given(ROWS, FORMS, st.floats(0, 1))
def test_a_file_cut_anywhere_is_refused_or_gives_a_true_start(read_text, orders, rows, form, share):
    rows = [TELLING, *rows]
    data = save(rows, form)
    try:
        frame = read_text(data[: int(len(data) * share)], orders).frame
    except InputError:
        return
    declared = list(TELLING)[:4]
    pd.testing.assert_frame_equal(frame[declared], typed(rows)[declared][: len(frame)])
