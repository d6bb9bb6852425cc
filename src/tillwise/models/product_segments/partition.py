"""Exact arithmetic on one partition of the points."""

from typing import NamedTuple

import numba
import numpy as np

_MOST_PASSES = 1000


class Partition(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray  # positions in `centres`
    objective: float  # the sum of squared distances from each point to its centre


@numba.njit(cache=True, inline="always")
def _distance(points: np.ndarray, i: int, centres: np.ndarray, k: int) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        total += (points[i, j] - centres[k, j]) ** 2
    return total


@numba.njit(cache=True)
def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    labels = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        least = np.inf
        for k in range(len(centres)):
            distance = _distance(points, i, centres, k)
            if distance < least:
                least, labels[i] = distance, k
    return labels


def by_rows(array: np.ndarray) -> np.ndarray:
    """The one layout that the kernels are given, so that numba compiles each of them once."""
    return np.require(array, float, ("C", "W"))


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return _nearest(by_rows(points), by_rows(centres))


@numba.njit(cache=True)
def _summarise(points: np.ndarray, labels: np.ndarray, segments: int) -> tuple[np.ndarray, float]:
    centres, sizes = np.zeros((segments, points.shape[1])), np.zeros(segments)
    for i in range(len(points)):
        sizes[labels[i]] += 1
        for j in range(points.shape[1]):
            centres[labels[i], j] += points[i, j]
    for k in range(segments):
        for j in range(points.shape[1]):
            centres[k, j] /= max(sizes[k], 1)
    objective = 0.0
    for i in range(len(points)):
        objective += _distance(points, i, centres, labels[i])
    return centres, objective


def summarise(points: np.ndarray, labels: np.ndarray, segments: int) -> Partition:
    """The partition that `labels` make, with each segment's mean as its centre."""
    centres, objective = _summarise(points, labels, segments)
    return Partition(centres, labels, objective)


@numba.njit(cache=True, error_model="numpy")
def _transfer(points: np.ndarray, labels: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> int:
    moved = 0
    for i in range(len(points)):
        old = new = labels[i]
        if sizes[old] == 1:
            continue
        # The margin keeps rounding error from passing a point back and forth.
        least = sizes[old] / (sizes[old] - 1) * _distance(points, i, centres, old) * (1 - 1e-12) - 1e-28
        for k in range(len(centres)):
            cost = sizes[k] / (sizes[k] + 1) * _distance(points, i, centres, k)
            if cost < least and k != old:
                least, new = cost, k
        if new != old:
            labels[i] = new
            sizes[old] -= 1
            sizes[new] += 1
            moved += 1
            for j in range(points.shape[1]):
                centres[old, j] -= (points[i, j] - centres[old, j]) / sizes[old]
                centres[new, j] += (points[i, j] - centres[new, j]) / sizes[new]
    return moved


def hartigan(points: np.ndarray, centres: np.ndarray) -> Partition:
    """Move single points while that lowers the objective, allowing for how the two means shift.

    Leaving segment a saves n_a / (n_a − 1) |x − c_a|², and joining b costs n_b / (n_b + 1) |x − c_b|².
    This escapes optima that trap k-means, and fills an empty segment, since joining one is free.
    """
    segments = len(centres)
    centres, labels, _ = summarise(points, nearest(points, centres), segments)
    sizes = np.bincount(labels, minlength=segments).astype(float)
    for _ in range(_MOST_PASSES):
        if not _transfer(points, labels, centres, sizes):
            break
    return summarise(points, labels, segments)
