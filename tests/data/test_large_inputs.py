"""Small files that would take all memory if they were loaded as they stand."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from openpyxl.styles import Font

from tests.memory import capped
from tillwise.data import limits
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.errors import InputError

PRICES = Table("prices", "", (Column("id", "id"), Column("price", "number", low=0)), attributes=True)
ROWS = [["id", "price"], *([f"00{number}", number + 0.5] for number in range(8))]


def outcomes(*paths):
    """Each file's rows, or else why it was refused."""
    found = []
    for path in paths:
        try:
            found.append(read_table(path, PRICES).frame.to_numpy().tolist())
        except InputError as error:
            found.append(str(error))
    return found


def workbook(path, cells, top=0):
    book = openpyxl.Workbook()  # XlsxWriter would walk through the million empty rows
    book.active["A1"] = "Prices"
    sheet = book.create_sheet("Q1 & Q2")
    for row in [[]] * top + ROWS:
        sheet.append(row)
    for place, value in cells.items():
        sheet[place].value, sheet[place].font = value, Font(bold=True)
    book.save(path)
    return str(path)


def repeating(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])


def test_a_stray_cell_is_passed_over(tmp_path):
    strays = {"Z1048576": "x", "CQ1048576": 1.5, "XFD1048576": " ", "XFD3": "see me", "CQ1048575": None}
    paths = [workbook(tmp_path / f"{place}.xlsx", {place: value}) for place, value in strays.items()]
    assert capped(500, outcomes, *paths) == [ROWS[1:]] * len(strays)


def test_rows_keep_their_numbers_when_gaps_are_closed(tmp_path):
    cells = {"A900000": "far", "B900000": -1, "Z1048576": "x"}
    with pytest.raises(InputError, match="Q1 & Q2, row 900000, column 'price'"):
        read_table(workbook(tmp_path / "a.xlsx", cells), PRICES)
    reading = read_table(workbook(tmp_path / "b.xlsx", cells | {"B900000": 1}, top=20), PRICES)
    assert reading.numbers.tolist() == [*range(22, 30), 900_000]
    assert any("is row 21;" in note for note in reading.notes)


def test_a_sheet_that_is_too_large_without_its_gaps_is_refused(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for step in range(1, 40):
        book.active.cell(1000 * step, step, "x")
    book.save(tmp_path / "a.xlsx")
    monkeypatch.setattr(limits, "MAX_SHEET_CELLS", 1000)
    with pytest.raises(InputError, match="reaches cell AM39000"):
        read_table(str(tmp_path / "a.xlsx"), PRICES)


def test_one_long_text_in_every_row_is_refused_by_its_size(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x" * 32_000] * 50_000)
    text = repeating("x" * 10_000, 10**6)
    lists = pa.ListArray.from_arrays(np.arange(len(text) + 1), text)
    pq.write_table(pa.table({"id": text}), tmp_path / "categories.parquet")
    for name, values in {"text": text, "lists": lists}.items():
        pq.write_table(pa.table({"id": values}), tmp_path / f"{name}.parquet", store_schema=False)
    sheet, *others = capped(500, outcomes, *sorted(map(str, tmp_path.glob("*.*"))))
    assert "cells hold 1.5 GiB of text" in sheet
    assert ["more than 8 GiB once it is decoded" in each for each in others] == [True] * 3


def test_one_long_text_among_many_rows_is_read(tmp_path, monkeypatch):
    rows = pd.DataFrame({"id": ["x" * 30_000, *["a"] * 999], "price": 1.0, "tags": [["t"]] * 1000})
    rows.to_parquet(tmp_path / "a.parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for column, name in enumerate(["id", "price"]):
            sheet.write_column(0, column, [name, *rows[name]])
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    monkeypatch.setattr(limits, "MAX_SHEET_TEXT", 10**6)
    for name in ("a.parquet", "a.xlsx"):
        assert read_table(str(tmp_path / name), PRICES).frame.id.tolist() == rows.id.tolist()
