"""Puts segments into words that agree with the plain averages of their products."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.preprocessing import values_of

_MIDDLING = "middling on every metric"
_MOST_TRAITS = 3
_LEAST_CONTRAST = 0.3  # 65% of its products' pairings with the others go one way
# Gaps between a segment's average and the shop's, in mean absolute deviations.
_LEAST_GAP, _WIDE_GAP = 0.25, 0.5
_STILL = 0.5  # a trait that the champion named stays while it is this much of what a new one needs
# Judged by the last word of a name such as "dwell_time", but not of one such as "value_per_visitor".
_COUNTS = {"buyers", "clicks", "customers", "orders", "returns", "reviews", "units", "views", "visitors"}
_DURATIONS = {"duration", "time"}
_NO_FRACTION = re.compile(r"\.0+(?=%?$)")


@dataclass(frozen=True)
class Profiles:
    """How each segment stands on each metric. Averages are a spreadsheet's: unlogged, and skipping blanks."""

    metrics: list[str]
    cell_formats: list[str]  # for one product's value
    mean_formats: list[str]
    means: np.ndarray  # segment, metric
    overall: np.ndarray  # of the products that have a segment
    gaps: np.ndarray  # from `overall` to `means`, in mean absolute deviations
    contrasts: np.ndarray

    @classmethod
    def of(cls, dataset: SegmentsDataset, labels: np.ndarray) -> Self:
        metrics, values = dataset.preprocessor.metrics, pd.DataFrame(dataset.values)
        means, overall = values.groupby(labels).mean().to_numpy(), values.mean().to_numpy()
        deviation = (values - overall).abs().mean().to_numpy()
        gaps = (means - overall) / np.where(deviation > 1e-12 * np.abs(overall), deviation, np.inf)
        # A reader may as well count the products that were left out, and the words must hold then too.
        everything = pd.DataFrame(values_of(dataset.products, metrics)).mean().to_numpy()
        gaps = np.where(gaps * (means - everything) > 0, gaps, 0)
        contrast = contrasts(dataset.preprocessor.impute(dataset.values), labels, len(means))
        formats = map(number_formats, dataset.values.T, np.isin(metrics, dataset.in_percent))
        for_cells, for_means = map(list, zip(*formats, strict=True))
        return cls(metrics, for_cells, for_means, means, overall, gaps, contrast)

    def traits(self, segment: int, strictness: float = 1.0) -> np.ndarray:
        """List the metrics on which the segment's average stands out, and most of its products with it.

        Where there is none, a wide gap in the average is enough, since "middling" would be false.
        """
        gap, contrast = self.gaps[segment], self.contrasts[segment]
        agreed = np.sign(gap) * contrast >= strictness * _LEAST_CONTRAST
        marked = agreed & (np.abs(gap) >= strictness * _LEAST_GAP)
        return np.flatnonzero(marked if marked.any() else np.abs(gap) >= _WIDE_GAP)

    def words(self, segment: int, metric: int) -> str:
        return _trait(self.metrics[metric], self.gaps[segment, metric] > 0)


def contrasts(values: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Measure, on each metric, P(above) − P(below) for a product in each segment against one outside it.

    This is the rank-biserial correlation: from −1 to 1, whatever the metric's unit or tail.
    """
    rows, sizes = len(labels), np.bincount(labels, minlength=k)
    rank_sums = [np.bincount(labels, pd.Series(column).rank(), minlength=k) for column in values.T]
    return np.transpose((2 * np.array(rank_sums) / sizes - (rows + 1)) / (rows - sizes))


def number_formats(column: np.ndarray, in_percent: bool) -> tuple[str, str]:
    """Choose how to write a column's values and its averages: in per cent, or with its own decimals."""
    values = column[np.isfinite(column)]
    size = np.median(np.abs(values[values != 0])) if values.any() else 1.0
    if in_percent:
        return (spec := f".{max(2, _decimals_for(100 * size) - 1)}%"), spec
    if np.isin(values, (0, 1)).all():
        return ".0f", ".2%"
    digits = _decimals_for(size)
    own = next((d for d in (0, 1, 2) if np.array_equal(values, values.round(d))), max(2, digits))
    return f",.{own}f", f",.{max(own, digits)}f"


def _decimals_for(size: float) -> int:
    """Count the decimals that show three digits of a number."""
    return max(0, 2 - int(np.floor(np.log10(size))))


def describe(
    dataset: SegmentsDataset, centres: np.ndarray, labels: np.ndarray, earlier: Sequence[str] = ()
) -> list[str]:
    """Write a phrase for each segment, such as "high order value, long dwell time, few visitors".

    `earlier` has the champion's words for each segment, or "". They stay for as long as they are true.
    """
    profiles = Profiles.of(dataset, labels)
    phrases = [
        _still_true(profiles, segment, old) or _phrase(profiles, segment, dataset.preprocessor.weight)
        for segment, old in enumerate(earlier or [""] * len(centres))
    ]
    alike = defaultdict(list)
    for segment, phrase in enumerate(phrases):
        alike[phrase].append(segment)
    for group in (group for group in alike.values() if len(group) > 1):
        known = ~np.isnan(profiles.means[group])
        j = np.lexsort((centres[group].var(axis=0), known.all(axis=0)))[-1]
        name = profiles.metrics[j].replace("_", " ")
        for segment in np.compress(known[:, j], group):
            mean = format(profiles.means[segment, j], profiles.mean_formats[j])
            phrases[segment] += f" ({name} about {_NO_FRACTION.sub('', mean)})"
    return phrases


def _phrase(profiles: Profiles, segment: int, weight: np.ndarray) -> str:
    traits = profiles.traits(segment)
    # Rounding lets the weights choose between traits that are about equally marked.
    strongest = np.lexsort((-weight[traits], -np.abs(profiles.contrasts[segment, traits]).round(1)))
    return ", ".join(profiles.words(segment, j) for j in traits[strongest][:_MOST_TRAITS]) or _MIDDLING


def _still_true(profiles: Profiles, segment: int, description: str) -> str | None:
    """Give the traits of an earlier description, less any figure after them, if they all hold."""
    true = "|".join(re.escape(profiles.words(segment, j)) for j in profiles.traits(segment, _STILL))
    found = re.fullmatch(rf"((?:{true})(?:, (?:{true}))*)(?: \(.+ about \S+\))?", description)
    return found[1] if found else None


def _trait(metric: str, above: bool) -> str:
    name = metric.replace("_", " ")
    words = re.findall(r"\w+", name.casefold()) or [""]
    low, high = "low", "high"
    if words[-1] in _COUNTS and "per" not in words:
        low, high = "few", "many"
    elif words[-1] in _DURATIONS:
        low, high = "short", "long"
    return f"{high if above else low} {name}"
