"""Holds typed columns to their declaration, and words what is wrong."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tillwise.data.parsing.cells import as_text, distinct
from tillwise.data.parsing.parsed import Fault, Parsed
from tillwise.data.raw import Raw
from tillwise.data.schema import Column

# Dates outside these years are placeholders or typing errors, and would stretch any panel built on them.
FIRST_YEAR, LAST_YEAR = 1950, 2099
FEW = 0.25  # of a column's cells
_EARLIEST, _PAST_LATEST = np.datetime64(f"{FIRST_YEAR}", "us"), np.datetime64(f"{LAST_YEAR + 1}", "us")


def is_absent(parsed: Parsed, column: Column) -> bool:
    """Tell whether a column counts as absent.

    An optional column that may have no gaps counts as absent when it is nothing but gaps.
    """
    if not column.optional or column.blanks or parsed.faults:
        return False
    return len(parsed.values) > 0 and bool(parsed.blanks().all())


def check_column(parsed: Parsed, column: Column, strict: bool) -> None:
    values = parsed.values

    def blame(rows: np.ndarray, complaint: str, fix: str = "Correct it or remove the row.") -> None:
        for fault in parsed.faults:  # one complaint a cell
            rows = rows & ~fault.rows
        parsed.blame(rows, complaint, fix)

    if not column.blanks and (strict or few_blank_ids(parsed, column) is None):
        blame(
            parsed.blanks(),
            f"has no value, and every row needs its {column.name}",
            "Fill it in or remove the row.",
        )
        if column.kind == "date":
            blame(
                (values < _EARLIEST) | (values >= _PAST_LATEST),
                f"is outside the years {FIRST_YEAR} to {LAST_YEAR}",
            )
    if column.low is not None:
        blame(values < column.low, f"is below {column.low:g}, the least {column.name} can be")
    if column.high is not None:
        blame(values > column.high, f"is above {column.high:g}, the most {column.name} can be")


def forgive_strays(parsed: Parsed, raw: Raw, position: int, always: bool) -> None:
    """Count the stray cells of a further column as blank, if they are few, and say so."""
    for fault in [fault for fault in parsed.faults if fault.stray]:
        rows = np.flatnonzero(fault.rows)
        if always or len(rows) <= FEW * (len(rows) + np.sum(~parsed.blanks())):
            parsed.faults.remove(fault)
            parsed.notes.append(
                f"has {len(rows):,} cells that count as blank: in {raw.where(rows[0])}, "
                f"{_quote(raw, position, rows[0])} {fault.complaint}. {fault.fix.rstrip('.')}"
            )


def few_blank_ids(parsed: Parsed, column: Column) -> np.ndarray | None:
    """Mark the rows that lack this id, if they are few. Many point to a wrong column or to merged cells."""
    if (
        column.kind != "id"
        or column.blanks
        or isinstance(parsed.values, np.ndarray)
        or not parsed.values.null_count
    ):
        return None
    blanks = parsed.blanks()
    return blanks if blanks.mean() <= FEW else None


def describe(fault: Fault, raw: Raw, position: int) -> str:
    rows = np.flatnonzero(fault.rows)
    return (
        f"{raw.where(rows[0])}, column '{raw.headers[position]}': {_quote(raw, position, rows[0])} "
        f"{fault.complaint}{_more(raw, rows)}. {fault.fix}"
    )


def find_repeats(raw: Raw, key: Mapping[int, Parsed]) -> list[str]:
    """Return the problem, if two rows agree on the columns at these positions and have no blank there."""
    codes, span = np.zeros(len(raw), np.int64), 1
    for parsed in key.values():
        if isinstance(parsed.values, np.ndarray):
            part = pd.factorize(parsed.values.view(np.int64))[0]
        else:
            part = distinct(parsed.values)[1]
        size = int(part.max(initial=0)) + 1
        if span * size >= 2**63:
            codes, span = pd.factorize(codes)[0], len(raw)
        codes *= size
        codes += part
        span *= size
    if (np.diff(codes if (codes[1:] > codes[:-1]).all() else np.sort(codes)) > 0).all():
        return []
    blank = np.any([parsed.blanks() for parsed in key.values()], axis=0)
    rows = np.flatnonzero(pd.Index(codes).duplicated() & ~blank)
    if not len(rows):
        return []
    shared = ", ".join(f"{raw.headers[position]} {_quote(raw, position, rows[0])}" for position in key)
    earlier = raw.where(int(np.argmax(codes == codes[rows[0]])))
    return [
        f"{raw.where(rows[0])}: {shared} is already in {earlier}{_more(raw, rows)}. "
        "Keep one row for each, or add them up."
    ]


def _quote(raw: Raw, position: int, row: int) -> str:
    text = pc.utf8_trim_whitespace(as_text(raw.columns[position][row : row + 1]))[0].as_py()
    return repr(text if len(text) <= 40 else text[:40] + "…") if text else "the cell"


def _more(raw: Raw, rows: np.ndarray) -> str:
    if len(rows) == 1:
        return ""
    listed = ", ".join(map(str, raw.numbers[rows[1:4]])) + (", …" if len(rows) > 4 else "")
    count = f"{len(rows) - 1:,} more row{'s' if len(rows) > 2 else ''}"
    return f" (and {count}: {listed})" if len(raw.places) == 1 else f" (and {count})"
