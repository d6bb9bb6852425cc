"""Works out what a column that no model declared holds."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data.limits import LONG_NUMBER
from tillwise.data.parsing.cells import MIXED, TEXT, TIME, Cells, as_text, is_number, to_mask, typed_text
from tillwise.data.parsing.dates import parse_dates
from tillwise.data.parsing.numbers import is_priced, parse_numbers
from tillwise.data.parsing.parsed import Parsed, Style, cast_if_plain, matches, simplify
from tillwise.data.parsing.text import parse_flags, parse_text, parse_verbatim
from tillwise.data.parsing.units import are_times_of_day, may_be_names
from tillwise.data.schema import Kind

_SAMPLE_ROWS = 1_000
_MOSTLY = 0.8
_FEW_CODES = 12
_CODE_HEADER = re.compile(
    r"(^| )(?<!per )(?<!by )(id|code|ean|upc|gtin|isbn|barcode|zip|zipcode|postcode|plz) ?\d*$"
    r"|^(sku|phone)$|条形?码|编[号码]|邮编"
)
_DURATION_HEADER = re.compile(
    r"duration|length|dauer|dwell|avg|average|elapsed|(watch|wait|session|lead) time|time (on|spent|to)\b"
    r"|时长|停留"
)
_MEASURED = r".*(\d[.,]\d+ ?[kmw]\b|\+|\d\D+\d+ ?s).*"  # 1.2k, 4k+ and 2m 15s are no names
_NO_DATE = np.array(
    ["0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "9999-12-31"], "M8[D]"
)


def parse_attribute(cells: Cells, style: Style, header: str = "") -> tuple[Kind, Parsed]:
    kind, parsed = _parse_any(cells, style)
    if kind == "number" and (reason := _why_no_measure(cells, parsed, header)):
        labels = parse_text(cells, may_be_blank=True)
        labels.notes.append(f"is read as text, because {reason}")
        return "text", labels
    if kind == "date" and (none := np.isin(parsed.values.astype("M8[D]"), _NO_DATE)).any():
        parsed.values = np.where(none, np.datetime64("NaT"), parsed.values)
        parsed.notes.append(f"has {none.sum():,} dates like 9999-12-31 or 1900-01-01, which count as blank")
    return kind, parsed


def _parse_any(cells: Cells, style: Style) -> tuple[Kind, Parsed]:
    typed = _parse_typed(cells, style)
    if typed is None or typed[1].blanks().all():
        return "text", parse_text(cells, may_be_blank=True)
    return typed


def _why_no_measure(cells: Cells, parsed: Parsed, header: str) -> str | None:
    """Say why cells that can be read as numbers measure nothing, if that is so."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", header).strip().casefold()
    if _are_codes(parsed.values[~parsed.blanks()], words):
        return "its numbers are codes"
    if not parsed.notes:  # then no cell had a word or a clock to interpret
        return None
    sample = _sample(typed_text(cells))
    if are_times_of_day(sample) and not _DURATION_HEADER.search(words):
        return "it holds times of day"
    spellings = sample.unique()
    names = may_be_names(spellings) & ~is_priced(spellings)
    few = len(np.unique(parsed.values[~parsed.blanks()])) <= _FEW_CODES
    if few and names.any() and not matches(spellings, _MEASURED).any():
        return f"of cells such as {spellings[int(names.argmax())].as_py()!r}"
    return None


