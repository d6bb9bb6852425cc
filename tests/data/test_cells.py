"""How one column's cells are read."""

import re
from datetime import date, datetime, timedelta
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
        (["312", "1.396", "2.250"], [312, 1396, 2250]),
        (["312", "1,396", "2,250"], [312, 1396, 2250]),
        (["1.250", "2.500", "12.000"], [1.25, 2.5, 12]),
        (["12", "1.250", "0.750"], [12, 1.25, 0.75]),
        (["5", "1.234", "7.891", "6.002"], [5, 1.234, 7.891, 6.002]),
        (["Rp576.000", "Rp 129.000"], [576_000, 129_000]),
        (["250.000 ₫", "99.000 ₫"], [250_000, 99_000]),
        (["Rs. 1,23,456.50", "Rs 499/-"], [123_456.5, 499]),
        (["AU $3,000.00", "AU $5.00"], [3000, 5]),
        (["1,179.5 favourites", "1 favourite", "0"], [1179.5, 1, 0]),
        (["12 kg", "0.5kg"], [12, 0.5]),
        (["500 ml", "750ml"], [500, 750]),
        (["1000+", "2万+", "1.5万", "已售300+件", "177"], [1000, 20_000, 15_000, 300, 177]),
        (["1.2K sold", "3M sold", "45 sold"], [1200, 3e6, 45]),
        (["00:02:15", "1:00:00", "2:15", "0", "1 day, 0:00:01", None], [135, 3600, 135, 0, 86_401, None]),
        (["2m 15s", "45s", "1h 2m", "2分15秒"], [135, 45, 3720, 135]),
        (["#DIV/0!", "#WERT!", "#¡VALOR!", "2"], [None, None, None, 2]),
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
        (["12 kg", "500 g"], "'12 kg' is not a number"),
        (["1.396", "2.241", "3.457", "312"], "row 1.*thousands separator.*decimal_mark"),
        (["00:02:15", "long"], "row 2.*not a duration"),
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
        *["Jan 31, 2024 6:00:00 p.m. PST", "31.01.2024 18:00 MEZ", "2024-01-31 18:00:00 +0100 CET"],
        *["Wed Jan 31 18:00:00 AEDT 2024", "2024/01/31 18:00 GMT+8", "2024-01-31 18:00 Europe/Berlin"],
        *["31 janv. 2024 18:00", "31 de enero de 2024 18:00 (UTC)"],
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
    "cell",
    ["2024-02-30", "31/31/2024", "2024-01-31 25:00", "soon", 7, 202413, 2024.1, "Jan-24", True, np.inf],
)
def test_bad_dates(cell):
    with pytest.raises(InputError, match=r"row 1.*is not a date"):
        read("date", [cell])


@pytest.mark.parametrize(
    "cells",
    [
        [202402, 202403],
        ["2024M02", "2024M03"],
        ["02.2024", "03.2024"],
        ["Feb-24", "Mär-24"],
        ["24-Feb", "24-Mar"],
    ],
)
def test_months_as_spreadsheets_write_them(cells):
    assert read("date", cells) == [datetime(2024, 2, 1), datetime(2024, 3, 1)]


def test_numbers_past_twelve_show_that_they_count_weeks():
    assert read("date", range(202401, 202420)) == pd.date_range("2024-01-01", periods=19, freq="7D").tolist()


