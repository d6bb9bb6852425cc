"""Ids, text and flags."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data.parsing.cells import TEXT, Cells, as_text, is_number, to_mask
from tillwise.data.parsing.parsed import (
    DASHES,
    ERROR_CELLS,
    Parsed,
    blank_where,
    by_spelling,
    cast_if_plain,
    matches,
    simplify,
)

# A spreadsheet would run a cell that starts so. Writing puts an apostrophe first, and reading removes it.
FORMULA_START = r"'*[=+\-@\t\r]"
YES = pa.array(["1", "true", "t", "yes", "y", "是", "ja", "wahr", "oui", "vrai", "sí", "sim"], TEXT)
NO = pa.array(["0", "false", "f", "no", "n", "否", "nein", "falsch", "non", "faux", "não"], TEXT)
_NO_FRACTION = r"[.,]00?"  # not three zeros, which may be thousands
_FORMATTED_ID = rf"-?\d+{_NO_FRACTION}|[1-9]\d{{0,2}}(,\d{{3}})+(\.00?)?"
_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"
_NO_ID = ["", *DASHES, *ERROR_CELLS, r"\N"]  # NA and null may be someone's code
_NO_TEXT = [*_NO_ID, "N/A", "n/a", "NULL", "null", "NaN"]


def parse_ids(cells: Cells) -> Parsed:
    text = as_text(cells)
    if not pa.types.is_floating(cells.type) and all(map(_needs_no_care, getattr(text, "chunks", [text]))):
        return Parsed(text)
    return by_spelling(text, _read_ids)


def _needs_no_care(ids: pa.Array) -> bool:
    """Tell whether `_read_ids` would change nothing.

    Scanning the bytes is ten times faster than asking it.
    """
    codes = np.frombuffer(ids.buffers()[2] or b"", np.uint8)
    if not len(codes) or codes.min() < ord("-") or codes.max() > ord("~"):
        return False
    if ((codes == ord(".")) | (codes == ord("\\"))).any():
        return False
    ends = np.frombuffer(ids.buffers()[1], np.int64, len(ids) + 1, 8 * ids.offset)
    starts = ends[:-1][ends[1:] > ends[:-1]]
    return len(starts) == len(ids) - ids.null_count and not (codes[starts] == ord("-")).any()


def _read_ids(spellings: pa.Array) -> Parsed:
    ids = _tidy(spellings, _NO_ID).values
    parsed = Parsed(ids)
    marked = matches(ids, r"-?\d+([.,]\d+)+")
    # Ids that were formatted as numbers. All must be alike, since 1.0 beside 1.1 is a code.
    if marked.any() and (formatted := matches(ids, _FORMATTED_ID))[marked].all():
        whole = pc.if_else(formatted, pc.replace_substring_regex(ids, f"{_NO_FRACTION}$|,", ""), ids)
        parsed = Parsed(whole, notes=["has ids such as 17850.0 or 17,850, which are read as 17850"])
    parsed.blame(
        matches(ids, r"-?\d([.,]\d*)?[eE]\+\d+|-?inf"),
        "is an id that was stored as a number and has lost digits",
        "Export the column again as text.",
    )
    return parsed


def parse_text(cells: Cells, may_be_blank: bool) -> Parsed:
    return by_spelling(as_text(cells), partial(_tidy, no_value=_NO_TEXT if may_be_blank else [""]))


def parse_verbatim(cells: Cells) -> Parsed:
    """Parse text in which a dash or a space is as good as any other, such as tokens."""
    text = as_text(cells)
    return Parsed(blank_where(pc.equal(text, ""), text))


def _tidy(spellings: pa.Array, no_value: list[str]) -> Parsed:
    text = pc.utf8_trim(spellings, _PADDING)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Not pc.utf8_normalize, which leaves accents apart from their letters.
        text = pa.array(text.to_pandas().str.normalize("NFC"), TEXT)
        text = pc.replace_substring(text, "\xa0", " ")  # as text copied from a web page has
    # The two ways in which a CSV file keeps a cell as text: ="007" and '=SUM(A1).
    text = pc.replace_substring_regex(text, f'(?s)^="([^"]*)"$|^\'({FORMULA_START}.*)$', r"\1\2")
    return Parsed(blank_where(pc.is_in(text, pa.array(no_value, TEXT)), text))


def parse_flags(cells: Cells) -> Parsed:
    if is_number(cells) or cells.type == pa.bool_():
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return _flags(values, ~np.isnan(values))
    text = as_text(cells)
    plain = cast_if_plain(text, pa.bool_())
    return by_spelling(text, _read_flags) if plain is None else Parsed(plain)


def _read_flags(spellings: pa.Array) -> Parsed:
    words = pc.replace_substring_regex(simplify(spellings), f"{_NO_FRACTION}$", "")
    values = np.select([to_mask(pc.is_in(words, YES)), to_mask(pc.is_in(words, NO))], [1.0, 0.0], np.nan)
    return _flags(values, to_mask(words.is_valid()))


def _flags(values: np.ndarray, filled: np.ndarray) -> Parsed:
    parsed = Parsed(values)
    parsed.blame(
        filled & (values != 0) & (values != 1),
        "is neither yes nor no",
        "Write 1 or 0, true or false, yes or no, or 是 or 否.",
        unreadable=True,
    )
    return parsed