def _sample(text: Cells) -> Cells:
    """Take filled cells from all over a column, simplified."""
    filled = text.drop_null()
    return simplify(filled.take(np.arange(0, len(filled), len(filled) // _SAMPLE_ROWS + 1))).drop_null()


def _are_codes(numbers: np.ndarray, words: str) -> bool:
    """Tell barcodes, postcodes and ids from measurements, by the `words` of their header or their length."""
    if not (numbers.min() >= 0 and (_CODE_HEADER.search(words) or np.median(numbers[:_SAMPLE_ROWS]) >= 1e7)):
        return False
    if (numbers != np.floor(numbers)).any() or numbers.max() <= 1:
        return False
    digits = numbers[:_SAMPLE_ROWS, None] // 10.0 ** np.arange(14) % 10
    checked = digits @ np.resize([1, 3], 14) % 10 == 0  # a GTIN's check digit
    round_sums = np.mean(digits[:, 0] == 0) > 0.5
    long = np.mean(numbers >= 1e11) > 0.9 and not round_sums
    return bool(_CODE_HEADER.search(words) or long or (len(np.unique(numbers)) >= 5 and checked.all()))


def parse_passenger(cells: Cells, style: Style) -> tuple[Kind, Parsed]:
    """Parse a column that is only carried to the output. It is never refused, and `39%` stays `39%`."""
    kind, parsed = _parse_any(cells, style)
    if kind != "text" and cells.type not in (TEXT, MIXED):
        return kind, Parsed(parsed.values)
    if kind in ("number", "date") and not parsed.faults:
        plain = cast_if_plain(as_text(cells), TIME if kind == "date" else pa.float64())
        if plain is not None and np.array_equal(plain, parsed.values, equal_nan=True):
            return kind, parsed
    return "text", parse_verbatim(cells)


def _parse_typed(cells: Cells, style: Style) -> tuple[Kind, Parsed] | None:
    if cells.type == pa.bool_():
        return "flag", parse_flags(cells)
    if pa.types.is_temporal(cells.type):
        return "date", parse_dates(cells, style)
    if is_number(cells):
        parsed = parse_numbers(cells, style)
        is_code = pa.types.is_integer(cells.type) and (np.abs(parsed.values) >= LONG_NUMBER).any()
        return None if is_code else ("number", parsed)

    text = as_text(cells)
    sample = _sample(text)
    if _mostly(sample, r".*\d{4}\D+\d\d?\D+\d\d?(\D.*)?|.*\D\d\d?\D+\d{4}(\D.*)?|\d\d?\W+[a-z]+\W+\d{4}.*"):
        parsed = parse_dates(cells, style)
        if not any(fault.unreadable for fault in parsed.faults):
            return "date", parsed
    if _mostly(
        sample, r"\D{0,7}\d[\d.,'’ ]*(e[-+]?\d+)?\D{0,24}|\d[\d:. dayhrminsec,天小时分钟秒]*", share=0.5
    ):
        return _parse_measure(cells, text, style)
    # One short word alone, such as F or NO, is as likely a gender or a country.
    if len(words := sample.unique()) == 2 or not matches(words, "[a-z]{1,2}").any():
        parsed = parse_flags(cells)
        if not parsed.faults and (len(words) != 2 or len(np.unique(parsed.values[~parsed.blanks()])) == 2):
            return "flag", parsed
    return None


def _mostly(sample: Cells, pattern: str, share: float = _MOSTLY) -> bool:
    return matches(sample, pattern).sum() >= share * len(sample)


def _parse_measure(cells: Cells, text: Cells, style: Style) -> tuple[Kind, Parsed] | None:
    """Parse numbers, unless the cells are codes made of digits."""
    parsed = parse_numbers(cells, style)
    readable = ~parsed.blanks()
    suspects = to_mask(pc.starts_with(text, "0")) | (np.abs(parsed.values) >= LONG_NUMBER)
    if matches(text.filter(suspects), r"0\d+|\d{16,}").any():
        return None
    if (
        matches(text[:_SAMPLE_ROWS].drop_null(), r"R[PSM]\d+").all()
        and len(pc.utf8_length(text).drop_null().unique()) == 1
    ):
        return None  # RM101 is a room
    if not (found := [fault.rows for fault in parsed.faults if fault.stray]):
        return "number", parsed
    strays = np.any(found, axis=0)
    spellings = text.filter(readable).unique()
    same_width = len(pc.utf8_length(spellings).unique()) == 1 and matches(spellings, r"\d{4,}").all()
    zero_for_none = not parsed.values[readable].any()  # as in the holiday codes 0, a, b and c
    # So are the sizes 38, 40 and XL: a few whole numbers, beside words that recur or are short.
    few = len(spellings) <= _FEW_CODES and matches(spellings, r"\d+").all()
    words = text.filter(strays).unique()
    coded = strays.sum() >= 3 * len(words) or matches(words, "[A-Za-z]{1,3}").all()
    if (
        same_width
        or zero_for_none
        or (few and coded)
        or readable.sum() < _MOSTLY * (readable.sum() + strays.sum())
    ):
        codes = parse_text(cells, may_be_blank=True)  # such as 22423 and 85123A
        if readable.any():
            example = text[int(strays.argmax())].as_py()[:40]
            codes.notes.append(f"is read as text, because of cells such as {example!r}")
        return "text", codes
    # Reading this as text would quietly cost the model a measurement.
    fix = "Correct or empty the cell, or list the column in the setting text_columns."
    parsed.faults = [
        replace(fault, complaint="is not a number, unlike the rest", fix=fix) if fault.unreadable else fault
        for fault in parsed.faults
    ]
    return "number", parsed
