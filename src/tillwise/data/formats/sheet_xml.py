"""Looks into an .xlsx before it is loaded, since a small one can take all memory.

A sheet is loaded as a full rectangle, with its own copy of a shared string in every cell that uses it.
"""

import io
import re
import zipfile
from pathlib import PurePosixPath
from xml.etree import ElementTree

import numpy as np

from tillwise.data import limits
from tillwise.errors import InputError

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_STRINGS = "xl/sharedStrings.xml"
_CORNER = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_CELL = rb"<(?:\w+:)?c"
_BLANK_CELL = re.compile(_CELL + rb"(?:\s[^>]*)?(?:/>|></(?:\w+:)?c>)")
_PLACED_CELL = re.compile(rb"(" + _CELL + rb'\s(?:[^>]*?\s)?r=")([A-Z]+)(\d+)')
_SHARED_CELL = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d+)')
_SHORTEST_SHARED_CELL = len('<c t="s"><v>0</v></c>')
_SMALL_SHEET = 2**18  # cells that load at once, however empty


def prepared(data: bytes, place: str) -> tuple[bytes, dict[str, np.ndarray]]:
    """Refuse a workbook that is too large, and close up the gaps in a sheet that is mostly empty.

    Also gives, by the name of each sheet that was closed up, the numbers that its rows had.
    """
    if not data.startswith(b"PK"):
        return data, {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_bytes(place, sum(member.file_size for member in archive.infolist()))
        sheets = [member for member in archive.infolist() if _SHEET.fullmatch(member.filename)]
        _check_shared_text(archive, sheets, place)
        closed = {
            sheet.filename: found
            for sheet in sheets
            if _may_be_sparse(archive, sheet) and (found := _closed_up(archive.read(sheet), place))
        }
        if not closed:
            return data, {}
        with zipfile.ZipFile(copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as smaller:
            for part in archive.namelist():
                smaller.writestr(part, closed[part][0] if part in closed else archive.read(part))
        names = _sheet_names(archive)
    return copy.getvalue(), {
        names.get(PurePosixPath(part).name, ""): rows for part, (_, rows) in closed.items()
    }


def _check_shared_text(archive: zipfile.ZipFile, sheets: list[zipfile.ZipInfo], place: str) -> None:
    """Add up the text of each sheet's cells, unless a bound shows it to be within the limit."""
    cells = max((sheet.file_size for sheet in sheets), default=0) // _SHORTEST_SHARED_CELL
    safe = limits.MAX_SHEET_TEXT // max(cells, 1)  # a length that every cell could have
    if _STRINGS not in archive.namelist() or archive.getinfo(_STRINGS).file_size <= safe:
        return
    xml, step = archive.read(_STRINGS), safe // 2 + 1
    # A longer string would fill one of these stretches.
    if all(xml.find(b"</si>", start, start + step) >= 0 for start in range(0, len(xml) - step, step)):
        return
    strings = re.split(rb"<(?:\w+:)?si[ >/]", xml)[1:]
    lengths = np.array([*map(len, strings), 0])
    for sheet in sheets:
        used = np.array(_SHARED_CELL.findall(archive.read(sheet)), float)
        if (text := lengths[used.clip(max=len(strings)).astype(int)].sum()) > limits.MAX_SHEET_TEXT:
            raise InputError(
                f"{place} has a sheet whose cells hold {text / 2**30:,.1f} GiB of text, and the limit is "
                f"{limits.MAX_SHEET_TEXT / 2**30:g} GiB. Remove the columns of long text, or save it as CSV."
            )


def _may_be_sparse(archive: zipfile.ZipFile, sheet: zipfile.ZipInfo) -> bool:
    """Go by the corner that the sheet declares. Without one, only a small sheet is worth searching."""
    with archive.open(sheet) as stream:
        if corner := _CORNER.search(stream.read(4096)):
            return _is_sparse(int(corner[2]), _column_number(corner[1]), sheet.file_size)
    return sheet.file_size <= _SMALL_SHEET


def _is_sparse(rows: int, columns: int, size: int) -> bool:
    """Compare a rectangle with the `size` of its XML, in which a filled cell takes about 30 bytes."""
    return rows * columns > max(_SMALL_SHEET, size // 3) or columns > limits.MAX_COLUMNS


def _closed_up(xml: bytes, place: str) -> tuple[bytes, np.ndarray] | None:
    """Shrink each run of empty rows to one, and those of columns if need be. None if nothing needs it."""
    xml = _BLANK_CELL.sub(b"", xml)
    cells = _PLACED_CELL.findall(xml)
    rows = sorted({int(row) for _, _, row in cells})
    columns = sorted(map(_column_number, {column for _, column, _ in cells}))
    if not cells or not _is_sparse(rows[-1], columns[-1], len(xml)):
        return None
    down, across = {row: row for row in rows}, {column: column for column in columns}
    if len(cells) == len(re.findall(_CELL + rb"[\s>]", xml)):  # a cell with no place follows the one before
        down = _without_gaps(rows)
        across = _without_gaps(columns) if _is_sparse(down[rows[-1]], columns[-1], len(xml)) else across
    if down[rows[-1]] * across[columns[-1]] > limits.MAX_SHEET_CELLS:
        raise InputError(
            f"{place} has a sheet that reaches cell {_column_letters(columns[-1]).decode()}{rows[-1]}, and "
            f"the limit is {limits.MAX_SHEET_CELLS:,} cells. Delete the rows and columns beyond the table, "
            "or save it as CSV."
        )
    letters = {_column_letters(old): _column_letters(new) for old, new in across.items()}
    xml = _PLACED_CELL.sub(lambda cell: b"%s%s%d" % (cell[1], letters[cell[2]], down[int(cell[3])]), xml)
    numbers = np.zeros(down[rows[-1]] + 1, np.int32)
    numbers[list(down.values())] = rows
    numbers[1:] = np.where(numbers[1:] > 0, numbers[1:], numbers[:-1] + 1)
    return xml, numbers[1:]


def _without_gaps(used: list[int]) -> dict[int, int]:
    """Renumber, leaving one empty line for each run of them, as that sets a note apart from a table."""
    return dict(zip(used, np.diff(used, prepend=0).clip(max=2).cumsum().tolist(), strict=True))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))


def _column_letters(number: int) -> bytes:
    return _column_letters((number - 1) // 26) + bytes([65 + (number - 1) % 26]) if number else b""


def _sheet_names(archive: zipfile.ZipFile) -> dict[str, str]:
    """Give each sheet's name, by that of its XML file."""
    book, links = (
        ElementTree.fromstring(archive.read(f"xl/{part}"))
        for part in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    files = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
    return {
        files[value]: sheet.attrib["name"]
        for sheet in book.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
