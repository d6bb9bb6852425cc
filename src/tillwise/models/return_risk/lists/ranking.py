"""The best few columns of each row, gathered block by block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tillwise.models.return_risk.lists.factored import CELLS, blocks
from tillwise.models.return_risk.lists.kernels import Csr, csr, keep_best


@dataclass(frozen=True)
class Ranking:
    scores: np.ndarray  # best first
    found: np.ndarray  # their columns, and -1 past the end of a short list
    barred: sparse.csr_array  # cells that may not be listed

    @classmethod
    def empty(cls, barred: sparse.csr_array, length: int) -> Self:
        shape = barred.shape[0], length
        return cls(np.full(shape, -np.inf, np.float32), np.full(shape, -1), barred)

    @classmethod
    def by_rows(
        cls, score: Callable[[slice], np.ndarray], barred: sparse.csr_array, length: int, width: int
    ) -> Self:
        """`score` gives some rows in full, and needs `width` cells of room for each."""
        ranking = cls.empty(barred, length)
        for rows in blocks(barred.shape[0], max(1, CELLS // width)):
            scores = np.ascontiguousarray(score(rows), dtype=np.float64)
            each = csr(sparse.eye_array(len(scores), format="csr"))
            keep_best(each, scores, 0, csr(barred[rows]), ranking.scores[rows], ranking.found[rows])
        return ranking

    def merge(self, weights: Csr, table: np.ndarray, first: int) -> None:
        """Takes in `weights @ table`: the scores of every row, for the columns from `first` on."""
        keep_best(weights, table, first, csr(self.barred), self.scores, self.found)
