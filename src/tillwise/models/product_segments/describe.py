"""Plain words for what sets each segment apart."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from tillwise.models.product_segments.space import Space
from tillwise.report.blocks import show

_MOST_TRAITS = 3
_LEAST_CONTRAST = 0.3  # 65% of its products' pairings with the others go one way
# Judged by the last word of a name such as "dwell_time", but not of one such as "value_per_visitor".
_COUNTS = {"buyers", "clicks", "customers", "orders", "returns", "reviews", "units", "views", "visitors"}
_DURATIONS = {"duration", "time"}


def contrasts(values: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """For each segment and metric, P(above) − P(below) for one of its products against one outside it.

    This is the rank-biserial correlation: from −1 to 1, whatever the metric's unit or tail.
    """
    rows, sizes = len(labels), np.bincount(labels, minlength=k)
    rank_sums = [np.bincount(labels, pd.Series(column).rank(), minlength=k) for column in values.T]
    return np.transpose((2 * np.array(rank_sums) / sizes - (rows + 1)) / (rows - sizes))


def describe(space: Space, centres: np.ndarray, contrast: np.ndarray) -> list[str]:
    """A phrase for each segment, such as "high order value, long dwell time, few visitors"."""
    phrases = [_phrase(space, row) for row in contrast]
    alike = defaultdict(list)
    for segment, phrase in enumerate(phrases):
        alike[phrase].append(segment)
    original = space.original(centres)
    for group in alike.values():
        if len(group) > 1:
            j = centres[group].var(axis=0).argmax()
            for segment in group:
                phrases[segment] += f" ({_words(space.metrics[j])} about {show(original[segment, j])})"
    return phrases


def _phrase(space: Space, contrast: np.ndarray) -> str:
    # Rounding lets the weights choose between traits that are about equally marked.
    strongest = np.lexsort((-space.weight, -np.abs(contrast).round(1)))
    traits = [j for j in strongest if abs(contrast[j]) >= _LEAST_CONTRAST][:_MOST_TRAITS]
    return ", ".join(_trait(space.metrics[j], contrast[j] > 0) for j in traits) or "middling on every metric"


def _trait(metric: str, above: bool) -> str:
    name = _words(metric)
    words = re.findall(r"\w+", name.casefold()) or [""]
    low, high = "low", "high"
    if words[-1] in _COUNTS and "per" not in words:
        low, high = "few", "many"
    elif words[-1] in _DURATIONS:
        low, high = "short", "long"
    return f"{high if above else low} {name}"


def _words(metric: str) -> str:
    return metric.replace("_", " ")
