"""Radial basis function (RBF) regression over the latest rows of a stream, updated without refits.

The method and the equation numbers are from 侯蓉, 基于径向基函数的在线学习算法在淘宝商铺营销预测中的应用,
§1. The paper has neither the ridge λ nor m, the mean of y over the rows held.

    f(x) = m + Σ_i β_i φ(‖x − x_i‖)                       (1)
    (A + λI) β = y − m,  with A_ij = φ(‖x_i − x_j‖)       (3), (5)
    A ← [[A, k*], [k*ᵀ, 1]] when a row arrives            (6)

k* is φ between a new row and each row held, the paper's H. Where the paper updates the inverse of A (8), this
updates the Cholesky factor in A + λI = UᵀU, and z = U⁻ᵀ[y, 1]. The column of ones lets m change for free,
since U⁻ᵀ(y − m) = z₀ − m z₁.

A row's *innovation* is what the rows held before it leave unexplained of its y and its 1, then its variance.
Variances are those of the Gaussian process with the same mean, noise included, up to a common factor.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from tillwise.errors import NonFiniteError
from tillwise.models.cpu import thread_count
from tillwise.models.listing_sales import _kernels

_BLOCK = 512  # rows at a time, which bounds the memory of kernel matrices
_LATTICE_BLOCK = 16 * _kernels.GROUP
_LATTICE_FLOATS = 2**27  # held by all threads together: 1 GiB
_SINGULAR = "The kernel matrix is singular. Raise ridge_factor, or lower width_factor."


class Basis(NamedTuple):
    """φ as a function of the distance r, and dφ/d(r²) as a function of r and φ. Every φ(0) is 1."""

    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray, np.ndarray], np.ndarray]


BASES = {
    # Its slope is unbounded at r = 0, where no scale can change the distance anyway.
    "matern12": Basis(lambda r: np.exp(-r), lambda r, phi: -phi / np.where(r > 0, 2 * r, np.inf)),
    "matern32": Basis(lambda r: (1 + r) * np.exp(-r), lambda r, phi: -phi / (2 + 2 * r)),
    "matern52": Basis(
        lambda r: (1 + r + r * r / 3) * np.exp(-r), lambda r, phi: -phi * (1 + r) / (6 + 6 * r + 2 * r * r)
    ),
    "gaussian": Basis(lambda r: np.exp(-r * r), lambda r, phi: -phi),
    "inverse_multiquadric": Basis(lambda r: 1 / np.sqrt(1 + r * r), lambda r, phi: -phi * phi * phi / 2),
}


@dataclass(frozen=True)
class Kernel:
    """φ(r) with r² = Σ (s_j · gap_j)², where two categories have a gap of 1 if they differ and else 0.

    That is the Euclidean distance of one-hot columns, without a list of levels: a category that first
    appears late in the stream is like itself and unlike the rest. With a `drift`, the gap between
    two rows' places in the stream counts too, so that recent rows say more.
    """

    name: str
    scales: np.ndarray
    numbers: int  # how many leading features are numbers
    drift: float = 0.0  # the scale of a gap of one place

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return _kernels.distances(np.ascontiguousarray(rows), others.T.copy(), self.scales, self.numbers)

    def __call__(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return BASES[self.name].value(self.distances(rows, others))

    def along(self, x: np.ndarray, rows: slice, others: slice) -> np.ndarray:
        """Give φ between two stretches of the stream `x`."""
        return self._at(
            x[rows], np.arange(*rows.indices(len(x))), x[others], np.arange(*others.indices(len(x)))
        )

    def after(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Give φ between the stream `x` and each of `rows`, were it the next."""
        return self._at(rows, np.full(len(rows), len(x)), x, np.arange(len(x)))

    def _at(self, rows: np.ndarray, places: np.ndarray, others: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        if not self.drift:
            return self(rows, others)
        placed = Kernel(self.name, np.append(self.drift, self.scales), self.numbers + 1)
        return placed(np.column_stack([places, rows]), np.column_stack([theirs, others]))


class RBF:
    """An RBF that holds up to `capacity` rows, then drops the oldest for each new one (§2.3).

    The rows are the whole state. Their factor is rebuilt when it is first needed.
    """

    def __init__(self, kernel: Kernel, ridge: float, capacity: int) -> None:
        self.kernel, self.ridge, self.capacity = kernel, ridge, capacity
        self.hold(np.empty((0, len(kernel.scales))), np.empty(0))

    def hold(self, x: np.ndarray, y: np.ndarray) -> None:
        """Replace the rows held with the latest of these."""
        self.x, self.y = x[-self.capacity :].copy(), y[-self.capacity :].copy()
        self._factor, self._z, self._factored = np.zeros((0, 0)), np.zeros((0, 2)), 0

    @property
    def mean(self) -> float:
        return self.y.sum() / max(1, len(self.y))

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance at each row."""
        self._factor_held_rows()
        centred = self._centred()
        mean, variance = np.empty((2, len(x)))
        for start in range(0, len(x), _BLOCK):
            rows = slice(start, start + _BLOCK)
            whitened = _whiten(self._factor, self.kernel.after(self.x, x[rows]).T)
            mean[rows] = self.mean + centred @ whitened
            variance[rows] = 1 + self.ridge - np.einsum("ij,ij->j", whitened, whitened)
        return mean, variance

    def predict_mean(self, x: np.ndarray) -> np.ndarray:
        """Give the mean alone, in O(n) a row, where the variance costs O(n²)."""
        self._factor_held_rows()
        beta = lapack.dtrtrs(self._factor[: len(self.y)].T, self._centred(), lower=True, trans=True)[0]  # (5)
        blocks = np.array_split(x, len(x) // _BLOCK + 1)
        return self.mean + np.concatenate(
            [self.kernel.after(self.x, block) @ beta for block in blocks]
        )  # (1)

    def predict_one(self, x: np.ndarray) -> float:
        self._factor_held_rows()
        of_y, of_one, _ = _kernels.project(self._factor, self._z, self.kernel.after(self.x, x[None])[0])
        return of_y + self.mean * (1 - of_one)

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance at each row held, as predicted from the others about the same m."""
        self._factor_held_rows()
        held = slice(len(self.y))
        inverse = lapack.dtrtri(self._factor[held, held].T, lower=True)[0]  # U⁻ᵀ
        precision = np.einsum("ij,ij->j", inverse, inverse)
        return self.y - self._centred() @ inverse / precision, 1 / precision

    def learn_one(self, x: np.ndarray, y: float) -> tuple[float, float]:
        """Learn a row in O(n²), and return the mean and variance that were predicted for it."""
        self._factor_held_rows()
        self.reserve(len(self.y) + 1)
        k_star = self.kernel.after(self.x, x[None])[0]
        y_left, one_left, variance = _kernels.append(self._factor, self._z, k_star, y, 1 + self.ridge)
        mean = y - y_left + self.mean * one_left
        if full := len(self.y) == self.capacity:
            _kernels.drop_oldest(self._factor, self._z, self.capacity + 1)
        self.x, self.y = np.concatenate([self.x[full:], x[None]]), np.concatenate([self.y[full:], [y]])
        self._factored = len(self.y)
        return mean, variance

    def learn(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Do as `learn_one` would on each row in turn, but faster."""
        room = self.capacity - len(self.y)
        mean, variance = np.empty((2, len(y)))
        if len(y[:room]):
            mean[:room], variance[:room] = self._grow(x[:room], y[:room])
        if len(y[room:]) >= 10 + self.capacity // 12:  # enough to pay for a fresh factor afterwards
            mean[room:], variance[room:] = self._slide(x[room:], y[room:])
        else:
            for row in range(room, len(y)):
                mean[row], variance[row] = self.learn_one(x[row], y[row])
        return mean, variance

    def _centred(self) -> np.ndarray:
        """Give U⁻ᵀ(y − m)."""
        return self._z[: len(self.y)] @ (1, -self.mean)

    def _grow(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        new = slice(len(self.y), len(self.y) + len(y))
        self.x, self.y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        self._factor_held_rows()
        pivots = self._factor.diagonal()[new]
        return self._predicted(self.y, np.column_stack([self._z[new] * pivots[:, None], pivots**2]))

    def _slide(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        innovations = sliding_innovations(self.kernel, self.ridge, x, _targets(y), self.capacity)
        self.hold(x, y)
        return self._predicted(y, innovations)

    def _predicted(self, y: np.ndarray, innovations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn the innovations of the last rows of `y` into the mean and variance predicted for each."""
        new = slice(len(y) - len(innovations), None)
        y_left, one_left, variance = innovations.T
        return y[new] - y_left + means_before(y, self.capacity)[new] * one_left, variance

    def _factor_held_rows(self) -> None:
        """Border the factor, a block at a time, with the rows that it lacks."""
        self.reserve(len(self.y))
        while self._factored < len(self.y):
            old, new = slice(self._factored), slice(self._factored, min(self._factored + _BLOCK, len(self.y)))
            whitened = _whiten(self._factor, self.kernel.along(self.x, new, old).T)
            matrix = self.kernel.along(self.x, new, new)
            np.fill_diagonal(matrix, 1 + self.ridge)
            if self._factored:  # the Schur complement, matrix − whitenedᵀ whitened, in the upper triangle
                matrix = blas.dsyrk(-1.0, whitened, 1.0, matrix.T, trans=True, lower=True, overwrite_c=True).T
            corner = cholesky(matrix)
            self._factor[old, new], self._factor[new, new] = whitened, corner
            self._z[new] = _whiten(corner, _targets(self.y[new]) - whitened.T @ self._z[old])
            self._factored = new.stop

    def reserve(self, rows: int) -> None:
        """Make room in the factor for this many rows, so that it need not be copied on the way."""
        if rows > len(self._z):
            size, kept = min(self.capacity + 1, rows + rows // 4 + 16), slice(self._factored)
            factor, z = np.zeros((size, size)), np.zeros((size, 2))
            factor[kept, kept], z[kept] = self._factor[kept, kept], self._z[kept]
            self._factor, self._z = factor, z


def sliding_innovations(
    kernel: Kernel, ridge: float, x: np.ndarray, targets: np.ndarray, window: int
) -> np.ndarray:
    """Find the innovation of each row from `window` on, given the `window` rows before it.

    A lattice filter (the Schur algorithm) does so exactly, in 2 × `window`² operations a row.
    """

    def filtered(rows: slice) -> np.ndarray:
        count = rows.stop - rows.start
        part, values = (np.pad(each[rows], [(0, -count % _kernels.GROUP), (0, 0)]) for each in (x, targets))
        forward = np.column_stack([values, np.full(len(part), 1 + ridge)])
        backward, ring = forward.copy(), np.zeros((window + _LATTICE_BLOCK,) * 2)
        for start in range(0, len(part), _LATTICE_BLOCK):
            stop = start + _LATTICE_BLOCK
            newest_first = slice(stop - 1, start - window - 1 if start > window else None, -1)
            gram = kernel.along(part, slice(start, stop), newest_first)
            _kernels.lattice(gram, start, ring, forward, backward, window)
        return forward[window:count]

    # Each thread fills a window of its own, and short windows spend most of their time in Python.
    threads = thread_count(min(len(x) // (window + 512), window // 100, _LATTICE_FLOATS // window**2))
    cuts = np.linspace(0, len(x) - window, threads + 1, dtype=int)
    with ThreadPoolExecutor(threads) as pool:
        innovations = np.concatenate(list(pool.map(filtered, map(slice, cuts, cuts[1:] + window))))
    if not (innovations[:, 2] > 0).all():
        raise NonFiniteError(_SINGULAR)
    return innovations


def means_before(y: np.ndarray, window: int) -> np.ndarray:
    """Give, for each row, the mean of up to `window` rows before it, and zero for the first."""
    totals, row = np.concatenate([[0], y.cumsum()]), np.arange(len(y))
    count = np.minimum(row, window)
    return (totals[row] - totals[row - count]) / np.maximum(count, 1)


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """Give U, from the upper triangle of `matrix`. LAPACK sees our row-major arrays transposed."""
    lower, failed_at = lapack.dpotrf(matrix.T, lower=True)
    if failed_at:
        raise NonFiniteError(_SINGULAR)
    return lower.T


def _whiten(factor: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give U⁻ᵀ values, for a factor with as many rows as `values`."""
    if not len(values):
        return values
    return lapack.dtrtrs(factor[: len(values)].T, values, lower=True)[0]


def _targets(y: np.ndarray) -> np.ndarray:
    return np.column_stack([y, np.ones(len(y))])
