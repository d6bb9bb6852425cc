"""The words around numbers: 1,234 favourites, 2万+, 1.2k sold, and durations such as 00:02:15."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data.parsing.cells import TEXT, to_mask
from tillwise.data.parsing.parsed import matches

_POWERS = {
    3: "k 千 thousand tsd mil rb тыс",
    4: "万 萬 w 만",
    5: "lakh lakhs",
    6: "m mn mio million millions jt млн",
    7: "cr crore crores",
    8: "亿 億",
    9: "bn billion",
}
_POWER = {word: power for power, words in _POWERS.items() for word in words.split()}
# Only words that count stand before a number, or touch it. Any other makes a label, as in Till 3 or 5钻.
_WORDED = (
    r"^(?:已售|月销|销量|约|sold:?|over|about|approx\.?|ca\.|[~>≥+])? ?"
    r"(?P<number>[-\p{Sc}]*\d(?:[\d.,'’ ]*\d)?)"
    r"(?: ?(?P<measure>[km]?g|m?l|[cmk]m|oz|lbs?|pcs)|"
    rf"(?: ?(?P<scale>{'|'.join(sorted(_POWER, key=len, reverse=True))})\.?)?(?P<plus> ?\+)?"
    r"(?P<unit> [a-zß-я]+(?:[ .][a-zß-я]+){0,2}\.?| ?(?:[件个個次笔单条天克点]|人[一-龥]{0,3}))?)$"
)
_SIZE = r"\d+ x+[sl]"
_CLOCK = r"^(?:(?P<d>\d+) days?,? )?(?:(?P<h>\d+):)??(?P<m>\d+):(?P<s>[0-5]\d(?:\.\d+)?)$"
_SPELLED = (
    r"^(?:(?P<d>\d+) ?(?:d|天) ?)?(?:(?P<h>\d+) ?(?:h|hrs?|小?时) ?)?(?:(?P<m>\d+) ?(?:m|mins?|分钟?) ?)?"
    r"(?:(?P<s>\d+(?:\.\d+)?) ?(?:s|secs?|秒))?$"
)
# A whole number before a word, or one letter, may as well be a name: 2 XL, 4K, 5G, the 80s.
_NAME = r"\d+ ?[kmws]|\d ?g|\d+(?: ?[kmw])? [a-z]+(?:[ .][a-z]+)*\.?"
_UNITS = (
    r"\d\d+ g|.* (?:sold|(?:pc|piece|unit|item|order|sale|view|visit|click|like|review|rating"
    r"|star|point|favou?rite|sec|second|min|minute|h|hr|hour|day|week|month|year"
    r"|[cmk]?m|inch|ft|[km]g|m?l|oz|lb)(?:e?s)?\.?"
    rf"|{'|'.join(word for word in _POWER if len(word) > 1)})"
)
_TIME_OF_DAY = r"(?:[01]?\d|2[0-3])(?::[0-5]\d){1,2}|24:00(?::00)?"
_FIRST_HOUR = 5  # most of a shop's times of day are later, and most durations are shorter


class Bare(NamedTuple):
    text: pa.Array
    powers: np.ndarray  # of ten, by which each number is to be multiplied
    notes: list[str]


def without_words(text: pa.Array, plain: np.ndarray) -> Bare:
    """Strip the cells that are not `plain` numbers of their words, if they all have the same unit."""
    unchanged = Bare(text, np.zeros(len(text), int), [])
    if not (~plain & to_mask(text.is_valid())).any():
        return unchanged
    found = pc.extract_regex(text, _WORDED)
    worded = to_mask(found.is_valid()) & ~plain & ~matches(text, _SIZE)
    number, measure, scale, plus, unit = (pc.struct_field(found, name) for name in found.type.names)
    spelled = {each.strip() for part in (measure, unit) for each in part.filter(worded).unique().to_pylist()}
    units = {re.sub(r"e?[sn]?\.?$", "", each) or each for each in spelled}  # without their plurals
    scales = set(scale.filter(worded).unique().to_pylist())
    # Where every cell has it, such a letter is as likely gold's 18k, a cable's 2m or a lamp's 60w.
    # Among small plain numbers, so are the sizes 18W and 6M.
    beside = matches(text.filter(plain), r".*" if scales == {"k"} else r"([5-9]\d\d|\d[\d,]{3,})").any()
    counted = beside or "" in scales or {"k", "m"} <= scales or matches(plus, r" ?\+").any()
    if not worded.any() or len(units - {""}) > 1 or (scales & set("kmw") and not counted and not any(units)):
        return unchanged
    powers = np.array([_POWER.get(word, 0) for word in scale.to_pylist()]) * worded
    example = text[int((powers if powers.any() else worded).argmax())].as_py()
    note = f"has cells such as {example!r}, which are read as the number that they state"
    return Bare(pc.if_else(worded, number, text), powers, [note])


def may_be_names(spellings: pa.Array) -> np.ndarray:
    """Mark the numbers whose word or letter is not known to be a unit."""
    return matches(spellings, _NAME) & ~matches(spellings, _UNITS)


def are_times_of_day(text: pa.Array) -> bool:
    """Tell 09:00 and 17:30 from durations that are written alike. `text` has no blanks."""
    clocks = text.filter(matches(text, _TIME_OF_DAY))
    if len(clocks) < len(text) / 2 or (~np.isnan(seconds(text))).sum() > len(clocks) or not len(clocks):
        return False
    hours = [int(clock.partition(":")[0]) for clock in clocks.to_pylist()]
    return bool(np.median(hours) >= _FIRST_HOUR or matches(clocks, r"\d\d:[03]0").all())


def seconds(text: pa.Array) -> np.ndarray:
    """Read durations, and give NaN for any other cell. Two fields are minutes and seconds."""
    values = np.full(len(text), np.nan)
    for pattern, sign in ((_CLOCK, ":"), (_SPELLED, r"\d ?(?:s|秒|[h时分])|min")):
        if pc.any(pc.match_substring_regex(text, sign)).as_py():  # 2m alone may be a length
            found = pc.extract_regex(text, pattern)
            fields = (pc.utf8_lpad(pc.struct_field(found, name).cast(TEXT), 1, "0") for name in "dhms")
            parts = np.array([field.cast(pa.float64()).to_numpy(zero_copy_only=False) for field in fields])
            values = np.where(np.isnan(values), np.array([86_400, 3_600, 60, 1]) @ parts, values)
    return values
