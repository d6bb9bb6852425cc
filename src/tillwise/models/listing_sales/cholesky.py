"""Keeps the factor of A + λI = UᵀU, and z = U⁻ᵀ[y, 1], as rows come and go.

Carrying a column of ones beside y lets the mean m change for free, since U⁻ᵀ(y − m) = z₀ − m z₁.
The *surprise* of a row is what the rows before it leave unexplained of its [y, 1], then its variance.
Factors sit in the top left corner of a larger array, and only their upper triangle is read.
"""

import numpy as np
from numba import njit
from scipy.linalg import blas, lapack

from tillwise.errors import NonFiniteError

SINGULAR = "The kernel matrix is singular. Raise ridge_factor, or lower width_factor."
# Fused arithmetic that still honours NaN, and no check for zero at each division by a pivot.
_compiled = njit(cache=True, fastmath={"contract", "reassoc", "arcp"}, error_model="numpy")


def factorise(matrix: np.ndarray) -> np.ndarray:
    """U, from the upper triangle of `matrix`. LAPACK sees our row-major arrays transposed."""
    lower, failed_at = lapack.dpotrf(matrix.T, lower=True)
    if failed_at:
        raise NonFiniteError(SINGULAR)
    return lower.T


def whiten(factor: np.ndarray, values: np.ndarray) -> np.ndarray:
    """U⁻ᵀ values, for a factor with as many rows as `values`."""
    if not len(values):
        return values
    return lapack.dtrtrs(factor[: len(values)].T, values, lower=True)[0]


def unwhiten(factor: np.ndarray, values: np.ndarray) -> np.ndarray:
    """U⁻¹ values."""
    return lapack.dtrtrs(factor[: len(values)].T, values, lower=True, trans=True)[0]


def condition(matrix: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """The upper triangle of the Schur complement, matrix − whitenedᵀ whitened. Overwrites `matrix`."""
    if not len(whitened):
        return matrix
    return blas.dsyrk(-1.0, whitened, 1.0, matrix.T, trans=True, lower=True, overwrite_c=True).T


@_compiled
def explain(factor: np.ndarray, z: np.ndarray, likeness: np.ndarray) -> tuple[float, float, float]:
    """What the held rows explain of a new row's y, 1 and variance. Whitens `likeness` in place."""
    size = len(likeness)
    of_y = of_one = of_variance = 0.0
    for i in range(size):
        likeness[i] = weight = likeness[i] / factor[i, i]
        row, rest = factor[i, i + 1 : size], likeness[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= weight * row[j]
        of_y += weight * z[i, 0]
        of_one += weight * z[i, 1]
        of_variance += weight * weight
    return of_y, of_one, of_variance


@_compiled
def append(
    factor: np.ndarray, z: np.ndarray, likeness: np.ndarray, y: float, variance: float
) -> tuple[float, float, float]:
    """Border the factor with a new row, and return that row's surprise."""
    size = len(likeness)
    of_y, of_one, of_variance = explain(factor, z, likeness)
    y, one, variance = y - of_y, 1 - of_one, variance - of_variance
    for i in range(size):
        factor[i, size] = likeness[i]
    factor[size, size] = pivot = np.sqrt(variance)
    z[size, 0], z[size, 1] = y / pivot, one / pivot
    return y, one, variance


@_compiled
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
