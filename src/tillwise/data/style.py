"""Settles a table's decimal mark and order of dates by all of its columns."""

from collections.abc import Mapping

from tillwise.data.options import ReadOptions
from tillwise.data.parsing.cells import MIXED, TEXT, Cells, typed_text
from tillwise.data.parsing.dates import ORDERS, possible_orders
from tillwise.data.parsing.numbers import grouping_mark, shown_decimal_mark
from tillwise.data.parsing.parsed import Style
from tillwise.data.raw import Raw
from tillwise.data.schema import Column, Kind

_STYLE_ROWS = 1_000


def style_of(
    raw: Raw, columns: list[tuple[Cells, Column | None]], options: ReadOptions, usual: Mapping[str, str]
) -> Style:
    inferred: dict[str, str] = {}

    def spelled(*kinds: Kind | None) -> list[Cells]:
        return [
            typed_text(cells)
            for cells, column in columns
            if cells.type in (TEXT, MIXED) and (column.kind if column else None) in kinds
        ]

    def decimal_mark() -> str | None:
        starts = [text[:_STYLE_ROWS] for text in spelled("number", None)]
        if shown := shown_decimal_mark(starts) or usual.get("decimal_mark"):
            return shown
        marks = set(map(grouping_mark, starts)) - {None}
        if len(marks) == 1:
            inferred["decimal_mark"] = str(marks.pop())
        return inferred.get("decimal_mark")

    def date_orders() -> set[str]:
        attributes = [text[:_STYLE_ROWS] for text in spelled(None)]
        shown = set(ORDERS).intersection(*map(possible_orders, [*spelled("date"), *attributes]))
        return shown & {usual.get("date_order")} or shown

    mark, order = (None if value == "auto" else value for value in (options.decimal_mark, options.date_order))
    return Style(raw.separator, mark, order, decimal_mark, date_orders, inferred)
