"""A linear model of log sales beneath the RBF, which alone would pull the best sellers towards the mean."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

_PENALTIES = np.logspace(-1, 6, 15)
_LEVELS, _LEAST_ROWS = 40, 5  # the levels that get an effect, in all, and the rows that each needs


@dataclass(frozen=True)
class Trend:
    """A slope for each number, which leads the features, and an effect for each common level."""

    low: np.ndarray  # of each number: the line goes no further than the rows that it was fitted on
    high: np.ndarray
    features: np.ndarray  # of each level: its category's position, and its code
    codes: np.ndarray
    weights: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0), np.empty(0), np.empty(0, int), np.empty(0), np.empty(0))

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, numbers: int) -> Self:
        """Fit a ridge regression, with the penalty that generalised cross-validation prefers."""
        levels = [
            (rows, feature, code)
            for feature in range(numbers, x.shape[1])
            for code, rows in zip(*np.unique(x[:, feature], return_counts=True), strict=True)
            if rows >= _LEAST_ROWS
        ]
        _, features, codes = np.reshape(sorted(levels, reverse=True)[:_LEVELS], (-1, 3)).T
        trend = cls(
            x[:, :numbers].min(axis=0), x[:, :numbers].max(axis=0), features.astype(int), codes, y[:0]
        )
        design, centred = trend._design(x), y - y.mean()
        u, singular, vt = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
        along = u.T @ centred

        def cost(penalty: float) -> float:
            kept = singular**2 / (singular**2 + penalty)
            return np.square(centred - u @ (kept * along)).sum() / max(len(y) - 1 - kept.sum(), 1e-9) ** 2

        return replace(trend, weights=vt.T @ (singular / (singular**2 + min(_PENALTIES, key=cost)) * along))

    def __call__(self, x: np.ndarray) -> Any:
        return self._design(x) @ self.weights if len(self.weights) else 0.0

    def _design(self, x: np.ndarray) -> np.ndarray:
        numbers = x[..., : len(self.low)].clip(self.low, self.high)
        return np.concatenate([numbers, x[..., self.features] == self.codes], axis=-1)
