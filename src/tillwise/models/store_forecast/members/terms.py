"""The terms of the regression: the calendar's, which all series share, and the plan's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.members.history import History, known_mean
from tillwise.models.store_forecast.periods import Calendar
from tillwise.preprocessing.attributes import FIRST_LEVEL

# A term, with the size that its effect on log units is expected to have before any data are seen.
Term = tuple[np.ndarray, float]
HARMONICS = {"daily": 10, "weekly": 26, "monthly": 6}
MAX_LEVELS = 40  # of all categories together; the commonest are kept
MAX_FLAGS = 2  # that may act differently on each weekday
# The expected sizes. A plan's is for one swing, and an echo is its lead, its lag or its part on one weekday.
WEEKDAY, MONTHLY, ANNUAL, FEAST = 0.3, 0.02, 0.05, 0.15
PLAN, ECHO, LABEL = 0.06, 0.015, 0.15


@dataclass(frozen=True)
class Terms:
    """Which terms there are, and how far the plan's may go."""

    annual: bool
    swings: list[float]  # of each number: its spread within a series
    reaches: list[tuple[float, float]]  # of each number: the least and most it was from its series' mean
    flags: list[int]  # the numbers that switch on and off
    levels: list[tuple[int, int]]  # a category and a label's code

    @classmethod
    def fit(cls, history: History, series: np.ndarray) -> Self:
        panel, calendar = history.panel, history.encoding.calendar
        known = ~np.isnan(history.units[series])
        swings, reaches, switches = [], [], {}
        for index in range(panel.numbers.shape[2]):
            values = np.where(known, panel.numbers[series, : history.length, index], np.nan)
            moves = np.append((values - known_mean(values)[:, None])[known], 0)
            swings.append(max(float(moves.std()), 0.02))
            reaches.append((float(moves.min()), float(moves.max())))
            if calendar.frequency == "daily" and len(np.unique(values[known])) == 2:
                switches[index] = (np.abs(np.diff(values)) > 0).sum()
        counts = {
            (index, int(code)): count
            for index in range(panel.labels.shape[2])
            for code, count in enumerate(np.bincount(panel.labels[series, : history.length, index][known]))
            if code >= FIRST_LEVEL and count
        }
        flags = sorted(switches, key=lambda index: -switches[index])[:MAX_FLAGS]
        levels = sorted(counts, key=lambda level: -counts[level])[:MAX_LEVELS]
        return cls(history.length >= 0.9 * calendar.seasonality.year, swings, reaches, flags, levels)

    def of_calendar(self, history: History, start: int) -> list[Term]:
        """Give the terms that all series share, from the column `start` to the horizon."""
        return list(_calendar_terms(history.encoding.calendar, history.periods[start:], self.annual))

    def design(
        self, history: History, series: np.ndarray, shared: list[Term]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give all terms [period of the `shared` ones, series, term] and their expected sizes."""
        start = len(history.periods) - len(shared[0][0])
        own = list(self._plan_terms(history, series, start))
        design = np.empty((len(history.periods) - start, len(series), len(shared) + len(own)), np.float32)
        design[..., : len(shared)] = np.column_stack([term for term, _ in shared])[:, None]
        design[..., len(shared) :] = np.array([term for term, _ in own], np.float32).T
        return design, np.array([size for _, size in shared + own])

    def _plan_terms(self, history: History, series: np.ndarray, start: int) -> Iterator[Term]:
        panel, columns = history.panel, slice(start, len(history.periods))
        known = ~np.isnan(history.units[series, start:])
        weekday = history.periods[start:] % 7
        for index, (swing, reach) in enumerate(zip(self.swings, self.reaches, strict=True)):
            values = panel.numbers[series, columns, index]
            usual = known_mean(np.where(known, values[:, : known.shape[1]], np.nan))[:, None]
            moves = np.nan_to_num(values - usual).clip(*reach) / swing
            yield moves, PLAN
            yield from ((_shifted(moves, lag), ECHO) for lag in (1, -1))
            if len(history.encoding.products) > 1:
                yield np.tanh(panel.cross_changes[series, columns, index] / 3), ECHO
            if index in self.flags:
                yield from ((moves * (weekday == day), ECHO) for day in range(7))
        for index, code in self.levels:
            yield panel.labels[series, columns, index] == code, LABEL
        # People stock up before a closure and catch up after it.
        yield from ((_shifted(history.shut[series, start:], lag), FEAST) for lag in (1, 2, -1, -2))


def days_from_easter(dates: pd.DatetimeIndex) -> np.ndarray:
    """Count the days since the Easter Sunday of each date's year."""
    easters = {year: pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in dates.year.unique()}
    return np.asarray((dates - pd.DatetimeIndex(dates.year.map(easters))).days)


def days_from_new_year(dates: pd.DatetimeIndex) -> np.ndarray:
    """Count the days since the nearest New Year's Day, as if no year had a leap day."""
    return (np.asarray(dates.day_of_year) - dates.is_leap_year * (dates.month > 2) + 180) % 365 - 181


def _calendar_terms(calendar: Calendar, periods: np.ndarray, annual: bool) -> Iterator[Term]:
    dates, frequency = pd.DatetimeIndex(calendar.labels(periods)), calendar.frequency
    day, days = np.asarray(dates.day), np.asarray(dates.days_in_month)
    if frequency == "monthly":
        yield days - 30.4, MONTHLY
    else:
        for harmonic in range(1, 5 if frequency == "daily" else 3):
            yield from _waves((day - 1) / days * harmonic, MONTHLY / harmonic**0.5)
    if frequency == "daily":
        yield from ((periods % 7 == weekday, WEEKDAY) for weekday in range(7))
        yield from ((edge, FEAST / 2) for edge in (day == 1, day == days))
    if not annual:
        return
    turn = np.asarray(dates.month) / 12 if frequency == "monthly" else np.asarray(dates.day_of_year) / 365.25
    for harmonic in range(1, HARMONICS[frequency] + 1):
        yield from _waves(turn * harmonic, ANNUAL / harmonic**0.7)
    if frequency == "monthly":
        return
    # Easter moves, and the turn of the year is too sharp for waves.
    easter = days_from_easter(dates)
    new_year = days_from_new_year(dates)
    if frequency == "daily":
        spans = [(easter, (-13, -6, -2, 0, 2, 7)), (new_year, (-22, -15, -11, -8, -7, -5, -1, 0, 1, 4))]
        for offset, edges in spans:
            yield from ((np.digitize(offset, edges) == span, FEAST) for span in range(1, len(edges)))
    else:
        yield from ((easter // 7 == week, FEAST / 2) for week in (-2, -1, 0, 1))
        for centre in (-21, -14, -7, 0, 7):
            yield (1 - np.abs(np.asarray(new_year) - centre) / 7).clip(0), FEAST


def _waves(turns: np.ndarray, size: float) -> Iterator[Term]:
    return ((wave(2 * np.pi * turns), size) for wave in (np.sin, np.cos))


def _shifted(values: np.ndarray, lag: int) -> np.ndarray:
    """Give each column the value `lag` columns earlier. Past the plan's end, it is not known to change."""
    return values[:, (np.arange(values.shape[1]) - lag).clip(0, values.shape[1] - 1)]
