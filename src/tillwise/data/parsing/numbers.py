"""Numbers as people write them: 1,234.50, 1.234,50 €, 12.5% or (40)."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data.parsing.cells import MIXED, TEXT, Cells, is_number, stack, to_mask, typed_text
from tillwise.data.parsing.parsed import (
    ERROR_CELLS,
    Fault,
    Parsed,
    Style,
    blank_where,
    by_spelling,
    cast_if_plain,
    matches,
    simplify,
)
from tillwise.data.parsing.units import seconds, without_words

LARGEST = 1e30
_SAMPLE_ROWS = 1_000
_WHOLE_CURRENCY = r"rp\.?|idr|vnd|[₫đ₩]|krw|clp|cop"  # whose prices have no decimals
_CURRENCY = (
    rf"{_WHOLE_CURRENCY}|(?:us|hk|nt|au|nz|ca|mx|[acrs])? ?\p{{Sc}}|元|円|zł|kč|kr\.?|rs\.?|rm|lei|руб\.?"
    r"|usd|eur|gbp|cny|rmb|jpy|chf|cad|aud|inr|sek|nok|dkk|pln|czk|huf|brl|mxn|nzd|sgd|hkd|myr|php|thb|aed|zar"
)
_NUMBER = (
    rf"^(?P<sign>[-−+(]?) ?(?P<before>{_CURRENCY}|) ?(?P<inner>[-−(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?)(?P<exponent>e[-+]?\d+|)"
    rf" ?(?P<after>%|{_CURRENCY}|)(?P<last>[-)]?)(?:[/,]-)?$"
)
# The digits that each decimal mark allows. Groups of two are lakhs and crores.
_DIGITS = {
    "point": r"(\d*|[1-9]\d{0,2}((,\d\d)*(,\d{3})+|([ '’]\d{3})+))(\.\d*)?",
    "comma": r"(\d*|[1-9]\d{0,2}((\.\d{3})+|([ '’]\d{3})+))(,\d+)?",
}
_EITHER = r"[1-9]\d{0,2}[.,]\d{3}"


def parse_numbers(cells: Cells, style: Style) -> Parsed:
    if is_number(cells) or cells.type == pa.bool_():
        parsed = Parsed(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    else:
        parsed = _parse_spelled(typed_text(cells), style)
        if cells.type == MIXED:
            stored = pc.struct_field(cells, "number").to_numpy(zero_copy_only=False)
            parsed.values = np.where(parsed.blanks(), stored, parsed.values)
    values = parsed.values
    parsed.blame(
        (values > LARGEST) | (values < -LARGEST),
        f"is infinite or beyond ±{LARGEST:g}",
        "Correct the value, or the division that made it.",
    )
    return parsed


def _parse_spelled(text: Cells, style: Style) -> Parsed:
    if style.decimal_mark == "point" or (style.decimal_mark is None and style.separator != ";"):
        values = cast_if_plain(text, pa.float64())
        if values is not None and (style.decimal_mark or not _may_be_grouped(text, values)):
            return Parsed(values)
    parsed = by_spelling(text, partial(_read_numbers, style=style))
    if errors := pc.sum(pc.is_in(text, pa.array(ERROR_CELLS, TEXT))).as_py():
        parsed.notes.append(f"has {errors:,} error cells, like #DIV/0!, which count as blank")
    return parsed


def _may_be_grouped(text: Cells, values: np.ndarray) -> bool:
    """Tell whether a column's points could be thousands separators."""
    start = text[:_SAMPLE_ROWS]
    if pc.any(pc.match_substring(start, ".")).as_py():
        return bool(matches(start.drop_null(), r"-?\d{1,3}(\.\d{3})?").all())
    return bool((values != np.floor(values)).sum() > text.null_count)


def is_priced(text: Cells) -> np.ndarray:
    """Mark the simplified cells that end in a currency."""
    return matches(text, rf".*\d ?({_CURRENCY})")


def grouping_mark(text: Cells) -> str | None:
    """Return the decimal mark that follows if a column's only mark is plainly a thousands separator.

    A program that wrote the fraction 2.250 would also write 312.000, and not 312.
    """
    if not pc.any(pc.match_substring_regex(text, r"\d[.,]\d{3}")).as_py():
        return None
    found = pc.extract_regex(simplify(text), _NUMBER)
    digits = pc.struct_field(found, "digits").drop_null()
    whole = matches(pc.struct_field(found, "before"), _WHOLE_CURRENCY) | matches(
        pc.struct_field(found, "after"), _WHOLE_CURRENCY
    )
    for separator, mark in ((r"\.", "comma"), (",", "point")):
        grouped = matches(digits, rf"[1-9]\d{{0,2}}{separator}\d{{3}}")
        if grouped.any() and (grouped | matches(digits, r"\d{1,3}")).all():
            padded = matches(digits.filter(grouped), ".*0").any() and matches(digits, r"[1-9]\d\d").any()
            return mark if padded or whole.any() else None
    return None


