"""Compares a training table with the champion's, to catch a damaged export.

Dates that both cover should hold the same rows, so small changes there count. Newer rows, and tables
without dates, move with growth and the seasons, so only a sharp change counts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tillwise.data.state import State
from tillwise.report.blocks import show

SHRUNK = 0.8  # of the champion's rows, or of its span of dates
END_SLACK = pd.Timedelta(days=2)  # exports differ in whether they hold the days still being closed
SHARED_ROWS = (0.95, 1.25)  # of the champion's, on shared dates: a few are cancelled, and more arrive late
SHARED_SIZE, NEWER_SIZE = 1.25, 3.0  # factors by which a column's typical size may change
CORNER = 2.5  # standard deviations: a small file may all come from one corner of the shop
MORE_REPEATS = 0.2
STEADY_SPANS = 4
LEAST_ROWS, LEAST_SHARED_DAYS = 30, 10


@dataclass(frozen=True)
class Export:
    """A table that a version learned from, as its profile describes it."""

    table: str
    source: str
    rows: int
    profile: State

    @cached_property
    def days(self) -> pd.DataFrame | None:
        """Its `daily_totals`, by day. A version from release 0.1.0 has none."""
        totals = self.profile.frames.get(f"days_{self.table}")
        return None if totals is None else totals.set_index("day")

    @property
    def is_dated(self) -> bool:
        return self.days is not None and bool(self.days.index.notna().any())

    @property
    def dates(self) -> str:
        if self.days is None:
            return "not recorded"
        return f"{self.days.index[0]:%Y-%m-%d} to {self.days.index[-1]:%Y-%m-%d}" if self.is_dated else "none"

    def is_later_than(self, other: "Export") -> bool:
        if self.days is None or other.days is None or not (self.is_dated and other.is_dated):
            return False
        return bool(self.days.index[-1] > other.days.index[-1])

    def summary(self, column: str) -> dict[str, Any] | None:
        return self.profile.facts["columns"][self.table].get(column)


def changes(then: Export, now: Export, columns: Iterable[str], resumes: bool) -> Iterator[str]:
    """Say how `now` is damaged or sharply changed. A resumed run's table may hold new rows alone."""
    table, stretches = now.table, _stretches(then, now, resumes)
    if not resumes and (why := _shrinkage(then, now, stretches)):
        yield f"{table} {why}."
    if why := next(filter(None, (stretch.repeats() for stretch in stretches)), None):
        yield f"{table} {why}."
    for column in (column for column in dict.fromkeys(columns) if then.summary(column)):
        if now.summary(column) is None:
            yield f"Column '{column}' of {table} is empty or absent, and the champion learned from it."
            continue
        found = (why for stretch in stretches for why in stretch.column_changes(column))
        if why := next(found, None) or (None if resumes and stretches else _shift(then, now, column)):
            yield f"Column '{column}' of {table} {why}."


