"""The one reader: a source in, a typed and checked frame out."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from tillwise.data import limits
from tillwise.data.checks import describe, few_blank_ids, find_repeats, forgive_strays
from tillwise.data.columns import ColumnParser
from tillwise.data.frames import IN_PERCENT, Remarks
from tillwise.data.headers import header_key
from tillwise.data.layout import more_header, only_data, unpivot, without_empty_rows
from tillwise.data.ledger.cells import tidy_lines
from tillwise.data.load import Snapshot, first_notes, load
from tillwise.data.matching import match_columns
from tillwise.data.options import ReadOptions
from tillwise.data.overlaps import find_overlaps
from tillwise.data.parsing.cells import Cells, from_pandas
from tillwise.data.raw import Raw
from tillwise.data.schema import Kind, Table
from tillwise.data.sources import Source, redact, unquoted
from tillwise.errors import InputError

_REPEATED = "the row is also in another file"
_DEFAULTS = ReadOptions()
T = TypeVar("T")
_STR = pd.StringDtype("pyarrow", np.nan)


@dataclass(frozen=True)
class Reading:
    frame: pd.DataFrame
    source: str  # safe to show: no password
    rows_read: int
    left_out: dict[str, int] = field(default_factory=dict)  # reason -> rows
    notes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # each column of `frame` -> the source's header
    kinds: dict[str, Kind] = field(default_factory=dict)  # each column of `frame` -> what it was read as
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # of the rows, in their files
    usual: dict[str, str] = field(default_factory=dict)  # a decimal_mark that few rows would not show

    @property
    def remarks(self) -> list[str]:
        return Remarks(self.notes, {self.source: self.left_out}).sentences()


def read_table(
    source: Source,
    table: Table,
    columns: Mapping[str, str] | None = None,
    options: ReadOptions | None = None,
    *,
    remembered: Mapping[str, str] | None = None,
    pass_through: bool = False,
    usual: Mapping[str, str] | None = None,
    snapshot: Snapshot | None = None,
) -> Reading:
    """Read `source` as `table`, or raise one `InputError` with a line for each problem.

    `columns` maps our names to the user's headers, which must exist. `remembered` is an earlier
    `Reading.columns`, and applies only where its header exists. `pass_through` keeps the undeclared columns
    as they were written, to be handed back with the results. `usual` may hold a `decimal_mark` and a
    `date_order`, which settle only what the cells leave open. A `snapshot` is read in place of the files.
    """
    columns, remembered, options = columns or {}, remembered or {}, options or _DEFAULTS
    place, raw = fetch_cells(source, table, columns, remembered, options, snapshot)
    if not len(raw):
        found = "a header but no rows" if any(raw.headers) else "nothing in it"
        raise InputError(f"{place} has {found}. Export the table {table.name} again.")
    return read_raw(raw, place, table, columns, remembered, options, pass_through, usual)


def fetch_cells(
    source: Source,
    table: Table,
    columns: Mapping[str, str],
    remembered: Mapping[str, str],
    options: ReadOptions,
    snapshot: Snapshot | None = None,
) -> tuple[str, Raw]:
    """Give the name to show for `source`, and its cells under their headers, yet to be matched or typed."""
    expected = _expected(table, columns, remembered)

    def tidy(raw: Raw) -> Raw:
        if table.layout != "rows" and not raw.cut_short:
            return raw
        raw = only_data(raw)
        # Dates across the top stand for a table's date and its one measure.
        needed = {c.kind: c.name for c in table.columns if not (c.optional or c.attribute or c.kind == "id")}
        if len(raw) and needed.keys() == {"date", "number"}:
            found = match_columns(raw.headers, "", table, columns, remembered).positions
            if found.keys().isdisjoint(needed.values()):
                return unpivot(raw, needed["date"], needed["number"])
        return raw

    if isinstance(source, str):
        source = unquoted(source)
        return redact(source), load(source, table, expected, options, tidy, snapshot)
    place = f"the DataFrame {table.name}"
    return place, tidy(without_empty_rows(_cells_of(source, place, expected)))


def read_frame(
    rows: pd.DataFrame,
    source: str,
    table: Table,
    columns: Mapping[str, str] | None = None,
    options: ReadOptions | None = None,
    *,
    remembered: Mapping[str, str] | None = None,
    pass_through: bool = False,
    usual: Mapping[str, str] | None = None,
    strict: bool = False,
) -> Reading:
    """Read rows to be scored, as `read_table` would. No row is taken for a total, and there may be none.

    `strict` refuses what would otherwise be passed over with a note, for a caller who sees no notes.
    """
    columns, remembered, options = columns or {}, remembered or {}, options or _DEFAULTS
    if rows.shape == (0, 0):  # an empty list of records has no headers either
        rows = pd.DataFrame(columns=[columns.get(column.name, column.name) for column in table.columns])
    raw = _cells_of(rows, source, _expected(table, columns, remembered))
    return read_raw(raw, source, table, columns, remembered, options, pass_through, usual, strict)


def read_each(tables: Iterable[Table], given: Container[str], read: Callable[[Table], T]) -> dict[str, T]:
    """Read the tables whose names are given. All are tried, so that one error lists every problem."""
    results, problems = {}, []
    for table in (table for table in tables if table.name in given):
        try:
            results[table.name] = read(table)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return results


def _expected(table: Table, columns: Mapping[str, str], remembered: Mapping[str, str]) -> set[str]:
    """Collect the keys of the headers sought."""
    sought = [*(column.name for column in table.columns), *columns.values(), *remembered.values()]
    return set(map(header_key, filter(None, sought)))


def _cells_of(rows: pd.DataFrame, place: str, expected: set[str]) -> Raw:
    """Take a frame's columns, and any level of its index that is sought. Others may only count the rows."""
    limits.check_shape(place, *rows.shape)
    if named := [name for name in rows.index.names if header_key(str(name)) in expected and name not in rows]:
        rows = rows.reset_index(named)
    return Raw.of(place, list(map(str, rows.columns)), [from_pandas(values) for _, values in rows.items()])


