"""Finds the header among a file's first rows."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

HEADER_SEARCH_ROWS = 100
_SPACING = re.compile(r"[\s_.\-\u200b\ufeff]+")
_AMOUNT = re.compile(r"\W*\d[\d.,]*\W*")
Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    names: list[str]
    start: int  # its rows, counting from 0
    end: int

    def notes(self, place: str) -> list[str]:
        if self.end - self.start > 1:
            rows = f"rows {self.start + 1} to {self.end}, joined as in '{self.names[-1]}'"
        else:
            rows = f"row {self.end}"
        return [f"The header of {place} is {rows}{'; the rows above are skipped' * bool(self.start)}."] * (
            self.end > 1
        )


def header_key(header: str) -> str:
    """Reduce a header to what `Customer ID`, `CustomerId` and `customer_id` have in common."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", header).casefold())


def count_known(row: Sequence[str], expected: Collection[str]) -> int:
    return len({header_key(cell) for cell in row}.intersection(expected))


def find_header(rows: Rows, expected: Collection[str]) -> Header:
    """Find the header, given the keys of those sought. It spans rows if one does not name every column."""
    at = _likeliest_row(rows, expected)
    header = Header(list(rows[at]), at, at + 1)
    while header.end < len(rows) and _continues(rows, header, expected):
        header = _joined(rows, header.start, header.end + 1, expected)
    body = rows[header.end : header.end + 5]
    width = max((at + 1 for row in body for at, cell in enumerate(row) if cell.strip()), default=0)
    for start in range(header.start - 1, max(header.start - 3, -1), -1):
        if not _is_unclear(header.names, width) or sum(bool(cell.strip()) for cell in rows[start]) < 2:
            break
        if not _is_unclear((taller := _joined(rows, start, header.end, expected)).names, width):
            return taller
    return header


def _likeliest_row(rows: Rows, expected: Collection[str]) -> int:
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    wide = [position for position, count in enumerate(filled) if count > max(filled) / 2] or [0]
    known = [count_known(row, expected) for row in rows]
    best = max(range(len(rows)), key=lambda position: (known[position], filled[position]))
    # One known name in a narrow row is more likely a title, such as "Sales", than a header.
    return best if known[best] > (0 if best in wide else 1) else wide[0]


def _is_unclear(names: Sequence[str], width: int = 0) -> bool:
    """Tell whether a name stands twice, or is lacking among the named columns or the first `width`."""
    keys = list(map(header_key, names))
    while len(keys) > width and not keys[-1]:
        keys.pop()
    return len(set(keys)) < len(keys) or "" in keys[1:]


def _continues(rows: Rows, header: Header, expected: Collection[str]) -> bool:
    """Tell whether the next row is more of the header: it holds words, and opens as no row of data does."""
    first, *others = [cell.strip() for cell in rows[header.end]] or [""]
    corner = "".join(header.names[:1]).strip()
    if not corner and header_key(first) in expected and not any(others):
        return True  # pandas gives its index a row of its own
    worded = any(others) and not any(map(_AMOUNT.fullmatch, others))
    return first in ("", corner) and worded and _is_unclear(header.names)


def _joined(rows: Rows, start: int, end: int, expected: Collection[str]) -> Header:
    """Join each column's labels. One in an upper row spans the empty cells to its right."""
    columns = [[cell.strip() for cell in column] for column in zip_longest(*rows[start:end], fillvalue="")]
    own = [next(filter(None, reversed(column)), "") for column in columns]
    spanned = accumulate(columns, _spanning)
    names = [
        name
        if not name or (own.count(name) == 1 and (not position or header_key(name) in expected))
        else " ".join(dict.fromkeys(filter(None, labels)))
        for position, (name, labels) in enumerate(zip(own, spanned, strict=True))
    ]
    return Header(names, start, end)


def _spanning(left: list[str], column: list[str]) -> list[str]:
    top = next((level for level, label in enumerate(column) if label), 0)
    return left[:top] + column[top:]
