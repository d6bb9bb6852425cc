"""The tables of a web page or of Excel's XML, which many back offices save under the name .xls."""

import re
from collections.abc import Collection
from html.parser import HTMLParser
from typing import Any

from tillwise.data import limits
from tillwise.data.headers import HEADER_SEARCH_ROWS, count_known
from tillwise.data.raw import Raw
from tillwise.errors import InputError

MARKUP = re.compile(rb"\s*<(\?xml|!doctype|!--|html|head|body|meta|style|table|div|workbook)", re.IGNORECASE)


def read_markup(text: str, place: str, expected: Collection[str]) -> Raw:
    """Read the table with most of the headers sought, or else the longest."""
    from tillwise.data.formats.workbook import read_grid  # a light install has no Excel reader

    page = _Page(place)
    page.feed(text)
    if page.open or not any(page.tables):
        raise InputError(f"{place} is a web page or XML with no whole table in it. Export it again, as CSV.")

    def merit(rows: list[list[Any]]) -> tuple[int, int]:
        top = rows[:HEADER_SEARCH_ROWS]
        return max(count_known([str(cell) for cell in row], expected) for row in top), len(rows)

    rows = max(filter(None, page.tables), key=merit)
    width = max(map(len, rows))
    limits.check_shape(place, len(rows), width)
    raw = read_grid([row + [None] * (width - len(row)) for row in rows], place, place, expected)
    others = sum(len(table) > 1 for table in page.tables) - 1
    return raw.noting([f"{place} has {others} more tables, which are not read."] * (others > 0))


class _Page(HTMLParser):
    """Collects each table's rows. A merged range has its value in its first cell only, as in a workbook."""

    def __init__(self, place: str) -> None:
        super().__init__()
        self.place = place
        self.tables: list[list[list[Any]]] = []
        self.open: list[list[list[Any]]] = []
        self.covered: dict[int, int] = {}  # column -> the number of rows down to which a cell above reaches
        self.cell: tuple[list[Any], int] | None = None  # its row and column
        self.text: list[str] = []
        self.is_number = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        sizes = {name: int(value) for name, value in attrs if value and value.isdecimal()}
        if tag in ("table", "tr", "row", "td", "th", "cell"):
            self._end_cell()  # HTML may leave cells unclosed
        if tag == "table":
            self.tables.append([])
            self.open.append(self.tables[-1])
            self.covered = {}
        elif tag in ("tr", "row") and self.open:
            self.open[-1].append([])
        elif tag in ("td", "th", "cell") and self.open and self.open[-1]:
            rows = self.open[-1]
            start = max(len(rows[-1]), sizes.get("ss:index", 0) - 1)
            while self.covered.get(start, 0) >= len(rows):
                start += 1
            end = start + (sizes.get("colspan") or sizes.get("ss:mergeacross", 0) + 1)
            limits.check_shape(self.place, 1, end)
            rows[-1] += [None] * (end - len(rows[-1]))
            self.covered |= dict.fromkeys(range(start, end), len(rows) + sizes.get("rowspan", 1) - 1)
            self.cell, self.text, self.is_number = (rows[-1], start), [], False
        elif tag == "data":
            self.is_number = ("ss:type", "Number") in attrs
        elif tag == "br":
            self.text.append(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("table", "td", "th", "cell"):
            self._end_cell()
        if tag == "table" and self.open:
            self.open.pop()

    def handle_data(self, data: str) -> None:
        self.text.append(data)

    def _end_cell(self) -> None:
        if self.cell:
            (row, column), text = self.cell, " ".join("".join(self.text).split())
            stored = self.is_number and re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", text)
            row[column], self.cell = float(text) if stored else text or None, None
