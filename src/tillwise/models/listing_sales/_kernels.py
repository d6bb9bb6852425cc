"""The compiled loops: distances, Cholesky updates, the lattice filter, least squares and running maxima.

`rbf` explains `factor`, `z`, `k_star` and innovations. A factor sits in the top left corner of a larger
array, and has zeros below its diagonal.
"""

import numpy as np
from numba import njit

GROUP = 4  # rows that go through the lattice together: a to d in `lattice`
_TILE = 16  # earlier rows that stay in cache while every group meets them

# Fused arithmetic that still honours NaN, and no check for zero at each division by a pivot.
_fused = njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")


@njit(cache=True, nogil=True)
def distances(rows: np.ndarray, columns: np.ndarray, scales: np.ndarray, numbers: int) -> np.ndarray:
    """Measure from each of `rows` to each of `columns`, as `Kernel` says."""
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


@_fused
def project(factor: np.ndarray, z: np.ndarray, k_star: np.ndarray) -> tuple[float, float, float]:
    """Find what the held rows explain of a new row's y, 1 and variance. Whitens `k_star` in place."""
    size = len(k_star)
    of_y = of_one = of_variance = 0.0
    for i in range(size):
        k_star[i] = weight = k_star[i] / factor[i, i]
        row, rest = factor[i, i + 1 : size], k_star[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= weight * row[j]
        of_y += weight * z[i, 0]
        of_one += weight * z[i, 1]
        of_variance += weight * weight
    return of_y, of_one, of_variance


@_fused
def append(
    factor: np.ndarray, z: np.ndarray, k_star: np.ndarray, y: float, variance: float
) -> tuple[float, float, float]:
    """Border the factor with a new row, the paper's (6), and return that row's innovation."""
    size = len(k_star)
    of_y, of_one, of_variance = project(factor, z, k_star)
    y, one, variance = y - of_y, 1 - of_one, variance - of_variance  # the variance is 1 / Z in (8)
    for i in range(size):
        factor[i, size] = k_star[i]
    factor[size, size] = pivot = np.sqrt(variance)
    z[size, 0], z[size, 1] = y / pivot, one / pivot
    return y, one, variance


@_fused
def drop_oldest(factor: np.ndarray, z: np.ndarray, size: int) -> None:
    """Fold the first row into the others by Givens rotations, moving each up and left by one.

    Rotations do not magnify rounding, and every entry leaves after `size` drops, so errors cannot build up.
    """
    spill, z_spill = factor[0, 1:size].copy(), z[0].copy()
    for i in range(1, size):
        row, moved, rest = factor[i, i:size], factor[i - 1, i - 1 : size - 1], spill[i - 1 :]
        length = np.sqrt(row[0] ** 2 + rest[0] ** 2)
        cos, sin = row[0] / length, rest[0] / length
        for j in range(len(row)):
            moved[j], rest[j] = cos * row[j] + sin * rest[j], cos * rest[j] - sin * row[j]
        for j in range(2):
            z[i - 1, j], z_spill[j] = cos * z[i, j] + sin * z_spill[j], cos * z_spill[j] - sin * z[i, j]


@_fused
def lattice(
    gram: np.ndarray, start: int, ring: np.ndarray, forward: np.ndarray, backward: np.ndarray, window: int
) -> None:
    """Pass the rows from `start` through the lattice filter, which leaves their innovations in `forward`.

    A row's forward residual is its y, 1 and variance, less what the earlier rows met so far explain. Its
    backward residual is the same, less what the later rows explain. A new row meets the `window` rows before
    it, latest first, and each meeting takes the share of either residual out of the other.

    The same reflection updates the two residuals' covariances with all still earlier rows. `gram` has those
    of the forward residuals, latest column first. `ring` has those of the backward ones, nearest row first.
    """
    last = start + len(gram) - 1  # the row in the first column of `gram`
    p, q = np.zeros(GROUP), np.zeros(GROUP)  # the reflection coefficients, forward and backward
    for n in range(len(gram)):
        own, covariances = ring[(start + n) % len(ring)], gram[n, len(gram) - n :][: len(ring)]
        for j in range(len(covariances)):
            own[j] = covariances[j]
    for tile in range(0, gram.shape[1], _TILE):
        for first in range(start, last, GROUP):
            group, end = gram[first - start :], last - max(0, first - window) + 1
            a, b, c, d = group[0], group[1], group[2], group[3]
            for column in range(max(tile, last - first - GROUP + 2), min(tile + _TILE, end)):
                early = last - column
                y, one, variance = backward[early, 0], backward[early, 1], backward[early, 2]
                for n in range(GROUP):
                    late, shared = first + n, group[n, column]
                    p[n] = q[n] = 0
                    if 0 < late - early <= window:
                        new_y, new_one, left = forward[late, 0], forward[late, 1], forward[late, 2]
                        p[n], q[n] = -shared / variance, -shared / left
                        forward[late, 0], forward[late, 1] = new_y + p[n] * y, new_one + p[n] * one
                        forward[late, 2] = left + p[n] * shared
                        y, one, variance = y + q[n] * new_y, one + q[n] * new_one, variance + q[n] * shared
                backward[early, 0], backward[early, 1], backward[early, 2] = y, one, variance
                pa, pb, pc, pd, qa, qb, qc, qd = p[0], p[1], p[2], p[3], q[0], q[1], q[2], q[3]
                # Unsigned indices cannot count from the end, and without that check the loop is vectorised.
                slot, offset = np.uint64(early % len(ring)), np.uint64(column + 1)
                for j in range(np.uint64(end - column - 1)):
                    i, theirs = offset + j, ring[slot, j]
                    a[i], theirs = a[i] + pa * theirs, theirs + qa * a[i]
                    b[i], theirs = b[i] + pb * theirs, theirs + qb * b[i]
                    c[i], theirs = c[i] + pc * theirs, theirs + qc * c[i]
                    d[i], ring[slot, j] = d[i] + pd * theirs, theirs + qd * d[i]


@njit(cache=True)
def recursive_least_squares(design: np.ndarray, y: np.ndarray, drift: float) -> np.ndarray:
    """Predict each row and then learn it, with weights that take a random walk of variance `drift`."""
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


@njit(cache=True)
def two_largest(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Give the positions of the largest value and the next in each stretch, or −1. Stretches move forward."""
    found = np.empty((2, len(stops)), np.int64)
    first, second, scanned = -1, -1, 0
    for n in range(len(stops)):
        if min(first, second) < starts[n]:
            first, second, scanned = -1, -1, starts[n]
        for i in range(scanned, stops[n]):
            if first < 0 or values[i] >= values[first]:
                first, second = i, first
            elif second < 0 or values[i] >= values[second]:
                second = i
        found[0, n], found[1, n], scanned = first, second, stops[n]
    return found
