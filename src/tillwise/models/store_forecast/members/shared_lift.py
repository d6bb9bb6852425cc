"""How a plan moves the sales of all products alike, which is all that is known of it for a new one."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tillwise.models.store_forecast.effects import MAX_LEVELS, Blocks
from tillwise.models.store_forecast.members.history import History

FITTED_CELLS = 100_000
STEADY = 0.7  # a planned number describes its product, as a price does, if its swing is below this


@dataclass(frozen=True)
class SharedLift:
    """Slopes of log units on the planned numbers, and then on some labels."""

    levels: list[tuple[int, int]] = field(default_factory=list)  # a category and a label's code
    slopes: list[float] = field(default_factory=list)
    reaches: list[tuple[float, float]] = field(default_factory=list)  # the least and most that each term was
    usual: float = 1.0  # the mean lift, which the level of a selling product already holds

    @classmethod
    def fit(cls, history: History) -> Self:
        blocks, covariates = Blocks.of(history), history.encoding.covariates
        if not (blocks.count and covariates.names):
            return cls()
        columns, rng = blocks.columns, np.random.default_rng(0)
        series = history.sample(FITTED_CELLS // (columns.stop - columns.start), rng)
        units, labels = history.units[series, columns], history.panel.labels[series, columns]
        levels = [
            (index, int(code))
            for index, category in enumerate(covariates.categories)
            if len(category.levels) <= MAX_LEVELS
            for code in np.bincount(labels[..., index].ravel()).argsort()[:-1]  # beside the commonest
            if (labels[..., index] == code).any()
        ]
        terms = _terms(history, series, columns, levels)
        if not (terms and (units > 0).any()):
            return cls()
        slope, _, high = blocks.regress(terms, units).T
        # A slope counts by how far it stands out from its own noise.
        slopes = np.nan_to_num(slope**3 / (slope**2 + (high - slope) ** 2 + 1e-12))
        logs = np.tensordot(slopes, terms, 1)
        reaches = [(float(term.min()), float(term.max())) for term in terms]
        return cls(levels, slopes.tolist(), reaches, float(np.exp(logs[~np.isnan(units)]).mean()))

    def ahead(self, history: History, series: np.ndarray) -> np.ndarray | float:
        """Give the lift [series, horizon] over the level of a product that follows the usual plan."""
        if not self.slopes:
            return 1.0
        terms = _terms(history, series, slice(history.length, len(history.periods)), self.levels)
        seen = [term.clip(*reach) for term, reach in zip(terms, self.reaches, strict=True)]
        return np.exp(np.tensordot(self.slopes, seen, 1)) / self.usual


def steady_numbers(history: History) -> list[bool]:
    return [number.swing < STEADY for number in history.encoding.covariates.numbers]


def _terms(
    history: History, series: np.ndarray, columns: slice, levels: list[tuple[int, int]]
) -> list[np.ndarray]:
    """Give each term as [series, period]. A price counts by how far it is from the series' own median."""
    numbers, labels = history.panel.numbers[series, columns], history.panel.labels[series, columns]
    numbers = numbers - np.median(numbers, axis=1, keepdims=True) * steady_numbers(history)
    return [*np.moveaxis(numbers, -1, 0), *((labels[..., index] == code) * 1.0 for index, code in levels)]
