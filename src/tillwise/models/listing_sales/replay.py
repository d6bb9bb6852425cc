"""Slides a window along many rows at once, exactly, at the speed of matrix products.

b consecutive windows share all but b of their rows. Conditioning on the shared rows once leaves the same
problem with a window of b, so the work halves again and again until sliding row by row is cheap.
"""

import numpy as np
from numba import njit

from tillwise.models.listing_sales.cholesky import append, condition, drop_oldest, factorise, whiten
from tillwise.models.listing_sales.kernels import Kernel

_SMALL_WINDOW = 64


def replay(kernel: Kernel, ridge: float, x: np.ndarray, targets: np.ndarray, window: int) -> np.ndarray:
    """The surprise of each row from `window` on, given the `window` rows before it."""
    block = window // 2  # the fewest operations a row
    matrix = np.zeros((window + block, window + block))
    matrix[block:, block:] = kernel(x[:window], x[:window])
    surprises = []
    for start in range(0, len(x) - window, block):
        rows = slice(start, start + window + block)
        size = len(x[rows])
        matrix[:window, :window] = matrix[block:, block:]
        matrix[:size, window:size] = kernel(x[rows], x[rows][window:])
        np.fill_diagonal(matrix, 1 + ridge)
        surprises.append(_slide(matrix[:size, :size], targets[rows], window))
    return np.concatenate(surprises)


def _slide(matrix: np.ndarray, targets: np.ndarray, window: int) -> np.ndarray:
    """`replay` for the upper triangle of a covariance matrix, with at most `window` rows to predict."""
    steps = len(matrix) - window
    if steps < window:
        return _slide(*_without_shared_rows(matrix, targets, window), steps)
    if window <= _SMALL_WINDOW:
        return _slide_by_rows(np.ascontiguousarray(matrix), targets, window)
    early, late = slice(window + steps // 2), slice(steps // 2, None)
    return np.concatenate([_slide(matrix[half, half], targets[half], window) for half in (early, late)])


def _without_shared_rows(
    matrix: np.ndarray, targets: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that leave and the rows that arrive, given those that are in every window."""
    steps = len(matrix) - window
    leaving, shared, arriving = slice(steps), slice(steps, window), slice(window, None)
    factor = factorise(matrix[shared, shared])
    whitened = whiten(factor, np.vstack([matrix[leaving, shared], matrix[shared, arriving].T]).T)
    rest = np.zeros((2 * steps, 2 * steps))
    rest[:steps, :steps] = matrix[leaving, leaving]
    rest[:steps, steps:] = matrix[leaving, arriving]
    rest[steps:, steps:] = matrix[arriving, arriving]
    explained = whitened.T @ whiten(factor, targets[shared])
    return condition(rest, whitened), np.vstack([targets[leaving], targets[arriving]]) - explained


@njit(cache=True)
def _slide_by_rows(matrix: np.ndarray, targets: np.ndarray, window: int) -> np.ndarray:
    factor, z = np.zeros((window + 1, window + 1)), np.zeros((window + 1, 2))
    surprises = np.empty((len(matrix), 3))
    for row in range(len(matrix)):
        likeness = matrix[max(0, row - window) : row, row].copy()
        surprise = append(factor, z, likeness, targets[row, 0], targets[row, 1], matrix[row, row])
        surprises[row, 0], surprises[row, 1], surprises[row, 2] = surprise
        if row >= window:
            drop_oldest(factor, z, window + 1)
    return surprises[window:]
