"""Reduces a sheet that was laid out for people to its rows of data."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data import limits
from tillwise.data.parsing.cells import MIXED, TEXT, Cells, as_text, stack, to_mask
from tillwise.data.parsing.dates import parse_dates
from tillwise.data.parsing.parsed import Fault, Style
from tillwise.data.raw import Raw
from tillwise.data.totals import NUMBER, find_totals
from tillwise.errors import InputError

_MOST_NOTE_ROWS, _SAMPLE_ROWS = 30, 200
_LEAST_DATES, _LEAST_ROWS = 2, 5
_DOUBT = "looks like a total, but is not the sum of the other rows, so it is kept. If it is one, remove it."


def without_empty_rows(raw: Raw) -> Raw:
    empty = np.ones(len(raw), bool)
    for cells in raw.columns:
        if cells.type in (TEXT, MIXED):
            empty &= to_mask(pc.utf8_is_space(as_text(cells)), blank=True)
        else:
            empty &= to_mask(cells.is_null())
        if not empty.any():
            break
    return raw.without(empty, "the row is empty")


def only_data(raw: Raw) -> Raw:
    """Leave out one file's totals and the notes under it. Refuse it if it was cut."""
    if len(raw) > 1 and len(raw.columns) > 1:
        end, last, style = _end_of_table(raw), raw.numbers[-1], Style.plain(raw.separator)
        # A total with few cells looks like a note, and the subtotals above it need it.
        stops = range(end, min(end + 2, len(raw)) + 1)
        tries = (find_totals([cells[:stop] for cells in raw.columns], style) for stop in stops)
        totals, doubtful = max(tries, key=lambda found: np.count_nonzero(found.rows))
        first_note = raw.numbers[end] if end < len(raw) else last + 1
        raw = raw.noting([f"{raw.where(row)} {_DOUBT}" for row in doubtful if row < end])
        raw = raw.without(np.pad(totals, (0, len(raw) - len(totals))), "the row holds totals")
        if first_note <= last:
            raw = raw.without(raw.numbers >= first_note, "the row is a note under the table")
        if raw.numbers[-1] != last:
            return raw
    if raw.cut_short:
        raise InputError(raw.cut_short)
    return raw


def more_header(raw: Raw, faults: list[Fault]) -> np.ndarray:
    """Mark the copies of the header in exports that were pasted together, or a row of units under it."""
    top = [as_text(cells[:_SAMPLE_ROWS]).to_pylist() for cells in raw.columns]
    worded = [not re.search(r"\d", "".join(filter(None, row))) for row in zip(*top, strict=True)]
    unlike = sum(fault.rows[0] for fault in faults) + (top[0][0] is None) > 1
    if len(raw) > _LEAST_ROWS and unlike and worded[0] and sum(worded) == 1:
        return np.arange(len(raw)) == 0
    same = np.ones(len(raw), bool)
    for header, cells in zip(raw.headers, raw.columns, strict=True):
        if cells.type not in (TEXT, MIXED) and header:
            return np.zeros(len(raw), bool)
        if header and not (same := same & to_mask(pc.equal(as_text(cells), header))).any():
            break
    return same & any(raw.headers)


def _end_of_table(raw: Raw) -> int:
    """Find where the notes begin: thin rows, of which the first is prose or follows an empty row."""
    half = len(raw) // 2
    usual = sum(cells[:half].null_count < half / 2 for cells in raw.columns)
    end, start = len(raw), max(len(raw) - _MOST_NOTE_ROWS, 1)
    tail = list(zip(*(as_text(cells[start:]).to_pylist() for cells in raw.columns), strict=True))
    for row in reversed(range(start, len(raw))):
        filled = {p: text.strip() for p, text in enumerate(tail[row - start]) if text and text.strip()}
        has_number = any(map(NUMBER.fullmatch, filled.values()))
        typed = any(raw.columns[p].type not in (TEXT, MIXED) for p in filled)
        if not 0 < len(filled) < usual or typed or (has_number and len(filled) > 2):
            break
        position, text = next(iter(filled.items()))
        above = as_text(raw.columns[position][: min(start + (row - start) // 2, _SAMPLE_ROWS)])
        *before, step = np.diff(raw.numbers[max(row - _SAMPLE_ROWS, 0) : row + 1])
        apart = step > np.median(before or [1]) and len(filled) <= max(usual / 2, 1)
        # A note's value stands beside its label. One further off is in its own column.
        beside = row >= _LEAST_ROWS and not (has_number and max(filled) > 1)
        comparable = position == 0 and (len(filled) == 1 or beside or ":" in text)
        if apart or (comparable and _is_prose(text, above.drop_null().to_pylist())):
            end = row
    return end


def _is_prose(text: str, column: list[str]) -> bool:
    """Tell whether a cell is unlike those of its column in the way that a sentence is."""
    marks = [re.compile(mark) for mark in (r"[:：*©]", r"\w\s+\w", r"[\u3040-\u9fff]")]
    own = [mark for mark in marks if mark.search(text)]
    longer = len(text) > 2 * max(map(len, column), default=0)
    is_rule = len(text) > 2 and not re.search(r"\w", text)
    among_codes = all(re.search(r"\d", cell) and not cell.startswith(text) for cell in column)
    is_word = text.isalpha() and len(text) > 4 and not text.isupper() and among_codes
    return is_rule or is_word or any(longer or not any(map(mark.search, column)) for mark in own)


def unpivot(raw: Raw, date: str, value: str) -> Raw:
    """Turn a column for each date into a row for each, if that is how the table is laid out."""
    dated = np.flatnonzero(~parse_dates(pa.array(raw.headers, TEXT), Style.plain()).blanks()).tolist()
    if len(dated) < _LEAST_DATES:
        return raw
    place, count = raw.places[0][0], len(raw)
    limits.check_shape(place, count * len(dated), dated[0] + 2)
    values = stack([raw.columns[position] for position in dated])
    filled = np.flatnonzero(to_mask(values.is_valid()))
    column, row = np.divmod(filled, count)
    labels = [*map(_filled_down, raw.columns[: dated[0]][:-1]), *raw.columns[: dated[0]][-1:]]
    dates = pa.array([raw.headers[position] for position in dated], TEXT).take(column)
    notes = [
        f"{place} has {len(dated):,} dates across the top. Each filled cell under them is read as a row."
    ]
    if others := [
        raw.headers[p] for p in range(dated[0], len(raw.headers)) if p not in dated and raw.headers[p]
    ]:
        notes.append(f"These columns among the dates of {place} are not used: {', '.join(others)}.")
    return replace(
        raw,
        headers=[*raw.headers[: dated[0]], date, value],
        columns=[*(cells.take(row) for cells in labels), dates, values.take(filled)],
        numbers=raw.numbers[row],
        places=[(place, len(row))],
    ).noting(notes)


def _filled_down(cells: Cells) -> Cells:
    """Fill in the outer label that a pivot table writes on the first row of its group alone."""
    text = as_text(cells).drop_null()
    if not cells.null_count or pc.any(pc.equal(text[1:], text[:-1])).as_py():
        return cells
    return cells.take(np.maximum.accumulate(np.where(to_mask(cells.is_null()), 0, np.arange(len(cells)))))
