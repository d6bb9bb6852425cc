"""How one column's cells are read."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tillwise.data.options import ReadOptions
from tillwise.data.read import read_frame
from tillwise.data.schema import Column, Table
from tillwise.errors import InputError

ATTRIBUTES = Table("t", "", (), attributes=True)


def plain(values):
    return [None if pd.isna(value) else value for value in values]


def read(kind, cells, **options):
    table = Table("t", "", (Column("x", kind, blanks=True),))
    return plain(read_frame(pd.DataFrame({"x": cells}), "t", table, options=ReadOptions(**options)).frame.x)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.5%", "6.11 %", "0"], [0.125, 0.0611, 0]),
        (["1,234", "1,234.5", "1,23,456"], [1234, 1234.5, 123456]),
        (["1.234", "1.234,5", "0,125"], [1234, 1234.5, 0.125]),
        (["1\u202f234,5", "1\xa0000"], [1234.5, 1000]),
        (["$5", "-$6.50", "$-7", "($8)", "$ 9"], [5, -6.5, -7, -8, 9]),
        (["3,50 €", "€4"], [3.5, 4]),
        (["￥12", "13元"], [12, 13]),
        (
            ["USD 3.5", "−2", "4-", "+1", "１２.５", "1'000", "1E+3", ".5"],
            [3.5, -2, -4, 1, 12.5, 1000, 1000, 0.5],
        ),
        (["-", "—", "", " ", None, "N/A", "#N/A", "NULL", "1"], [None] * 8 + [1]),
        ([1.234, "2,5", Decimal("3.125"), 4], [1.234, 2.5, 3.125, 4]),
    ],
)
def test_numbers(cells, expected):
    assert read("number", cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "5"], "row 1.*decimal_mark=point"),
        (["1.5", "2.5", "3,5"], "row 3.*'3,5' is not a number"),
        (["12 kg"], "'12 kg' is not a number"),
        (["1.5", "12,34,5"], "not a number"),
        (["(5"], "not a number"),
        (["1", "inf"], "row 2.*infinite"),
        (["$1", "-Infinity"], "row 2.*infinite"),
        ([1.0, -np.inf], "row 2.*infinite"),
        (["1e999"], "infinite"),
        (["$5", "€5"], "row 2.*one currency"),
        (["39%", "39"], "row 2.*has no %"),
        ([[1, 2]], "not a number"),
    ],
)
def test_bad_numbers(cells, message):
    with pytest.raises(InputError, match=message):
        read("number", cells)


@pytest.mark.parametrize(("mark", "expected"), [("point", [1234, 1.234]), ("comma", [1.234, 1234])])
def test_the_decimal_mark_can_be_set(mark, expected):
    assert read("number", ["1,234", "1.234"], decimal_mark=mark) == expected


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-01-31", "2024/1/31", "2024.01.31", "31/01/2024", "1/31/2024", "31.01.2024", "1/31/24"],
        *[
            "31 Jan 2024",
            "31-JAN-24",
            "January 31st, 2024",
            "Wed, 31 Jan 2024",
            "2024年1月31日",
            "2024-W05-3",
        ],
        *["20240131", 20240131, 20240131.0, 45322, "45322", 1706659200, 1706659200000, date(2024, 1, 31)],
    ],
)
def test_days(cell):
    assert read("date", [cell, None]) == [datetime(2024, 1, 31), None]


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-01-31T18:00", "2024-01-31 18:00:00.000", "2024-01-31T18:00:00Z", "2024-01-31T18:00:00+08:00"],
        *["1/31/2024 6:00 PM", "31.01.2024, 18:00", "2024/1/31 下午6:00:00", 45322.75],
        pd.Timestamp("2024-01-31 18:00", tz="Asia/Shanghai"),
    ],
)
def test_times_keep_their_own_clock(cell):
    assert read("date", [cell]) == [datetime(2024, 1, 31, 18)]


def test_months_and_midnight():
    assert (
        read("date", ["2024-03", "Mar 2024", "2024年3月", "2024/03/01 12:00 AM"])
        == [datetime(2024, 3, 1)] * 4
    )


@pytest.mark.parametrize(
    "cell", ["2024-02-30", "31/31/2024", "2024-01-31 25:00", "soon", 7, 202401, True, np.inf]
)
def test_bad_dates(cell):
    with pytest.raises(InputError, match=r"row 1.*is not a date"):
        read("date", [cell])


def test_one_telling_date_settles_the_order():
    assert read("date", ["03/04/2024", "13/04/2024"])[0] == datetime(2024, 4, 3)
    assert read("date", ["03/04/2024", "04/13/2024"])[0] == datetime(2024, 3, 4)


def test_ambiguous_dates_need_the_setting():
    with pytest.raises(InputError, match=r"03/04/2024.*date_order=dmy or date_order=mdy"):
        read("date", ["03/04/2024"])
    with pytest.raises(InputError, match="date_order=dmy or date_order=ymd"):
        read("date", ["24-01-31"])
    assert read("date", ["03/04/2024", "2024-05-06"], date_order="dmy") == [
        datetime(2024, 4, 3),
        datetime(2024, 5, 6),
    ]
    with pytest.raises(InputError, match="not a date with the month first"):
        read("date", ["13/04/2024"], date_order="mdy")


def test_dates_that_a_spreadsheet_half_converted_are_refused():
    cells = [datetime(2024, day, 1) for day in (2, 3, 4)] + [f"{day}/01/2024" for day in (13, 14, 15)]
    with pytest.raises(InputError, match="day and month swapped"):
        read("date", cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "7", "NA", "null", "123456789012345678"],) * 2,
        (["1.0", "1.1", "1E5"],) * 2,
        ([17850, 123456789012345678], ["17850", "123456789012345678"]),
        ([17850.0, np.nan, 537753529721.0], ["17850", None, "537753529721"]),
        (["17850.0", "17851,0", "A1.0"], ["17850", "17851", "A1.0"]),
        (["1,000", "17,850.00"], ["1000", "17850"]),
        (["1.000", "2.000"],) * 2,
        ([17850, "85123A", 3.0, 10**20], ["17850", "85123A", "3", str(10**20)]),
        ([" 7\t", '="007"', "e\u0301"], ["7", "007", "é"]),
        (["a", "-"], ["a", None]),
        (["a", ""], ["a", None]),
    ],
)
def test_ids(cells, expected):
    assert read("id", cells) == expected


@pytest.mark.parametrize("cells", [["5.37754E+11"], ["5,37754E+11"], [1.2e17], np.float32([2e7]), [np.inf]])
def test_ids_that_lost_digits_are_refused(cells):
    with pytest.raises(InputError, match="lost digits"):
        read("id", cells)


def test_flags():
    assert read("flag", ["Yes", "no", "是", "否", "TRUE", "0", "1.0", "-", True]) == [
        1,
        0,
        1,
        0,
        1,
        0,
        1,
        None,
        1,
    ]
    assert read("flag", ["true", None, "0"]) == read("flag", ["1,0", "", "0.00"]) == [1, None, 0]
    for cells in (["maybe"], [2]):
        with pytest.raises(InputError, match="neither yes nor no"):
            read("flag", cells)


@pytest.mark.parametrize(
    ("cells", "kind", "first"),
    [
        (["39%", "-"], "number", 0.39),
        (["yes", "no"], "flag", 1),
        (["Y", "N"], "flag", 1),
        (["31/01/2024", None], "date", datetime(2024, 1, 31)),
        (["F", "F"], "text", "F"),
        (["F", "N"], "text", "F"),
        (["5钻", "3金冠"], "text", "5钻"),
        (["01234", "50613"], "text", "01234"),
        (["123456789012345678"], "text", "123456789012345678"),
        ([123456789012345678], "text", "123456789012345678"),
        (["22423"] * 9 + ["85123A"], "text", "22423"),
        (["NA", "EU"], "text", "NA"),
        (["-", "red"], "text", None),
        ([None, None], "text", None),
    ],
)
def test_attributes_are_typed_by_what_they_hold(cells, kind, first):
    reading = read_frame(pd.DataFrame({"x": cells}), "t", ATTRIBUTES)
    assert (reading.kinds["x"], plain(reading.frame.x)[0]) == (kind, first)


def test_codes_that_are_mostly_digits_get_a_note():
    reading = read_frame(pd.DataFrame({"code": ["22423", "85123A"]}), "t", ATTRIBUTES)
    assert reading.notes == ["Column 'code' of t is read as text, because of cells such as '85123A'."]


def test_a_stray_word_does_not_turn_a_measurement_into_text():
    raw = pd.DataFrame({"Weight": ["1.5", "20", "3", "4", "about 5"]})
    with pytest.raises(InputError, match=r"row 5.*'about 5'.*text_columns"):
        read_frame(raw, "t", ATTRIBUTES)
    assert read_frame(raw, "t", ATTRIBUTES, options=ReadOptions(text_columns="weight")).kinds == {
        "Weight": "text"
    }


def test_columns_that_pass_through_are_neither_refused_nor_changed():
    text = {"share": ["39%", "-"], "day": ["03/04/2024", None], "ok": ["yes", "no"], "n": ["1", "inf"]}
    raw = pd.DataFrame({**text, "count": ["1", "2"], "rate": [np.inf, 1.0]})
    frame = read_frame(raw, "t", Table("t", "", ()), pass_through=True).frame
    assert {name: plain(frame[name]) for name in frame} == {**text, "count": [1, 2], "rate": [np.inf, 1]}
