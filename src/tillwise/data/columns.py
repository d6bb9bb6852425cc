"""Types each matched column of a table, as it was declared or by what it holds."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tillwise.data.checks import check_column, is_absent
from tillwise.data.headers import header_key
from tillwise.data.ledger.cells import is_loose, parse_loosely
from tillwise.data.matching import Matching
from tillwise.data.options import ReadOptions
from tillwise.data.parsing.cells import Cells
from tillwise.data.parsing.dates import parse_dates
from tillwise.data.parsing.inference import parse_attribute, parse_passenger
from tillwise.data.parsing.numbers import parse_numbers
from tillwise.data.parsing.parsed import Parsed
from tillwise.data.parsing.text import parse_flags, parse_ids, parse_text, parse_verbatim
from tillwise.data.raw import Raw
from tillwise.data.schema import Column, Kind, Table
from tillwise.data.style import style_of

_THREADED_ROWS = 100_000
Typed = tuple[Kind, Parsed | None]  # None for an optional column that is empty


@dataclass
class ColumnParser:
    raw: Raw
    table: Table
    matching: Matching
    options: ReadOptions
    usual: Mapping[str, str]
    pass_through: bool
    strict: bool

    def __post_init__(self) -> None:
        as_text = set(map(header_key, self.options.text_columns))
        self.declared = {
            name: Column(name, "text", blanks=True)
            for name, position in self.matching.positions.items()
            if as_text and as_text & {header_key(name), header_key(self.raw.headers[position])}
        } | {column.name: column for column in self.table.columns}
        columns = [(self._cells(name), self.declared.get(name)) for name in self.matching.positions]
        self.style = style_of(self.raw, columns, self.options, self.usual)

    def parse_all(self) -> dict[str, Typed]:
        names = self.matching.positions
        if len(self.raw) < _THREADED_ROWS:
            return {name: self._parse(name) for name in names}
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return dict(zip(names, pool.map(self._parse, names), strict=True))

    def _cells(self, name: str) -> Cells:
        return self.raw.columns[self.matching.positions[name]]

    def _parse(self, name: str) -> Typed:
        cells, column, style = self._cells(name), self.declared.get(name), self.style
        if column:
            kind, parsed = column.kind, self._parse_declared(cells, column)
            if is_absent(parsed, column):
                return kind, None
            check_column(parsed, column, self.strict)
        elif self.pass_through:
            kind, parsed = parse_passenger(cells, style)
        else:
            kind, parsed = parse_attribute(cells, style, name)
        if parsed.faults and self.table.ledger and is_loose(name):
            return parse_loosely(cells, style)
        if column and column.unused and not all(fault.unreadable for fault in parsed.faults):
            return parse_passenger(cells, style)
        return kind, parsed

    def _parse_declared(self, cells: Cells, column: Column) -> Parsed:
        match column.kind:
            case "id":
                return parse_ids(cells)
            case "text" if self.table.layout == "conll":
                return parse_verbatim(cells)
            case "text":
                return parse_text(cells, column.blanks)
            case "flag":
                return parse_flags(cells)
            case "date":
                return parse_dates(cells, self.style)
        parsed = parse_numbers(cells, self.style)
        if (divisor := self.matching.divisors.get(column.name)) is not None:
            by = parse_numbers(self.raw.columns[divisor], self.style).values
            parsed.values = parsed.values / np.where(by == 0, np.nan, by)
        return parsed