@dataclass(frozen=True)
class _Stretch:
    """Some of the new table's daily totals, beside those of the champion's that they should resemble."""

    then: pd.DataFrame
    now: pd.DataFrame
    where: str
    shared: bool = False  # both are the same dates
    resumed: bool = False

    def repeats(self) -> str | None:
        was, share = (days["repeats"].sum() / days["rows"].sum() for days in (self.then, self.now))
        if share > was + MORE_REPEATS and self.now["repeats"].sum() >= LEAST_ROWS / 3:
            return _against(f"has {share:.0%} repeated rows{self.where}", f"{was:.0%}")
        return None

    def thinned(self) -> str | None:
        """Catch stores or days missing from the newer dates, if every period used to have as many rows."""
        end, span = self.then.index[-1], self.now.index[-1] - self.then.index[-1]
        if self.shared or self.then.index[0] > end - STEADY_SPANS * span:
            return None
        had = self.then["rows"].groupby((end - self.then.index) // span).sum().reindex(range(STEADY_SPANS))
        if (
            not had.hasnans
            and had.min() > 0.95 * had.max()
            and (rows := self.now["rows"].sum()) < 0.85 * had.min()
        ):
            return _against(f"has {rows:,} rows{self.where}", f"{had.min():,.0f} in as long a time")
        return None

    def column_changes(self, column: str) -> Iterator[str]:
        yield from filter(None, [self._emptied(column)])
        if f"log:{column}" in self.then and f"log:{column}" in self.now:
            yield from filter(None, [self._resized(column), self._rewritten(column)])

    def _emptied(self, column: str) -> str | None:
        was, share = (days[f"filled:{column}"].sum() / days["rows"].sum() for days in (self.then, self.now))
        # A column that is seldom filled, such as a promotion or a return, may well be empty for a while.
        least = 0.7 if self.shared else 0.5 if was > 0.95 else 0.0 if self.where else 0.1
        if share < least * was and was * self.now["rows"].sum() >= LEAST_ROWS / (3 if was > 0.95 else 1):
            return _against(f"is blank or zero in {1 - share:.0%} of rows{self.where}", f"{1 - was:.0%}")
        return None

    def _resized(self, column: str) -> str | None:
        """Compare geometric means, which follow a change of unit and ignore a few huge values."""
        names = [f"{what}:{column}" for what in ("filled", "log", "square")]
        (had, *sums), (count, total, _) = self.then[names].sum(), self.now[names].sum()
        if not had or not count:
            return None
        usual, size = sums[0] / had, total / count
        if self.shared:
            excess = abs(size - usual) - np.log(SHARED_SIZE)
        else:
            low, high = (self.then[names[1]] / self.then[names[0]]).quantile([0.05, 0.95])  # of its days
            spread = np.sqrt(max(sums[1] / had - usual**2, 0))
            allowed = max(np.log(NEWER_SIZE), CORNER * spread * self.resumed)
            excess = max(low - size, size - high) - allowed - 3 * spread * np.sqrt(1 / count + 1 / had)
        if excess > 0:
            return _against(f"is typically {show(np.exp(size))}{self.where}", show(np.exp(usual)))
        return None

    def _rewritten(self, column: str) -> str | None:
        """Catch a column that was sorted apart from its rows: its daily means no longer match."""
        if not self.shared:
            return None
        was, means = (days[f"sum:{column}"] / days["rows"] for days in (self.then, self.now))
        if was.std() > 1e-3 * was.abs().mean() and means.std() > 0 and (match := was.corr(means)) < 0.7:
            return (
                f"has other values{self.where}: its daily means correlate at {match:.2f} with the champion's"
            )
        return None


def _stretches(then: Export, now: Export, resumes: bool) -> list[_Stretch]:
    if then.days is None or now.days is None:
        return []
    old, new = then.days, now.days
    whole = [_Stretch(old, new, "", resumed=resumes)]
    if not (then.is_dated and now.is_dated):
        return whole
    first, last = max(old.index[0], new.index[0]), min(old.index[-1], new.index[-1])
    later = new[new.index > old.index[-1]]
    newer = [_Stretch(old, later, f" after {old.index[-1]:%Y-%m-%d}", resumed=resumes)] * (len(later) > 0)
    # The first and last days may be partial.
    was, still = (days[(days.index > first) & (days.index < last)] for days in (old, new))
    if resumes or min(len(was), len(still)) < LEAST_SHARED_DAYS:
        return whole + newer
    return [_Stretch(was, still, " on the dates that both cover", shared=True), *newer]


def _shrinkage(then: Export, now: Export, stretches: list[_Stretch]) -> str | None:
    shared = next((stretch for stretch in stretches if stretch.shared), None)
    if then.days is not None and now.days is not None and then.is_dated and now.is_dated:
        old, new = then.days.index, now.days.index
        if new[-1] < old[-1] - END_SLACK or (shared and new[-1] - new[0] < SHRUNK * (old[-1] - old[0])):
            return (
                f"covers {now.dates} in {now.rows:,} rows, and the champion's {then.dates} in {then.rows:,}"
            )
    if shared:  # a window that moves on may well have fewer rows, in a quiet season
        had, rows = shared.then["rows"].sum(), shared.now["rows"].sum()
        if not SHARED_ROWS[0] <= rows / had <= SHARED_ROWS[1]:
            return _against(f"has {rows:,} rows{shared.where}", f"{had:,}")
        return stretches[-1].thinned()
    rows = _against(f"has {now.rows:,} rows", f"{then.rows:,}")
    if then.days is None and now.days is not None:  # nothing but the count can show a lost end, or repeats
        repeats = now.days["repeats"].sum() / now.days["rows"].sum()
        if repeats > MORE_REPEATS and now.rows > SHARED_ROWS[1] * then.rows:
            return f"{rows}, and {repeats:.0%} are repeats"
        if now.is_dated and now.rows < SHARED_ROWS[0] * then.rows:
            return rows
    return rows if now.rows < SHRUNK * then.rows else None


def _shift(then: Export, now: Export, column: str) -> str | None:
    """Compare a column's whole distributions, which every profile has."""
    was, summary = then.summary(column), now.summary(column)
    assert was and summary
    if min(then.rows, now.rows) < LEAST_ROWS:
        return None
    if summary["missing"] > 0.5 and was["missing"] < 0.1:
        return _against(f"is blank in {summary['missing']:.0%} of rows", f"{was['missing']:.0%}")
    if ("levels" in was) != ("levels" in summary) and "shares" in was and "shares" in summary:
        return f"was read as {summary['kind']}, and the champion's as {was['kind']}"
    if "levels" in was and was["shares"][0] < 0.2 and not set(was["levels"]) & set(summary.get("levels", [])):
        return f"has none of the champion's commonest values, such as '{was['levels'][0]}'"
    if len(old := was.get("edges", [])) > 2 and len(new := summary.get("edges", [])) > 2:
        apart = new[0] > old[-1] or new[-1] < old[0]
        if apart or (min(old[-1], new[-1]) > 0 and abs(np.log10(new[-1] / old[-1])) > 1):
            ranges = (f"{show(edges[0])} to {show(edges[-1])}" for edges in (new, old))
            return "mostly runs from {}, and the champion's from {}".format(*ranges)
    return None


def _against(finding: str, usual: str) -> str:
    return f"{finding}, against the champion's {usual}"
