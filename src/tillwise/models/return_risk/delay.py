"""How long returns take, so that a recent order is not mistaken for a kept one."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

DAY = np.timedelta64(1, "D")
# Few orders are old enough to show a very slow return, so without a limit one could stand for half of all.
MOST_STOOD_FOR = 5


def days_before(moment: pd.Timestamp, dates: pd.Series) -> np.ndarray:
    return (moment.to_datetime64() - dates.to_numpy()) / DAY


def known_returns(lines: pd.DataFrame, as_of: pd.Timestamp) -> np.ndarray:
    """Flag the lines that had come back by `as_of`."""
    return lines["returned_at"].to_numpy() < as_of.to_datetime64()


@dataclass(frozen=True)
class Delay:
    """A step function: `share[n]` of all returns take less than `days[n]`, and the last share is 1."""

    days: np.ndarray
    share: np.ndarray

    @classmethod
    def estimate(cls, lines: pd.DataFrame, as_of: pd.Timestamp) -> Self:
        """Make Lynden-Bell's product-limit estimate, which allows for slow returns not having arrived.

        Only a return whose order is at least d days old could have shown a delay of d, so
        P(delay = d | delay ≤ d) is counted among those alone.
        """
        seen = lines.loc[known_returns(lines, as_of), ["ordered_at", "returned_at"]]
        delays = (seen["returned_at"] - seen["ordered_at"]).to_numpy() / DAY
        ages = np.sort(days_before(as_of, seen["ordered_at"]))
        days, count = np.unique(delays, return_counts=True)
        within = count.cumsum()
        at_risk = np.maximum(within - np.searchsorted(ages, days), within / MOST_STOOD_FOR)
        # The extra one leaves some chance of a return faster than any seen.
        faster = 1 - count / (at_risk + 1)
        return cls(days, np.append(faster[::-1].cumprod()[::-1], 1.0))

    def share_due(self, age_days: np.ndarray) -> np.ndarray:
        """Give the share of their eventual returns that lines of this age have already made."""
        return self.share[np.searchsorted(self.days, age_days)]


def kept_weight(probability: np.ndarray | float, due: np.ndarray) -> np.ndarray:
    """Weigh a line that has not come back, so that with little time to do so it counts only in part as kept.

    A line with probability p, of whose returns a share F is due, has come back with probability pF.
    Weighting the others by F(1 − p) / (1 − pF) restores the odds to p / (1 − p).
    """
    return due * (1 - probability) / np.maximum(1 - probability * due, 1e-12)


def first_returns(lines: pd.DataFrame) -> pd.DataFrame:
    """Give each basket's `ordered_at`, and the `returned_at` of the first of its lines to come back."""
    return lines.groupby("basket")[["ordered_at", "returned_at"]].min()


def overall_rate(returned: np.ndarray, due: np.ndarray) -> float:
    """Estimate the share of lines that come back in the end, kept clear of 0 and 1."""
    return float((returned.sum() + 0.5) / (max(due.sum(), returned.sum()) + 1))


def outcomes(lines: pd.DataFrame, as_of: pd.Timestamp) -> tuple[np.ndarray, np.ndarray]:
    """Give whether each line had come back by `as_of`, and the share of such returns due by then."""
    due = Delay.estimate(lines, as_of).share_due(days_before(as_of, lines["ordered_at"]))
    return known_returns(lines, as_of), due
