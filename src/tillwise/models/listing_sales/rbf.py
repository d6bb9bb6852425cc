"""f(x) = m + Σ β_i φ(‖x − x_i‖) with (A + λI) β = y − m, over the latest rows of a stream.

Variances are those of the Gaussian process with the same mean, noise included, up to a common factor.
"""

import numpy as np

from tillwise.models.listing_sales import cholesky
from tillwise.models.listing_sales.kernels import Kernel
from tillwise.models.listing_sales.replay import replay

_BLOCK = 512  # rows at a time, which bounds the memory of kernel matrices


class RBF:
    """Holds up to `capacity` rows, then drops the oldest for each new one.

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
        """The mean and variance at each row."""
        self._factor_held_rows()
        centred = self._centred()
        mean, variance = np.empty((2, len(x)))
        for start in range(0, len(x), _BLOCK):
            rows = slice(start, start + _BLOCK)
            whitened = cholesky.whiten(self._factor, self.kernel(x[rows], self.x).T)
            mean[rows] = self.mean + centred @ whitened
            variance[rows] = 1 + self.ridge - np.einsum("ij,ij->j", whitened, whitened)
        return mean, variance

    def predict_mean(self, x: np.ndarray) -> np.ndarray:
        """O(n) a row, where the variance costs O(n²)."""
        self._factor_held_rows()
        beta = cholesky.unwhiten(self._factor, self._centred())
        blocks = np.array_split(x, len(x) // _BLOCK + 1)
        return self.mean + np.concatenate([self.kernel(block, self.x) @ beta for block in blocks])

    def predict_one(self, x: np.ndarray) -> float:
        self._factor_held_rows()
        of_y, of_one, _ = cholesky.explain(self._factor, self._z, self.kernel(x[None], self.x)[0])
        return of_y + self.mean * (1 - of_one)

    def learn_one(self, x: np.ndarray, y: float) -> tuple[float, float]:
        """Learn a row in O(n²), and return the mean and variance that were predicted for it."""
        self._factor_held_rows()
        self._reserve(len(self.y) + 1)
        likeness = self.kernel(x[None], self.x)[0]
        y_left, one_left, variance = cholesky.append(self._factor, self._z, likeness, y, 1 + self.ridge)
        mean = y - y_left + self.mean * one_left
        if full := len(self.y) == self.capacity:
            cholesky.drop_oldest(self._factor, self._z, self.capacity + 1)
        self.x, self.y = np.concatenate([self.x[full:], x[None]]), np.concatenate([self.y[full:], [y]])
        self._factored = len(self.y)
        return mean, variance

    def learn(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same as `learn_one` on each row in turn."""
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
        """U⁻ᵀ(y − m)."""
        return self._z[: len(self.y)] @ (1, -self.mean)

    def _grow(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        new = slice(len(self.y), len(self.y) + len(y))
        self.x, self.y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        self._factor_held_rows()
        pivots = self._factor.diagonal()[new]
        return self._foreseen(self.y, np.column_stack([self._z[new] * pivots[:, None], pivots**2]))

    def _slide(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        surprises = replay(self.kernel, self.ridge, x, _targets(y), self.capacity)
        self.hold(x, y)
        return self._foreseen(y, surprises)

    def _foreseen(self, y: np.ndarray, surprises: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance predicted for each of the last rows of `y`, from their surprises."""
        new = slice(len(y) - len(surprises), None)
        y_left, one_left, variance = surprises.T
        return y[new] - y_left + means_before(y, self.capacity)[new] * one_left, variance

    def _factor_held_rows(self) -> None:
        """Border the factor, a block at a time, with the rows that it lacks."""
        self._reserve(len(self.y))
        while self._factored < len(self.y):
            old, new = slice(self._factored), slice(self._factored, min(self._factored + _BLOCK, len(self.y)))
            whitened = cholesky.whiten(self._factor, self.kernel(self.x[new], self.x[old]).T)
            matrix = self.kernel(self.x[new], self.x[new])
            np.fill_diagonal(matrix, 1 + self.ridge)
            corner = cholesky.factorise(cholesky.condition(matrix, whitened))
            self._factor[old, new], self._factor[new, new] = whitened, corner
            self._z[new] = cholesky.whiten(corner, _targets(self.y[new]) - whitened.T @ self._z[old])
            self._factored = new.stop

    def _reserve(self, rows: int) -> None:
        if rows > len(self._z):
            size, kept = min(self.capacity + 1, rows + rows // 4 + 16), slice(self._factored)
            factor, z = np.zeros((size, size)), np.zeros((size, 2))
            factor[kept, kept], z[kept] = self._factor[kept, kept], self._z[kept]
            self._factor, self._z = factor, z


def means_before(y: np.ndarray, window: int) -> np.ndarray:
    """For each row, the mean of up to `window` rows before it. Zero for the first."""
    totals, row = np.concatenate([[0], y.cumsum()]), np.arange(len(y))
    count = np.minimum(row, window)
    return (totals[row] - totals[row - count]) / np.maximum(count, 1)


def _targets(y: np.ndarray) -> np.ndarray:
    return np.column_stack([y, np.ones(len(y))])
