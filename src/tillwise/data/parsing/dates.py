"""Dates as people write them: 2024-01-31, 31.01.2024 14:05, Jan 31, 2024, 2024年1月31日 or 45322."""

import re
import unicodedata
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data.parsing.cells import TIME, Cells, as_text, distinct, to_mask
from tillwise.data.parsing.parsed import Parsed, Style, by_spelling, cast_if_plain, matches, simplify

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTH_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTHS = {
    unicodedata.normalize(form, spelling): number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for spelling in (name, name[:3], name[:4])
    for form in ("NFC", "NFD")
    if spelling != "jui"
}
_ZONE = r"z|utc|[a-z]{1,4}t|msk|mes?z|wib|[a-z]+/[a-z_/]+|(?:[a-z]+ )+time"
_DAY_AND_CLOCK = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>.*?)"
    r"(?:[t, ]+(?P<half>上午|下午|) ?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    rf" ?(?:(?P<noon>[ap])\.? ?m\.?)? ?(?:{_ZONE})? ?(?:[-+]\d\d?(?::?\d\d)?)? ?(?:{_ZONE}|[(\[].*[)\]])?)?$"
)
# Databases write zeros for no date, and spreadsheets show day 0 as 1/0/1900.
_NO_DATE = r"[0/.:t -]+|0?1/0?0/1900|00[./]01[./]1900|1900-01-00|no|false|never|not [a-z]+"
_FIELD_GAP = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b[ ,]*| de |[-/., 年月日]+")
_MOST_MONTHS = 240
_EXCEL_ZERO = np.datetime64("1899-12-30", "us")
_UNIX_ZERO = np.datetime64("1970-01-01", "us")
# The ways to count time, told apart by size: lowest, highest, zero, and microseconds in a unit.
_COUNTS = {
    "spreadsheet day numbers": (20_000, 80_000, _EXCEL_ZERO, 86_400e6),
    "Unix seconds (UTC)": (5e8, 4.2e9, _UNIX_ZERO, 1e6),
    "Unix milliseconds (UTC)": (5e11, 4.2e12, _UNIX_ZERO, 1e3),
}


def parse_dates(cells: Cells, style: Style) -> Parsed:
    if pa.types.is_temporal(cells.type):
        return Parsed(cells.cast(TIME, safe=False).to_numpy(zero_copy_only=False))
    text = as_text(cells)
    if (values := cast_if_plain(text, TIME)) is not None:
        return Parsed(values)
    return by_spelling(text, partial(_read_dates, style=style))


def possible_orders(text: Cells) -> set[str]:
    """Return the orders that read the most cells of a column as dates."""
    days = pc.struct_field(pc.extract_regex(simplify(text.unique()), _DAY_AND_CLOCK), "day")
    return set(_best_readings(days.unique()))


def _read_dates(spellings: pa.Array, style: Style) -> Parsed:
    # Unix's date command, and Java, write the year after the clock and the zone.
    text = pc.replace_substring_regex(simplify(spellings), r"^(.* \d\d?) (\d\d:\d\d.*) (\d{4})$", r"\1 \3 \2")
    found = pc.extract_regex(text, _DAY_AND_CLOCK)
    days, codes = distinct(pc.struct_field(found, "day"))
    readings = _best_readings(days, style.set_date_order)
    if _disputed(readings).any():
        readings = {order: read for order, read in readings.items() if order in style.date_orders} or readings

    parsed = Parsed(next(iter(readings.values()))[codes] + _time_of_day(found))
    _read_counts(text, parsed)
    parsed.blame(
        to_mask(text.is_valid()) & parsed.blanks() & ~matches(text, _NO_DATE),
        "is not a date" + (f" with the {ORDERS[style.set_date_order]}" if style.set_date_order else ""),
        "Write it as 2024-01-31 is written, or remove the row.",
        unreadable=True,
    )
    parsed.blame(
        _disputed(readings)[codes],
        f"could be {' or '.join(ORDERS[order] for order in readings)}, and no other date shows which",
        f"Set {' or '.join(f'date_order={order}' for order in readings)}.",
    )
    parsed.blame(
        _half_converted(days, next(iter(readings.values())))[codes],
        "may have its day and month swapped: a spreadsheet has converted only the dates up to the 12th",
        "Read the original export, or import it into the spreadsheet with the right date order.",
    )
    return parsed


def _half_converted(days: pa.Array, read: np.ndarray) -> np.ndarray:
    """Return the year-first days, if they are just those that the other order would have accepted."""
    year_first, dated = matches(days, r"\d{4}-\d\d-\d\d"), ~np.isnat(read)
    early = read - read.astype("M8[M]") < np.timedelta64(12, "D")
    telling = min(np.sum(dated & early), np.sum(dated & ~early)) >= 3
    return year_first & (telling and np.array_equal(year_first[dated], early[dated]))


