"""Tells a real lead from the luck of the test rows.

A trainer cuts its test into independent blocks of about equal weight, such as weeks or groups of customers,
and scores the model and each baseline on each. These are the *replicates*. What two sides share, such as a
hard week, cancels in their differences, so a lead is judged by a paired t interval.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from tillwise.report.blocks import show

Replicates = dict[str, list[float]]  # metric -> its value on each block
BLOCKS = 40  # more would hardly narrow the interval
Standing = Literal["better", "level", "worse"]


def margin(values: Sequence[float] | np.ndarray) -> float:
    """Give half the width of the 95% confidence interval of the mean, or 0 if there is none."""
    known = np.asarray(values, float)[np.isfinite(values)]
    if len(known) < 2:
        return 0.0
    return float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / np.sqrt(len(known)))


def paired_margin(ours: Replicates, theirs: Replicates, metric: str) -> float:
    """Give the gap in `metric` that chance could open between two sides, or 0 without replicates."""
    return margin(np.subtract(ours[metric], theirs[metric])) if metric in ours and metric in theirs else 0.0


def standing(lead: float, noise: float) -> Standing:
    """Call a lead that is within the noise level."""
    return "better" if lead > noise else "worse" if lead < -noise else "level"


def printed_standing(ours: float, theirs: float, lead: float, noise: float) -> Standing:
    """Do as `standing` for a report, where two scores that print alike are level too."""
    return "level" if show(ours) == show(theirs) else standing(lead, noise)


def block_means(values: Sequence[float] | np.ndarray, blocks: int = BLOCKS) -> list[float]:
    """Average runs of consecutive values, which makes replicates of a metric that is a mean over rows."""
    parts = np.array_split(np.asarray(values, float), max(1, min(blocks, len(values))))
    return [float(part.mean()) for part in parts if len(part)]
