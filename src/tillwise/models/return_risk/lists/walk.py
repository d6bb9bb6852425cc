"""The walk's fixed point, i = (I − αβ SᵀS)⁻¹ r, for any number of restart vectors r."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from tillwise.models.return_risk.lists.kernels import csr, there_and_back

MOST_TO_FACTORISE = 6000  # returned products: 288 MB
TOLERANCE = 1e-9
# About how many times faster LAPACK multiplies than a sparse loop does.
_DENSE_ADVANTAGE = 16


def inverse(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 where there are none: a node without returns gets a zero row."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def scaled(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray | None = None) -> sparse.csr_array:
    """diag(rows) @ matrix @ diag(columns)"""
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    if columns is not None:
        data *= columns[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


class Walk:
    def __init__(self, returns: sparse.csr_array, damping: float) -> None:
        """`returns` is W, customers by products, and `damping` is αβ."""
        self.damping = damping
        self.graph = scaled(returns, inverse(returns.sum(axis=1)) ** 0.5, inverse(returns.sum(axis=0)) ** 0.5)
        # The walk never reaches a product without returns, whose score is just its restart.
        self._reached = np.unique(returns.indices)
        self._core = self.graph[np.flatnonzero(np.diff(returns.indptr))][:, self._reached]
        root = np.sqrt(1 - damping)
        contraction = max((1 - root) / (1 + root), TOLERANCE)
        self._steps = int(np.ceil(np.log(TOLERANCE / 2) / np.log(contraction)))
        size = len(self._reached)
        cheaper = size**2 < _DENSE_ADVANTAGE * 4 * self._steps * self._core.nnz
        self.factorised = cheaper and size <= MOST_TO_FACTORISE

    def solve(self, restarts: np.ndarray) -> np.ndarray:
        """A column of scores for each column of `restarts`."""
        scores, reached = restarts.copy(), restarts[self._reached]
        scores[self._reached] = self._inverse @ reached if self.factorised else self._iterate(reached)
        return scores

    def columns(self, products: np.ndarray) -> np.ndarray:
        """Those columns of the inverse, which is symmetric."""
        columns = np.zeros((self.graph.shape[1], len(products)))
        columns[products, np.arange(len(products))] = 1
        reached = np.flatnonzero(np.isin(products, self._reached))
        block = np.ix_(self._reached, reached)
        if self.factorised:
            columns[block] = self._inverse[np.searchsorted(self._reached, products[reached])].T
        else:
            columns[block] = self._iterate(columns[block])
        return columns

    @cached_property
    def _inverse(self) -> np.ndarray:
        system = (-self.damping * (self._core.T @ self._core)).toarray()
        system[np.diag_indices_from(system)] += 1
        return np.ascontiguousarray(
            linalg.inv(system, overwrite_a=True, check_finite=False, assume_a="pos").T
        )

    def _iterate(self, restarts: np.ndarray) -> np.ndarray:
        """Chebyshev iteration. The spectrum lies in [1 − αβ, 1], so the steps needed are known in advance,
        and a column's answer does not depend on the columns beside it."""
        core, centre = csr(self._core), 1 - self.damping / 2
        radius = self.damping / 2 / centre
        start = np.ascontiguousarray(restarts) / centre
        previous, current, weight = np.zeros_like(start), start, 2.0
        for _ in range(self._steps - 1):
            weight = 1 / (1 - radius**2 * weight / 4)
            following = there_and_back(core, current)
            following *= 2
            following -= current
            following *= radius
            following += start
            following -= previous
            following *= weight
            following += previous
            previous, current = current, following
        return current
