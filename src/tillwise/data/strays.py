"""Finds the few rows whose dates lie far from all the others, as mistyped dates and placeholders do."""

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks

FEW_ROWS, FEW_SHARE = 3, 0.02  # more rows than both are data, wherever they lie
LEAST_DAYS = 5  # fewer dates say little of the usual gap
FAR_DAYS, EARLY_DAYS = 300, 60
THIN = 0.2  # of the rows that a date usually has


def body_of(days: np.ndarray, rows: np.ndarray) -> tuple[np.datetime64, np.datetime64]:
    """Give the first and last day that are not stray, from the sorted distinct `days` and their `rows`.

    A shop that reopens after a holiday has a gap too, but then a usual day's rows. Early rows are stray only
    after a long gap, since a history often begins thinly.
    """
    numbers = days.astype("M8[D]").astype(np.int64)
    start = len(days) - _end_of_body(-numbers[::-1], rows[::-1], EARLY_DAYS)
    return days[start], days[start + _end_of_body(numbers[start:], rows[start:], 0) - 1]


def _end_of_body(days: np.ndarray, rows: np.ndarray, least_gap: int) -> int:
    gaps, later = np.diff(days), rows[::-1].cumsum()[::-1]
    few = np.flatnonzero(later <= max(FEW_ROWS, FEW_SHARE * later[0]))
    few = few[few >= 2]
    for end in few[gaps[few - 1] > least_gap]:
        gap, earlier, recent = gaps[end - 1], gaps[: end - 1], rows[:end][-28:]
        earlier = earlier[earlier <= max(FAR_DAYS, np.median(earlier))]  # not those of the other end's strays
        unheard_of = gap > 3 * earlier.max()
        thin = rows[end:].mean() < THIN * np.median(recent)
        if end < LEAST_DAYS:
            stray = unheard_of and thin
        elif least_gap:
            stray = unheard_of and (gap > FAR_DAYS or (thin and later[end] <= FEW_ROWS))
        else:
            lone = later[end] <= FEW_ROWS and ((unheard_of and gap > 7) or _falls_short(later[end], recent))
            stray = lone or (unheard_of and gap > FAR_DAYS) or (thin and gap > np.quantile(earlier, 0.95))
        if stray:
            return int(end)
    return len(days)


def _falls_short(rows: int, recent: np.ndarray) -> bool:
    """Tell whether so few rows cannot be a date of a file whose latest dates had `recent` rows."""
    least = recent.min()
    return bool(rows < least / 10 or (rows < least / 2 and rows < least - 4 * recent.std()))


def is_stray(dates: pd.Series) -> pd.Series:
    """Mark the dates outside the body. A blank is not stray."""
    days = dates.dt.normalize()
    counts = days.value_counts().sort_index()
    if counts.empty:
        return dates.notna()
    first, last = body_of(counts.index.to_numpy(), counts.to_numpy())
    return (days < first) | (days > last)


def stray_reason(dates: pd.Series) -> str:
    """Say why the rows with these stray dates are left out."""
    days = dates.dt.strftime("%Y-%m-%d").drop_duplicates().sort_values()
    return f"dated far from all other rows ({', '.join(days[:3])}{' and more' * (len(days) > 3)})"


def drop_strays(frame: pd.DataFrame, column: str, table: str, remarks: Remarks) -> pd.DataFrame:
    """Return `frame` without the rows whose date is stray, and count them."""
    stray = is_stray(frame[column])
    return remarks.drop(frame, stray, table, stray_reason(frame[column][stray]))
