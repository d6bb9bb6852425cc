"""Dates as consecutive whole numbers, so that a gap in the rows never shifts a lag."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tillwise.errors import InputError
from tillwise.models.store_forecast.settings import Frequency

LONGEST_GAP_DAYS = 400
MONDAY = 4  # numpy counts days from a Thursday


@dataclass(frozen=True)
class Seasonality:
    """The seasons, cycles and default lengths that go with a frequency, in periods."""

    noun: str
    shortest_days: int  # rows that are usually closer than this are finer than a period
    season: int
    year: float
    years: int  # how many earlier years a forecast consults
    memory: int  # how far back running averages reach
    cycles: tuple[float, ...]  # intervals at which sales or orders tend to repeat
    usual_stride: int  # between the values whose median is a planned column's usual value
    closed_after: int
    test_periods: int


# From finest to coarsest.
SEASONALITIES: dict[Frequency, Seasonality] = {
    "daily": Seasonality("day", 1, 7, 364, 2, 91, (7, 14, 30.44), 5, 56, 28),
    "weekly": Seasonality("week", 6, 52, 52.18, 4, 52, (2, 3, 4, 4.348, 13), 1, 13, 26),
    "monthly": Seasonality("month", 28, 12, 12, 4, 24, (2, 3), 1, 4, 6),
}


@dataclass(frozen=True)
class Calendar:
    """The mapping between dates and period numbers."""

    frequency: Frequency
    anchor: int  # of a period's label: a day number modulo 7 for weeks, the day of the month for months
    summed: bool  # whether the training rows were finer than a period

    @classmethod
    def fit(cls, dates: pd.Series, wanted: Frequency | None) -> Self:
        """Find the frequency and labels of the dates, or sum them into the `wanted` frequency."""
        days = distinct_days(dates)
        refuse_stray_dates(days)
        found = _spacing(days)
        frequency = wanted or found
        if found is None and frequency != "monthly":
            raise InputError(
                f"The dates of sales are about {_usual_gap(days)} days apart. "
                "Give daily, weekly or monthly rows."
            )
        assert frequency is not None
        if found and list(SEASONALITIES).index(frequency) < list(SEASONALITIES).index(found):
            raise InputError(f"The rows of sales are {found}, so frequency cannot be {frequency}.")
        if frequency != found:
            return cls(frequency, MONDAY if frequency == "weekly" else 1, summed=True)
        if frequency == "weekly":
            return cls(frequency, _usual_weekday(days), summed=False)
        stamps = pd.DatetimeIndex(days)
        return cls(frequency, 31 if stamps.is_month_end.all() else int(np.median(stamps.day)), summed=False)

    @property
    def seasonality(self) -> Seasonality:
        return SEASONALITIES[self.frequency]

    def periods(self, dates: ArrayLike) -> np.ndarray:
        """Number the period that holds each date."""
        days = np.asarray(dates).astype("datetime64[D]")
        if self.frequency == "monthly":
            return days.astype("datetime64[M]").astype(np.int64)
        if self.frequency == "weekly":
            # A weekly label that a holiday has moved by a day or two belongs to the nearest week.
            return (days.astype(np.int64) - self.anchor + (0 if self.summed else 3)) // 7
        return days.astype(np.int64)

    def labels(self, periods: ArrayLike) -> np.ndarray:
        """Give the date that labels each period."""
        numbers = np.asarray(periods, np.int64)
        if self.frequency == "monthly":
            month = numbers.astype("datetime64[M]")
            first, following = month.astype("datetime64[D]"), (month + 1).astype("datetime64[D]")
            return np.minimum(first + (self.anchor - 1), following - 1).astype("datetime64[us]")
        days = numbers * 7 + self.anchor if self.frequency == "weekly" else numbers
        return days.astype("datetime64[D]").astype("datetime64[us]")

    def whole_periods(self, days: np.ndarray, known: np.ndarray | None = None) -> tuple[int, int]:
        """Find the first and last periods that these distinct days cover in full.

        A few days cannot show which weekdays trade, so the `known` days of training may speak for them.
        """
        first, last = self.periods(days[[0, -1]])
        pattern = days if known is None or not self.summed else np.union1d(days, known)
        if len(pattern) > 1 and _usual_gap(days) < self.seasonality.shortest_days:
            # Weekdays that never trade, such as Sunday, are not missed.
            trading = np.isin(np.arange(7), (pattern.astype(np.int64) - MONDAY) % 7)
            first += self.periods(np.busday_offset(days[0], -1, weekmask=trading)) == first
            last -= self.periods(np.busday_offset(days[-1], 1, weekmask=trading)) == last
        return int(first), int(last)

    def refuse_other_spacing(self, days: np.ndarray) -> None:
        """Refuse rows to score that do not fall into periods as the training rows did."""
        found = _spacing(days) if len(days) > 3 else None
        if self.frequency == "weekly" and not self.summed:
            fits = found in (None, "weekly") and _usual_weekday(days) == self.anchor
        else:
            fits = found is None or list(SEASONALITIES).index(found) <= list(SEASONALITIES).index(
                self.frequency
            )
        if not fits:
            label = pd.Timestamp(self.labels(self.periods(days[-1])).item())
            raise InputError(
                f"The dates of sales do not fit this version, which forecasts {self.frequency} periods "
                f"labelled like {label:%A %Y-%m-%d}. Give rows in those periods, or train on these rows."
            )

    def features(self, periods: np.ndarray, annual: bool) -> np.ndarray:
        """Encode each period's place in the week, the month and, with `annual`, the year."""
        dates = pd.DatetimeIndex(self.labels(periods))
        turns = [dates.day_of_year / 365.25 * harmonic for harmonic in (1, 2, 3, 4) if annual]
        if self.frequency != "monthly":
            turns += [(dates.day - 1) / dates.days_in_month * harmonic for harmonic in (1, 2)]
        columns = [wave(2 * np.pi * np.asarray(turn)) for turn in turns for wave in (np.sin, np.cos)]
        if self.frequency == "daily":
            columns += [dates.day_of_week == weekday for weekday in range(7)]
        if self.frequency == "monthly":
            columns.append(np.asarray(dates.days_in_month) - 30.4)
        return np.column_stack(columns).astype(np.float32)


def distinct_days(dates: pd.Series) -> np.ndarray:
    return np.unique(np.asarray(dates.unique()).astype("datetime64[D]"))


def refuse_stray_dates(days: np.ndarray) -> None:
    if len(gaps := np.flatnonzero(np.diff(days).astype(int) > LONGEST_GAP_DAYS)):
        raise InputError(
            f"Column 'date' of sales jumps from {days[gaps[0]]} to {days[gaps[0] + 1]} with no sales "
            "between. Correct or remove the rows on the wrong side of that gap."
        )


def _usual_gap(days: np.ndarray) -> int:
    """Measure the days between dates: the lower quartile, as missing periods lengthen some gaps."""
    return int(np.quantile(np.diff(days).astype(int), 0.25, method="lower")) if len(days) > 1 else 1


def _spacing(days: np.ndarray) -> Frequency | None:
    gap = _usual_gap(days)
    if gap <= 7:
        return "daily" if gap < SEASONALITIES["weekly"].shortest_days else "weekly"
    # Months drift through the weekdays, and four-week periods do not.
    return "monthly" if 28 <= gap <= 31 and (np.diff(days).astype(int) % 7).any() else None


def _usual_weekday(days: np.ndarray) -> int:
    return int(np.bincount(days.astype(np.int64) % 7).argmax())
