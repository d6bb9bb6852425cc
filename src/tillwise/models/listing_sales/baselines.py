"""Simpler ways to predict log1p(sales) for each row from the rows before it."""

import numpy as np
from numba import njit

from tillwise.models.listing_sales.kernels import Kernel
from tillwise.models.listing_sales.rbf import RBF, means_before

_NEIGHBOURS = 10
_BLOCK = 256
_LEVELS = 40  # one-hot columns, shared among the categories
_DRIFTS = (0.0, 1e-5, 1e-4, 1e-3)


def baselines(rbf: RBF, x: np.ndarray, y: np.ndarray, start: int) -> dict[str, np.ndarray]:
    """Predictions for the rows from `start` on. `rbf` is the model as it stood there."""
    return {
        "running_mean": means_before(y, len(y))[start:],
        "online_linear": online_linear(x, y, start, rbf.kernel.numbers),
        "nearest_neighbours": nearest_neighbours(rbf.kernel, x, y, start, rbf.capacity),
        "never_updated": rbf.predict_mean(x[start:]),
    }


def online_linear(x: np.ndarray, y: np.ndarray, start: int, numbers: int) -> np.ndarray:
    """Recursive least squares, with weights that may drift as fast as suited the rows before `start`."""
    columns = [np.ones((len(y), 1)), x[:, :numbers]]
    for codes in x[:, numbers:].T:
        levels, counts = np.unique(codes[:start], return_counts=True)
        commonest = np.argsort(-counts)[: max(2, _LEVELS // (x.shape[1] - numbers))]
        columns.append(codes[:, None] == levels[commonest])
    design, centred = np.ascontiguousarray(np.hstack(columns)), y - y[:start].mean()

    def misfit(drift: float) -> float:
        return np.square(_least_squares(design[:start], centred[:start], drift) - centred[:start]).sum()

    return y[:start].mean() + _least_squares(design, centred, min(_DRIFTS, key=misfit))[start:]


@njit(cache=True)
def _least_squares(design: np.ndarray, y: np.ndarray, drift: float) -> np.ndarray:
    weights, covariance, predicted = np.zeros(design.shape[1]), np.eye(design.shape[1]), np.empty(len(y))
    for row in range(len(y)):
        gain = covariance @ design[row]
        variance = 1 + gain @ design[row]
        predicted[row] = weights @ design[row]
        for i in range(len(gain)):
            weights[i] += gain[i] / variance * (y[row] - predicted[row])
            for j in range(len(gain)):
                covariance[i, j] -= gain[i] * gain[j] * (1 / variance)
            covariance[i, i] += drift
    return predicted


def nearest_neighbours(kernel: Kernel, x: np.ndarray, y: np.ndarray, start: int, window: int) -> np.ndarray:
    """The mean of the nearest rows in the window, by the model's own distance."""
    predicted = []
    for first in range(start, len(y), _BLOCK):
        rows, earlier = slice(first, first + _BLOCK), slice(max(0, first - window), first + _BLOCK)
        distances = kernel.distances(x[rows], x[earlier])
        age = first + np.arange(len(distances))[:, None] - earlier.start - np.arange(distances.shape[1])
        distances[(age < 1) | (age > window)] = np.inf
        predicted.append(y[earlier][distances.argpartition(_NEIGHBOURS - 1)[:, :_NEIGHBOURS]].mean(axis=1))
    return np.concatenate(predicted)