def _best_readings(days: pa.Array, only: str | None = None) -> dict[str, np.ndarray]:
    """Return the days under each order that reads the most of them."""
    spellings = _with_weeks(_with_centuries(days.to_pylist()))
    readings = {
        order: np.array([_day(text, order) if text else None for text in spellings], "M8[us]")
        for order in ([only] if only else ORDERS)
    }
    unread = {order: np.isnat(read).sum() for order, read in readings.items()}
    return {order: read for order, read in readings.items() if unread[order] == min(unread.values())}


def _with_centuries(days: list[str | None]) -> list[str | None]:
    """Write out months such as Jan-24, unless the numbers could as well be days that lack their year."""
    months = {}
    for text in days:
        fields = sorted(re.split(r"[-/. '’]+", text or ""))
        if len(fields) == 2 and re.fullmatch(r"\d\d", fields[0]) and fields[1] in _MONTHS:
            months[text] = 12 * int(fields[0]) + _MONTHS[fields[1]] - 1
    span = max(months.values(), default=0) - min(months.values(), default=0) + 1
    if len(months) < 2 or span > min(2 * len(months), _MOST_MONTHS):
        return days
    return [f"{2000 + months[t] // 12}-{months[t] % 12 + 1}" if t in months else t for t in days]


def _with_weeks(days: list[str | None]) -> list[str | None]:
    """Write out 202401 as a week, if others such as 202413 show that it is no month."""
    found = {text: match for text in days if (match := re.fullmatch(r"((?:19|20)\d\d)(\d\d)", text or ""))}
    if sum(int(match[2]) > 12 for match in found.values()) < 3:
        return days
    return [found[text].expand(r"\1w\2") if text in found else text for text in days]


def _disputed(readings: dict[str, np.ndarray]) -> np.ndarray:
    stacked = np.array(list(readings.values())).view(np.int64)
    return (stacked != stacked[0]).any(axis=0)


def _day(text: str, order: str) -> date | None:
    """Read one day, or give None.

    `order` applies only where the text itself does not settle which field is which.
    """
    try:
        if re.fullmatch(r"(19|20)\d{6}|\d{4}-?w\d\d(-?\d)?", text):
            return date.fromisoformat(text.upper())
        if whole_month := re.fullmatch(r"((?:19|20)\d\d)(?:-?m)?(\d\d)", text):
            return date(int(whole_month[1]), int(whole_month[2]), 1)
        fields = _FIELD_GAP.split(text.rstrip(".日月"))
        # 2024.1 may be October, stored as a number.
        if (
            len(fields) == 2 and not re.fullmatch(r"\d{4}\.\d", text) and 4 in map(len, fields)
        ):  # a whole month
            month, year = fields if len(fields[1]) == 4 and fields[1].isdigit() else fields[::-1]
            fields = [year, month, "1"]
        first, second, third = fields
        if (len(first) == 4 and first.isdigit()) or "年" in text:
            order = "ymd"
        elif first in _MONTHS or second in _MONTHS:
            order = "mdy" if first in _MONTHS else "dmy"
        named = dict(zip(order, (first, second, third), strict=True))
        if len(named["y"]) not in (2, 4):
            return None
        century = 0 if len(named["y"]) == 4 else 1900 if int(named["y"]) >= 69 else 2000
        return date(century + int(named["y"]), _MONTHS.get(named["m"]) or int(named["m"]), int(named["d"]))
    except (ValueError, OverflowError):
        return None


def _time_of_day(found: pa.StructArray) -> np.ndarray:
    """Read the clock as written. An offset is dropped, because a shop's day is the one on its own clock."""
    hour, minute, second = (
        pc.utf8_lpad(pc.struct_field(found, name), 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for name in ("hour", "minute", "second")
    )
    half, noon = pc.struct_field(found, "half"), pc.struct_field(found, "noon")
    morning = to_mask(pc.or_(pc.equal(half, "上午"), pc.equal(noon, "a")))
    afternoon = to_mask(pc.or_(pc.equal(half, "下午"), pc.equal(noon, "p")))
    real = (hour < 24) & (minute < 60) & (second < 61)
    hour = np.select([morning, afternoon], [hour % 12, hour % 12 + 12], hour)
    return np.where(real, np.round((hour * 3600 + minute * 60 + second) * 1e6), np.nan).astype("m8[us]")


def _read_counts(text: pa.Array, parsed: Parsed) -> None:
    """Fill in the cells that count days or seconds."""
    rows = np.flatnonzero(parsed.blanks() & matches(text, r"\d+([.,]\d+)?"))
    counts = pc.replace_substring(text.take(rows), ",", ".").cast(pa.float64()).to_numpy()
    for name, (low, high, zero, unit) in _COUNTS.items():
        if (fits := (low <= counts) & (counts < high)).any():
            # To the millisecond: a fraction of a day holds no more.
            parsed.values[rows[fits]] = zero + np.round(counts[fits] * unit, -3).astype("m8[us]")
            parsed.notes.append(f"is read as {name}")