def read_raw(
    raw: Raw,
    source: str,
    table: Table,
    columns: Mapping[str, str],
    remembered: Mapping[str, str],
    options: ReadOptions,
    pass_through: bool,
    usual: Mapping[str, str] | None = None,
    strict: bool = False,
) -> Reading:
    """Type and check cells that have been fetched."""
    table = replace(table, attributes=table.attributes or pass_through)
    filled = [len(cells) - cells.null_count for cells in raw.columns]
    matching = match_columns(raw.headers, source, table, columns, remembered, filled)
    positions = matching.positions
    raw = tidy_lines(raw, positions) if table.ledger else raw
    parser = ColumnParser(raw, table, matching, options, usual or {}, pass_through, strict)
    results, style = parser.parse_all(), parser.style

    def again(unwanted: np.ndarray, reason: str, notes: Sequence[str] = ()) -> Reading:
        rest = raw.without(unwanted, reason).noting(notes)
        return read_raw(rest, source, table, columns, remembered, options, pass_through, usual, strict)

    faults = [fault for _, parsed in results.values() if parsed for fault in parsed.faults]
    if faults and not strict and (copies := more_header(raw, faults)).any():
        return again(copies, "the row is part of a header")
    problems, notes = matching.problems, [*raw.notes, *matching.notes]
    typed, kinds = {}, {}
    for name, (kind, parsed) in results.items():
        about = f"Column '{raw.headers[positions[name]]}' of {table.name}"
        if parsed is None:
            notes.append(f"{about} is not used: it is empty.")
            continue
        column = parser.declared.get(name)
        if column is None and kind == "date" and parsed.faults:  # only a ledger's further dates are learned
            notes.append(f"{about} is not used: {describe(parsed.faults[0], raw, positions[name])}")
            continue
        if column and not (pass_through or strict) and (blanks := few_blank_ids(parsed, column)) is not None:
            return again(blanks, f"no {name}")
        if column is None or (column.attribute and not strict):
            forgive_strays(parsed, raw, positions[name], always=column is None or column.optional)
        problems += [describe(fault, raw, positions[name]) for fault in parsed.faults]
        notes += [f"{about} {note}." for note in parsed.notes]
        typed[name], kinds[name] = parsed, kind
    frame = pd.DataFrame(
        {name: _to_pandas(parsed.values) for name, parsed in typed.items()},
        pd.RangeIndex(len(raw)),
        copy=False,
    )
    if percent := [name for name, parsed in typed.items() if parsed.percent]:
        frame.attrs[IN_PERCENT] = percent
    if len(raw.places) > 1 and table.layout == "rows" and not problems and _REPEATED not in raw.left_out:
        overlaps = find_overlaps(frame, raw.places, table)
        if overlaps.repeated.any():
            return again(overlaps.repeated, _REPEATED, first_notes(overlaps.notes, source))
        notes += first_notes(overlaps.notes, source)
    if table.unique and len(raw) > 1 and typed.keys() >= set(table.unique):
        problems += find_repeats(raw, {positions[name]: typed[name] for name in table.unique})
    if problems:
        raise InputError("\n".join(problems))

    if unused := [p for p in matching.ignored if raw.columns[p].null_count < len(raw)]:
        names = ", ".join(f"'{raw.headers[p]}'" if raw.headers[p] else f"number {p + 1}" for p in unused)
        notes.append(f"These columns of {table.name} are not used: {names}.")
    headers = {name: matching.header(name) for name in typed}
    read, left_out = len(raw) + raw.left_out.total(), dict(raw.left_out)
    if style.inferred:
        mark = "points" if style.inferred["decimal_mark"] == "comma" else "commas"
        notes.append(f"In {source}, {mark} are read as thousands separators. If not, set decimal_mark.")
    return Reading(frame, source, read, left_out, notes, headers, kinds, raw.numbers, style.inferred)


def _to_pandas(values: np.ndarray | Cells) -> np.ndarray | pd.api.extensions.ExtensionArray:
    if isinstance(values, np.ndarray):
        return values if values.flags.writeable else values.copy()
    return pd.arrays.ArrowStringArray(values, dtype=_STR)
