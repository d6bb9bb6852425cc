"""A frame as the bytes of a Parquet, CSV or Excel file, in which no text can run as a formula."""

import codecs
import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tillwise.data.limits import LONG_NUMBER
from tillwise.data.parsing.cells import TEXT, TIME, Cells, as_text, from_pandas
from tillwise.data.parsing.text import FORMULA_START
from tillwise.errors import InputError

EXCEL_ROWS, EXCEL_LETTERS = 1_048_575, 32_767


def to_parquet(frame: pd.DataFrame, place: str) -> bytes:
    return frame.to_parquet(index=False)


def to_csv(frame: pd.DataFrame, place: str, separator: str = ",") -> bytes:
    headers = _defuse(pa.array(map(str, frame.columns), TEXT)).to_pylist()
    columns = [_defuse(cells) if cells.type == TEXT else _whole(cells) for cells in _columns(frame)]
    file = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, headers), file, pyarrow.csv.WriteOptions(delimiter=separator))
    data = file.getvalue()
    return data if data.isascii() else codecs.BOM_UTF8 + data  # without which Excel garbles other letters


def to_excel(frame: pd.DataFrame, place: str) -> bytes:
    if len(frame) > EXCEL_ROWS:
        raise InputError(
            f"{place}: a sheet holds {EXCEL_ROWS:,} rows, not {len(frame):,}. Write .csv or .parquet."
        )
    return to_workbook({"Tillwise": frame}, place)


def to_workbook(sheets: Mapping[str, pd.DataFrame], place: str) -> bytes:
    """Write a sheet for each frame. One too long for a sheet goes on in the next, as `NAME 2`."""
    import xlsxwriter  # slow to import

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        for name, frame in sheets.items():
            for part, start in enumerate(range(0, max(len(frame), 1), EXCEL_ROWS), 1):
                _write_sheet(
                    book, name if part == 1 else f"{name} {part}", frame[start : start + EXCEL_ROWS], place
                )
    return file.getvalue()


def _write_sheet(book: Any, name: str, frame: pd.DataFrame, place: str) -> None:
    sheet = book.add_worksheet(name)
    bold = book.add_format({"bold": True})
    styles = {
        pa.date32(): book.add_format({"num_format": "yyyy-mm-dd"}),
        **dict.fromkeys((TIME, pa.timestamp("s")), book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})),
    }
    columns = _columns(frame)
    for position, (header, cells) in enumerate(zip(map(str, frame.columns), columns, strict=True)):
        if cells.type == TEXT and (pc.max(pc.utf8_length(cells)).as_py() or 0) > EXCEL_LETTERS:
            raise InputError(
                f"{place}: column '{header}' has text too long for Excel. Write .csv or .parquet."
            )
        sheet.set_column(position, position, max(len(header) + 2, 20), styles.get(cells.type))
        sheet.write_string(0, position, header, bold)
    sheet.freeze_panes(1, 0)
    for row, values in enumerate(zip(*(cells.to_pylist() for cells in columns), strict=True), 1):
        for position, value in enumerate(values):
            if _needs_text(value):
                sheet.write_string(row, position, str(value))
            elif value is not None:
                sheet.write(row, position, value, styles.get(columns[position].type))


WRITERS: dict[str, Callable[[pd.DataFrame, str], bytes]] = {
    ".parquet": to_parquet,
    ".csv": to_csv,
    ".tsv": lambda frame, place: to_csv(frame, place, "\t"),
    ".xlsx": to_excel,
}


def _needs_text(value: object) -> bool:
    """Find the cells to write as text: text, and numbers that Excel would round or cannot hold."""
    if isinstance(value, float):
        return math.isinf(value)
    return isinstance(value, str) or (isinstance(value, int) and abs(value) >= LONG_NUMBER)


def _columns(frame: pd.DataFrame) -> list[Cells]:
    columns = []
    for _, values in frame.items():
        cells = from_pandas(values)
        if cells.type == TIME:  # with no more of the clock than it uses
            for unit, kind in (("day", pa.date32()), ("second", pa.timestamp("s"))):
                if pc.floor_temporal(cells, unit=unit).equals(cells):
                    cells = cells.cast(kind)
                    break
        columns.append(as_text(cells) if pa.types.is_struct(cells.type) else cells)
    return columns


def _whole(cells: Cells) -> Cells:
    """Whole numbers as integers, or Arrow would write a barcode with an exponent."""
    try:
        return cells.cast(pa.int64()) if pa.types.is_floating(cells.type) else cells
    except pa.ArrowInvalid:
        return cells


def _defuse(text: Cells) -> Cells:
    """Put an apostrophe before would-be formulas. A signed number, such as the id -1, is none."""
    risky = pc.match_substring_regex(text, f"^{FORMULA_START}")
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, r"^(-|[-+]\d+(\.\d+)?)$"))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
