"""A country's public holidays and shopping days, as the terms of a regression.

A term is a window of days around an event, such as the week before Easter. Its value in a period is the share
of the window that falls in it, or of the period if that is the shorter.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import holidays
import numpy as np
import pandas as pd

from tillwise.models.store_forecast.periods import Calendar

Window = tuple[int, int]  # the first and last day, counted from the event
Days = dict[str, list[date]]

DAY: Window = (0, 0)
# Those of any event, and those of a feast or a sale, which has a long run-up and an aftermath.
WINDOWS: dict[str, tuple[list[Window], list[Window]]] = {
    "daily": (
        [DAY, (-1, -1), (1, 1), (-3, -2)],
        [DAY, (-1, -1), (1, 1), (-3, -2), (2, 3), (-7, -4), (4, 7), (-14, -8)],
    ),
    "weekly": ([DAY, (-3, -1)], [DAY, (-3, -1), (-7, -1), (1, 7), (-14, -8)]),
    "monthly": ([DAY], [DAY, (-14, -1), (1, 7)]),
}
# Counted from Eid al-Fitr: the month's three parts, and the week of stocking up before it.
RAMADAN: list[Window] = [(-30, -1), (-30, -21), (-10, -1), (-37, -31)]
# Every day off counts towards these too, so a holiday that was never seen acts as the others did.
ANY_HOLIDAY, ON_A_WORKDAY = "Public holiday", "Public holiday on a workday"
# The library names a feast's days differently from country to country.
_FEASTS = {
    "Christmas": r"Christmas(?! Eve)",
    "Lunar New Year": r"(Chinese|Korean|Lunar) New Year|Seollal",
    "Mid-Autumn Festival": r"Mid-Autumn|Chuseok",
    "Eid al-Fitr": r"Eid.al.Fitr",
    "Eid al-Adha": r"Eid.al.Adha",
    "Diwali": r"Diwali|Deepavali",
    "Thanksgiving": r"^Thanksgiving",
}
_LONG = {*_FEASTS, "Easter", "Black Friday", "11.11", "6.18"}
_OF_EASTER = re.compile(r"Easter|(Good|Holy|Great) Friday")
_FEAST_DAYS = 20  # the most that one feast's days lie apart


class Term(NamedTuple):
    event: str
    window: Window

    @property
    def days(self) -> int:
        return self.window[1] - self.window[0] + 1

    def periods(self, calendar: Calendar) -> int:
        """Count the periods that it lasts."""
        return -(-self.days // calendar.seasonality.shortest_days)


def event_terms(code: str, calendar: Calendar, periods: np.ndarray, ending: bool) -> dict[Term, np.ndarray]:
    """Give the terms that touch these consecutive periods. With `ending`, a week's label is its last day."""
    years = pd.DatetimeIndex(calendar.labels(periods[[0, -1]])).year
    found, period = {}, round(365 / calendar.seasonality.year)
    for term, falls in _falls(code, calendar, years[0] - 1, years[1] + 1, ending).items():
        columns = falls[(falls >= periods[0]) & (falls <= periods[-1])] - periods[0]
        if len(columns):
            found[term] = np.bincount(columns, minlength=len(periods)) / min(term.days, period)
    return found


@lru_cache(256)
def _falls(code: str, calendar: Calendar, first: int, last: int, ending: bool) -> dict[Term, np.ndarray]:
    """List the period of each day of each term."""
    short, long = WINDOWS[calendar.frequency]
    # The calendar puts a date in the week of the nearest label, unless it made the weeks itself.
    shift = (3 if ending else -3) if calendar.frequency == "weekly" and not calendar.summed else 0
    found = {}
    for event, dates in event_days(code, range(first, last + 1)).items():
        days = np.array(dates, "M8[D]")
        for window in RAMADAN if event == "Ramadan" else long if event in _LONG else short:
            inside = np.unique(days[:, None] + np.arange(window[0], window[1] + 1))
            # The second day of a holiday is not the day after it.
            found[Term(event, window)] = calendar.periods(
                (inside if window == DAY else np.setdiff1d(inside, days)) + shift
            )
    return found


def event_days(code: str, years: range) -> Days:
    """Give the dates of each event. A feast has one each time, and Ramadan has that of its Eid."""
    country, _, region = code.partition("-")

    def calendar(observed: bool) -> holidays.HolidayBase:
        # With no language, the names would follow the machine's locale.
        return holidays.country_holidays(country, region or None, years, False, observed, language="en_US")

    proper, days_off = calendar(observed=False), calendar(observed=True)
    named = [(day, name) for day in sorted(proper) for name in proper.get_list(day)]
    found: Days = defaultdict(list)
    found[ANY_HOLIDAY] = sorted({*proper, *days_off})
    found[ON_A_WORKDAY] = [day for day in found[ANY_HOLIDAY] if day.weekday() not in days_off.weekend]
    for feast, pattern in _FEASTS.items():
        found[feast] = list(_main_days([each for each in named if re.search(pattern, each[1])]))
    found["Ramadan"], found["Easter"] = found["Eid al-Fitr"], _easters(named, found["Christmas"])
    main = {day for feast in _FEASTS for day in found[feast]}
    for day, name in named:
        if day not in main:
            found[f"{_bare(name)} holiday" if _bare(name) in _LONG else _bare(name)].append(day)
    for year in years:
        for name, day in _shopping_days(year).items():
            found[name].append(day)
    return {name: days for name, days in found.items() if days}


def _shopping_days(year: int) -> dict[str, date]:
    thanksgiving = date(year, 11, 22) + timedelta((3 - date(year, 11, 22).weekday()) % 7)
    return {
        "Black Friday": thanksgiving + timedelta(1),
        "Cyber Monday": thanksgiving + timedelta(4),
        "11.11": date(year, 11, 11),
        "6.18": date(year, 6, 18),
        "Valentine's Day": date(year, 2, 14),
        "Halloween": date(year, 10, 31),
    }


def _main_days(named: list[tuple[date, str]]) -> Iterator[date]:
    """Pick from each run of a feast's days the first with the plainest name."""
    while named:
        run = [each for each in named if (each[0] - named[0][0]).days <= _FEAST_DAYS]
        yield min(run, key=lambda each: (len(_bare(each[1])), len(each[1]), each[0]))[0]
        named = named[len(run) :]


def _easters(named: list[tuple[date, str]], christmases: list[date]) -> list[date]:
    """Take the Sunday nearest Easter's holidays, which may be Orthodox, or else the Western one."""
    days = [day for day, name in named if _OF_EASTER.search(name)]
    if days:
        return sorted({day + timedelta((9 - day.weekday()) % 7 - 3) for day in days})
    return [(pd.Timestamp(day.year, 1, 1) + pd.offsets.Easter()).date() for day in christmases]


def _bare(name: str) -> str:
    """Drop remarks such as `(estimated)`."""
    return re.sub(r"\s*\(.*\)", "", name)