def shown_decimal_mark(columns: list[Cells]) -> str | None:
    """Return the decimal mark of some columns, if they show one mark and never the other."""
    text = stack(columns).combine_chunks()
    return _shown_mark(pc.struct_field(pc.extract_regex(simplify(text), _NUMBER), "digits"))


def _shown_mark(digits: Cells, outvote: bool = False) -> str | None:
    point, comma = (matches(digits, pattern) for pattern in _DIGITS.values())
    points, commas = np.sum(point & ~comma), np.sum(comma & ~point)
    if not (points or commas) or (points and commas and not outvote):
        return None
    return "point" if points >= commas else "comma"


def _read_numbers(spellings: pa.Array, style: Style) -> Parsed:
    text = simplify(spellings)
    bare = to_mask(pc.match_substring_regex(text, _NUMBER))
    durations = np.where(matches(text, "0"), 0, seconds(text))
    timed = ~np.isnan(durations)
    if (timed & ~bare).any() and timed[bare].all():
        parsed = Parsed(durations, notes=["holds durations, which are read as seconds"])
        fix = "Write it as 00:02:15 is written, or remove the row."
        parsed.blame(to_mask(text.is_valid()) & ~timed, "is not a duration", fix, unreadable=True)
        return parsed
    text, powers, notes = without_words(text, bare)
    found = pc.extract_regex(text, _NUMBER)
    part = {name: pc.struct_field(found, name) for name in found.type.names}
    digits = part["digits"]
    mark = style.set_decimal_mark or _shown_mark(digits, outvote=True) or style.decimal_mark
    if mark is None and (mark := grouping_mark(text)):
        notes.append(f"is read with {'points' if mark == 'comma' else 'commas'} as thousands separators")

    signs = pc.binary_join_element_wise(part["sign"], part["inner"], part["last"], pa.scalar("", TEXT))
    readable = matches(digits, _DIGITS[mark or "point"]) & matches(signs, r"[-−+]?|\(\)")
    plain = pc.replace_substring_regex(digits, r"[^\d,]" if mark == "comma" else r"[^\d.]", "")
    percent = to_mask(pc.equal(part["after"], "%"))
    readable &= ~percent | to_mask(pc.equal(part["exponent"], ""))
    # As an exponent, so that 6.11% is exactly what 0.0611 would be.
    exponent = pc.if_else(percent, "e-2", part["exponent"])
    if powers.any():
        exponent = pc.if_else(powers > 0, pa.array([f"e{power}" for power in powers], TEXT), exponent)
    plain = pc.binary_join_element_wise(pc.replace_substring(plain, ",", "."), exponent, pa.scalar("", TEXT))
    values = blank_where(~readable, plain).cast(pa.float64()).to_numpy(zero_copy_only=False)
    infinite = matches(text, r"[-+]?(inf|infinity|∞)")
    values = np.where(infinite, np.inf, np.where(matches(signs, r"[-−]|\(\)"), -values, values))

    parsed = Parsed(values, notes=notes, percent=bool(percent.any()))
    example = "1234,5" if mark == "comma" else "1234.5"
    parsed.blame(
        to_mask(text.is_valid()) & ~readable & ~infinite,
        "is not a number",
        f"Write it as {example} is written, with no word or unit, or remove the row.",
        unreadable=True,
    )
    if mark is None:
        # A point is what programs write, so only a semicolon file or the other cells cast doubt on it.
        either = matches(digits, _EITHER)
        pointed = either & matches(digits, r".*\..*")
        dwarfed = pointed.sum() > 2 and max(values[pointed].max(), 99) < np.nanmax(values) < 1000
        doubted = pointed & (style.separator == ";" or dwarfed) | either & ~pointed & (style.separator != ",")
        parsed.blame(
            doubted,
            "could have a decimal mark or a thousands separator, and no other cell shows which",
            "Set decimal_mark=point if one and a half is 1.5 there, or decimal_mark=comma if it is 1,5.",
        )
    if percent.any():
        parsed.blame(
            ~percent & (np.abs(values) > 1),
            "has no % where other cells of the column have one",
            "Add the sign, or write the share as a fraction such as 0.39.",
        )
    _check_one_currency(parsed, pc.if_else(pc.equal(part["before"], ""), part["after"], part["before"]))
    return parsed


def _check_one_currency(parsed: Parsed, units: pa.Array) -> None:
    units = pc.replace_substring_regex(units, "元|円", "¥")
    units = pc.utf8_rtrim(units, ".")
    priced = matches(units, _CURRENCY)
    if len(counts := Counter(units.filter(priced).to_pylist())) > 1:
        usual = counts.most_common(1)[0][0]
        rows = priced & to_mask(pc.not_equal(units, usual))
        parsed.values[rows] = np.nan
        complaint = f"is not in {usual.upper()}, as other rows are"
        parsed.faults.append(Fault(rows, complaint, "Convert the column to one currency.", foreign=True))
