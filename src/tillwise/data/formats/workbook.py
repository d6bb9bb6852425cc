"""Excel and OpenDocument workbooks."""

import io
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from tillwise.data import limits
from tillwise.data.formats.sheet_xml import prepared
from tillwise.data.headers import HEADER_SEARCH_ROWS, count_known, find_header, header_key
from tillwise.data.parsing.cells import from_python
from tillwise.data.raw import Raw
from tillwise.errors import InputError, suggest


def read_workbook(
    data: bytes, place: str, sheet: str | None, table: str, expected: Collection[str]
) -> list[Raw]:
    """Read the sheet that is named, or else each that looks like the table."""
    try:
        data, row_numbers = prepared(data, place)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [_named_sheet(book, sheet, place)] if sheet else _likely_sheets(book, table, expected)
        grids = (
            _open(book, name).to_python(False, preserve_errors=True, empty_as_none=True) for name in names
        )
        sheets = [
            read_grid(grid, place, f"{place}#{name}", expected, row_numbers.get(name))
            for name, grid in zip(names, grids, strict=True)
        ]
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError) as error:
        raise InputError(
            f"{place} cannot be opened as a workbook ({error}). It may be cut short, locked with a password "
            "or another format under this name: open it and save it again as .xlsx."
        ) from None
    chosen = ", ".join(f"'{name}'" for name in names) + (
        " are read as one table" if names[1:] else " is read"
    )
    notes = [f"Of the sheets of {place}, {chosen}."] if len(book.sheet_names) > 1 else []
    return [replace(sheets[0], notes=[*notes, *sheets[0].notes]), *sheets[1:]]


def read_grid(
    grid: list[list[Any]], file: str, place: str, expected: Collection[str], numbers: np.ndarray | None = None
) -> Raw:
    """Read a rectangle of cells, whose header may stand below titles. `numbers` are those of its rows."""
    if not grid:
        return Raw.of(place, [], [])
    limits.check_shape(file, len(grid), len(grid[0]))
    header = find_header([[_label(cell) for cell in row] for row in grid[:HEADER_SEARCH_ROWS]], expected)
    body = grid[header.end :]
    columns = [from_python([_value(row[position]) for row in body]) for position in range(len(header.names))]
    raw = Raw.of(place, header.names, columns, first_row=header.end + 1)
    if numbers is not None:
        raw = replace(raw, numbers=numbers[header.end : len(grid)])
        header = header._replace(start=int(numbers[header.start]) - 1, end=int(numbers[header.end - 1]))
    return raw.noting(header.notes(file))


def sheet_names(data: bytes) -> list[str]:
    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(data)).sheet_names
    except CalamineError:
        return []


def _named_sheet(book: CalamineWorkbook, wanted: str, place: str) -> str:
    near = [name for name in book.sheet_names if header_key(name) == header_key(wanted)]
    if not near:
        raise InputError(f"{place} has no sheet '{wanted}'. {suggest(wanted, book.sheet_names)}")
    return wanted if wanted in near else near[0]


def _likely_sheets(book: CalamineWorkbook, table: str, expected: Collection[str]) -> list[str]:
    """List the sheet that is named after the table, or else the visible ones that look like it."""
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    names = [name for name in names if header_key(name) == header_key(table)] or names
    if len(names) > 1:
        known = {
            name: max(count_known(list(map(_label, row)), expected) for row in top)
            for name in names
            if (top := _open(book, name).to_python(nrows=HEADER_SEARCH_ROWS))
        }
        names = [name for name in known if known[name] > max(known.values()) / 2] or list(known)
    return names or book.sheet_names[:1]


def _open(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _value(cell: Any) -> Any:
    if isinstance(cell, float | int) and abs(cell) >= limits.LONG_NUMBER:
        return f"{cell:.14e}"  # still a number, but never mistaken for a whole id
    return cell.value if isinstance(cell, CellError) else None if cell == "" else cell


def _label(cell: Any) -> str:
    return "" if cell is None else str(_value(cell) or "").removesuffix(".0")
