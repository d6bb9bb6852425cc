"""Radial kernels over rows that hold numbers first and then category codes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit


class Shape(NamedTuple):
    """φ as a function of the distance r, and dφ/d(r²) as a function of r and φ. Every φ(0) is 1."""

    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray, np.ndarray], np.ndarray]


SHAPES = {
    # Its slope is unbounded at r = 0, where no scale can change the distance anyway.
    "matern12": Shape(lambda r: np.exp(-r), lambda r, phi: -phi / np.where(r > 0, 2 * r, np.inf)),
    "matern32": Shape(lambda r: (1 + r) * np.exp(-r), lambda r, phi: -phi / (2 + 2 * r)),
    "matern52": Shape(
        lambda r: (1 + r + r * r / 3) * np.exp(-r), lambda r, phi: -phi * (1 + r) / (6 + 6 * r + 2 * r * r)
    ),
    "gaussian": Shape(lambda r: np.exp(-r * r), lambda r, phi: -phi),
    "inverse_multiquadric": Shape(lambda r: 1 / np.sqrt(1 + r * r), lambda r, phi: -phi * phi * phi / 2),
}


@dataclass(frozen=True)
class Kernel:
    """r² = Σ (s_j · gap_j)², where the gap between two categories is 1 if they differ and else 0.

    That is the Euclidean distance of one-hot columns, without a list of levels: a category that first
    appears late in the stream is like itself and unlike the rest.
    """

    name: str
    scales: np.ndarray
    numbers: int  # how many leading features are numbers

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return _distances(np.ascontiguousarray(rows), others.T.copy(), self.scales, self.numbers)

    def __call__(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return SHAPES[self.name].value(self.distances(rows, others))


@njit(cache=True, nogil=True)
def _distances(rows: np.ndarray, columns: np.ndarray, scales: np.ndarray, numbers: int) -> np.ndarray:
    # Gaps are taken one by one: expanding the square would put repeated rows 1e-8 apart.
    result = np.zeros((len(rows), columns.shape[1]))
    for i in range(len(rows)):
        total = result[i]
        for feature in range(len(scales)):
            ours, theirs, weight = rows[i, feature], columns[feature], scales[feature] ** 2
            if feature < numbers:
                for j in range(len(total)):
                    total[j] += weight * (ours - theirs[j]) ** 2
            else:
                for j in range(len(total)):
                    total[j] += weight * (ours != theirs[j])
        for j in range(len(total)):
            total[j] = np.sqrt(total[j])
    return result