def test_days_without_their_year_are_not_taken_for_months():
    for days in (pd.date_range("2024-01-01", "2024-12-31"), pd.date_range("2024-01-01", periods=9, freq="W")):
        with pytest.raises(InputError, match="is not a date"):
            read("date", days.strftime("%b-%d"))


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
        (["5019504636963", "8711441596127"], "text", "5019504636963"),
        ([96385074, 73513537, 65833254, 40170725, 55123457], "text", "96385074"),
        ([96385070, 73513531, 65833254, 40170725, 55123457], "number", 96385070),
        (["38", "40", "42", "44"] * 5 + ["XL"] * 3, "text", "38"),
        (["0"] * 20 + ["1", "1", "a", "b"], "text", "0"),
        (["Till 1", "Till 2"], "text", "Till 1"),
        (["RM101", "RM102"], "text", "RM101"),
        (["18k", "9k"], "text", "18k"),
        (["2m", "5m"], "text", "2m"),
        (["1 year", "6 months"], "text", "1 year"),
        (["2 years", "1 year"], "number", 2),
        ([timedelta(seconds=135), timedelta(seconds=5)], "number", 135),
        ([timedelta(hours=9), timedelta(hours=17)], "number", 32_400),
        (["09:00", "17:30", "24:00", "closed"], "text", "09:00"),
        (["14:37:22", "9:02:51"], "text", "14:37:22"),
        (["00:00", "00:00", "08:30"], "text", "00:00"),
        (["2:15", "0:47", "11:03"], "number", 135),
        (["09:00", "45:10"], "number", 540),
        (["2 XL", "3 XL"], "text", "2 XL"),
        (["38", "40", "42", "2 XL"], "text", "38"),
        (["2 XL", *map(str, range(28, 50))], "number", None),
        (["1080", "720", "4K"], "text", "1080"),
        (["4K TV", "8K TV"], "text", "4K TV"),
        (["925", "14K", "18K"], "text", "925"),
        (["4G", "5G"], "text", "4G"),
        (["9 am", "10 am"], "text", "9 am"),
        (["80s", "90s"], "text", "80s"),
        (["45s", "2m 15s"], "number", 45),
        (["4K", "1.2K", "950"], "number", 4000),
        (["4K", *map(str, range(900, 920))], "number", 4000),
        (["4K sold", "12 sold"], "number", 4000),
        (["500 g", "250 g"], "number", 500),
        (["5 kr", "7 kr", "#DIV/0!"], "number", 5),
        ([f"{count} Stück" for count in range(3, 30)], "number", 3),
        (["$5", "€5", "$6", "€7"], "text", "$5"),
        (["€5", "$5", "$6", "$7", "$8"], "number", None),
        (["9999-12-31", "2024-01-31"], "date", None),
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
    raw = pd.DataFrame({"Weight": ["1.5", "20", "3", "4", "heavy"]})
    reading = read_frame(raw, "t", ATTRIBUTES)
    assert plain(reading.frame.Weight) == [1.5, 20, 3, 4, None]
    assert re.search(r"1 cells that count as blank.*row 5, 'heavy'.*text_columns", reading.notes[0])
    assert read_frame(raw, "t", ATTRIBUTES, options=ReadOptions(text_columns="weight")).kinds == {
        "Weight": "text"
    }


def test_a_header_can_show_that_clocks_are_durations():
    raw = pd.DataFrame({name: ["09:00", "12:30"] for name in ("opens", "Avg. session", "videoLength")})
    assert list(read_frame(raw, "t", ATTRIBUTES).kinds.values()) == ["text", "number", "number"]


def test_further_dates_that_are_ambiguous_are_passed_over_until_the_order_is_set():
    raw = pd.DataFrame({"launched": ["03/04/2024", "05/06/2024"], "weight": [1, 2]})
    reading = read_frame(raw, "t", ATTRIBUTES)
    assert list(reading.frame) == ["weight"]
    assert re.search(r"'launched' of t is not used.*row 1.*date_order=dmy", reading.notes[0])
    assert read_frame(raw, "t", ATTRIBUTES, options=ReadOptions(date_order="dmy")).kinds["launched"] == "date"


def test_a_header_can_show_that_numbers_are_codes():
    raw = pd.DataFrame({name: [10115, 80331] for name in ("Postal Code", "categoryId", "paid", "SKU count")})
    assert list(read_frame(raw, "t", ATTRIBUTES).kinds.values()) == ["text", "text", "number", "number"]


def test_a_request_is_refused_for_what_a_file_would_get_a_note_on():
    columns = (Column("id", "id"), Column("weight", "number", blanks=True, attribute=True))
    raw = pd.DataFrame({"id": [None, *"abcde"], "weight": [1, "heavy", 3, 4, 5, 6]})
    reading = read_frame(raw, "t", Table("t", "", columns))
    assert (plain(reading.frame.weight), reading.left_out) == ([None, 3, 4, 5, 6], {"no id": 1})
    with pytest.raises(InputError, match=r"(?s)needs its id.*'heavy' is not a number"):
        read_frame(raw, "t", Table("t", "", columns), strict=True)
    with pytest.raises(InputError, match="needs its id"):
        read_frame(raw[:2], "t", Table("t", "", columns))


def test_columns_that_pass_through_are_neither_refused_nor_changed():
    text = {"share": ["39%", "-"], "day": ["03/04/2024", None], "ok": ["yes", "no"], "n": ["1", "inf"]}
    raw = pd.DataFrame({**text, "count": ["1", "2"], "rate": [np.inf, 1.0]})
    frame = read_frame(raw, "t", Table("t", "", ()), pass_through=True).frame
    assert {name: plain(frame[name]) for name in frame} == {**text, "count": [1, 2], "rate": [np.inf, 1]}
