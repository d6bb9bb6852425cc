"""Reads each piece of a table as the reader would have read it within the whole.

The reader settles some things by looking at every row: the decimal mark, the order of dates, what an
undeclared column holds, and whether the id 12.0 means 12. In a ledger, a line may also take its order's id,
customer and date from the lines above it. Here the pieces are asked first, and then told.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tillwise.data.ledger.cells import tidy_lines
from tillwise.data.matching import Matching, match_columns
from tillwise.data.options import ReadOptions
from tillwise.data.parsing.cells import TEXT, Cells, as_text, stack
from tillwise.data.parsing.dates import ORDERS, possible_orders
from tillwise.data.parsing.numbers import shown_decimal_mark
from tillwise.data.parsing.text import parse_ids, parse_text, parse_verbatim
from tillwise.data.raw import Raw, join_files
from tillwise.data.read import Reading, read_raw
from tillwise.data.schema import Kind, Table
from tillwise.errors import InputError
from tillwise.pipeline.scoring.spark.pieces import Layout, Piece

EachPiece = Callable[[Callable[[Piece], Any]], list[Any]]  # runs a function on every piece


@dataclass(frozen=True)
class Look:
    """What one piece, read by itself, says of the table."""

    kinds: dict[str, Kind | None]  # None for a column that is blank here
    pointed: set[str]  # id columns in which a point is part of the id
    left_out: dict[str, int]
    notes: list[str]
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PieceReader:
    source: str
    table: Table
    columns: dict[str, str]
    remembered: dict[str, str]
    pass_through: bool
    options: ReadOptions
    usual: dict[str, str]
    kinds: dict[str, Kind] = field(default_factory=dict)
    pointed: frozenset[str] = frozenset()
    lines_above: dict[int, Raw] = field(default_factory=dict)  # in a ledger, by each piece's `first_row`

    def settled(self, layout: Layout, each_piece: EachPiece) -> tuple[Self, Reading]:
        """Return the reader for this whole table, and a reading that tells of the table but holds no rows."""
        reader = replace(self, options=self._whole_style(layout, each_piece))
        if self.table.ledger:
            reader = replace(reader, lines_above=self._lines_above(layout, each_piece))
        looks: list[Look] = each_piece(reader._look)
        if not any(look.kinds for look in looks):
            raise InputError(f"{self.source} has only empty rows. Export the table {self.table.name} again.")
        kinds: dict[str, Kind] = {}
        for name in {name for look in looks for name in look.kinds}:
            found = {kind for look in looks if (kind := look.kinds.get(name))}
            found = found or {self._declared.get(name, "text")}
            kinds[name] = found.pop() if len(found) == 1 else "text"
        fixed = {column.name for column in self.table.columns if not column.unused}
        # An optional column that any piece has cannot be passed over where it is blank.
        columns = tuple(replace(c, optional=c.optional and c.name not in kinds) for c in self.table.columns)
        reader = replace(
            reader,
            table=replace(self.table, columns=columns),
            kinds={name: kind for name, kind in kinds.items() if name not in fixed},
            pointed=frozenset().union(*(look.pointed for look in looks)),
        )
        left_out = sum((Counter(look.left_out) for look in looks), Counter[str]())
        notes = list(dict.fromkeys(note for look in looks for note in look.notes))
        headers = {name: header for look in looks for name, header in look.headers.items()}
        return reader, Reading(pd.DataFrame(), self.source, layout.rows, dict(left_out), notes, headers)

    def read(self, piece: Piece) -> list[pd.DataFrame]:
        """Return the piece's rows, if it has any, indexed by their positions in the whole table."""
        if not len(raw := self._fetch(piece)):
            return []
        reading = self._read(raw)
        frame = reading.frame
        for name, kind in self.kinds.items():
            if reading.kinds[name] == kind:
                continue
            if kind == "text":
                cells = _cells(raw, reading, name)
                parsed = parse_verbatim(cells) if self.pass_through else parse_text(cells, may_be_blank=True)
                frame[name] = pd.array(parsed.values, dtype="str")
            else:  # it is blank here
                frame[name] = np.full(len(frame), None, "M8[us]" if kind == "date" else float)
        for name in self.pointed:
            # One more id, which is plainly a code, stands for those in other pieces.
            frame[name] = _ids_with(_cells(raw, reading, name), "1.1")[:-1].to_pandas()
        return [frame.set_axis(reading.numbers.astype(np.int64) + piece.rows_before - 1)]

    @property
    def _declared(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.table.columns}

    def _match(self, headers: list[str]) -> Matching:
        return match_columns(headers, self.source, self.table, self.columns, self.remembered)

    def _fetch(self, piece: Piece) -> Raw:
        """Give the piece's cells. Those that continue an order take what its first line has."""
        raw, above = piece.read(), self.lines_above.get(piece.first_row)
        return self._filled_from(1, [above, raw]) if above and raw else raw

    def _lines_above(self, layout: Layout, each_piece: EachPiece) -> dict[int, Raw]:
        """Find the line above each piece, with its order filled in. An order may run through several."""
        last_lines = each_piece(lambda piece: self._last_line(raw) if (raw := piece.read()) else None)
        found, above = {}, None
        for piece, last in zip(layout.pieces, last_lines, strict=True):
            if above:
                found[piece.first_row] = above
            above = self._last_line(above, last) if above and last else last or above
        return found

    def _last_line(self, *parts: Raw) -> Raw:
        """Give the last of these lines, filled in, with no remarks."""
        line = self._filled_from(sum(map(len, parts)) - 1, parts)
        return Raw.of("", line.headers, line.columns)

    def _filled_from(self, start: int, parts: Sequence[Raw]) -> Raw:
        """Fill in a ledger's lines as the reader does, and keep those from `start`, within the last part."""
        lines = join_files(parts)
        lines = tidy_lines(lines, self._match(lines.headers).positions)
        rows = np.arange(start, len(lines))  # they are taken, as a slice would travel with its whole column
        return replace(
            lines,
            columns=[cells.take(rows) for cells in lines.columns],
            numbers=lines.numbers[rows],
            places=[(lines.places[-1][0], len(rows))],
        )

    def _read(self, raw: Raw) -> Reading:
        return read_raw(
            raw,
            self.source,
            self.table,
            self.columns,
            self.remembered,
            self.options,
            self.pass_through,
            self.usual,
        )

    def _look(self, piece: Piece) -> Look:
        if not len(raw := self._fetch(piece)):
            return Look({}, set(), dict(raw.left_out), [])
        reading = self._read(raw)
        frame = reading.frame
        ids = [n for n, kind in reading.kinds.items() if kind == "id" and frame[n].str.contains("[.,]").any()]
        return Look(
            {name: kind if frame[name].notna().any() else None for name, kind in reading.kinds.items()},
            {name for name in ids if _ids_with(_cells(raw, reading, name), "1.0")[-1].as_py() == "1.0"},
            reading.left_out,
            reading.notes,
            reading.columns,
        )

    def _whole_style(self, layout: Layout, each_piece: EachPiece) -> ReadOptions:
        """Settle the decimal mark and the order of dates for the whole table.

        Only numbers and dates that are stored as text need this pass.
        """
        matching = self._match(layout.headers)
        if matching.problems:
            raise InputError("\n".join(matching.problems))

        def spelled(kind: Kind) -> list[int]:
            undeclared = None if self.pass_through else kind
            return [
                position
                for name, position in matching.positions.items()
                if position in layout.text_positions and self._declared.get(name, undeclared) == kind
            ]

        numbers = spelled("number") if self.options.decimal_mark == "auto" else []
        dates = spelled("date") if self.options.date_order == "auto" else []

        def shown(piece: Piece) -> tuple[set[str | None], set[str]]:
            columns = piece.read().columns
            marks = {shown_decimal_mark([columns[p].unique()]) for p in numbers if columns[p].type == TEXT}
            orders = [possible_orders(columns[p]) for p in dates if columns[p].type == TEXT]
            return marks, set(ORDERS).intersection(*orders)

        evidence = each_piece(shown) if numbers or dates else []
        marks = set().union(*(marks for marks, _ in evidence)) - {None}
        orders = set(ORDERS).intersection(*(orders for _, orders in evidence))
        if len(marks) > 1 or not orders:
            what = "numbers with both decimal marks" if len(marks) > 1 else "dates in more than one order"
            raise InputError(f"{self.source} has {what}. Write them all one way, or store them typed.")
        choices = {"decimal_mark": marks, "date_order": orders}
        return self.options.model_copy(
            update={name: choice.pop() for name, choice in choices.items() if len(choice) == 1}
        )


def _cells(raw: Raw, reading: Reading, name: str) -> Cells:
    cells = raw.columns[raw.headers.index(reading.columns[name])]
    return as_text(cells.take(np.searchsorted(raw.numbers, reading.numbers)))


def _ids_with(cells: Cells, last: str) -> Cells:
    return parse_ids(stack([cells, pa.array([last], TEXT)])).values
