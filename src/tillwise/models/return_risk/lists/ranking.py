"""The best few columns of each row, gathered block by block."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
from scipy import sparse

from tillwise.models.return_risk.lists.factored import CELLS, blocks
from tillwise.models.return_risk.lists.kernels import Csr, csr, keep_best

COLUMNS_IN_BLOCK = 64  # few enough for a block's table to stay in cache
_LEAST_COLUMNS_FOR_THREAD = 512
_MOST_THREADS = 8  # each holds a ranking of its own


@dataclass(frozen=True)
class Ranking:
    """`barred`, which both builders take, has the shape of the scores and marks those not to be listed."""

    scores: np.ndarray  # best first
    found: np.ndarray  # their columns, and -1 past the end of a short list

    @classmethod
    def _empty(cls, rows: int, length: int) -> Self:
        return cls(np.full((rows, length), -np.inf), np.full((rows, length), -1))

    @classmethod
    def by_rows(
        cls, score: Callable[[slice], np.ndarray], barred: sparse.csr_array, length: int, width: int
    ) -> Self:
        """`score` gives some rows in full, and needs `width` cells of room for each."""
        ranking = cls._empty(barred.shape[0], length)
        for rows in blocks(barred.shape[0], CELLS // width):
            scores = np.ascontiguousarray(score(rows), dtype=np.float64)
            each = csr(sparse.eye_array(len(scores), format="csr"))
            keep_best(each, scores, 0, csr(barred[rows]), ranking.scores[rows], ranking.found[rows])
        return ranking

    @classmethod
    def by_columns(
        cls, weights: Csr, table: Callable[[np.ndarray], np.ndarray], barred: sparse.csr_array, length: int
    ) -> Self:
        """`weights @ table(columns)` gives some columns in full. Threads take a run of columns each."""
        (rows, count), not_listed = barred.shape, csr(barred)

        def rank(columns: np.ndarray) -> Ranking:
            ranking = cls._empty(rows, length)
            for block in blocks(len(columns), COLUMNS_IN_BLOCK):
                keep_best(
                    weights,
                    table(columns[block]),
                    columns[block.start],
                    not_listed,
                    ranking.scores,
                    ranking.found,
                )
            return ranking

        threads = min(numba.config.NUMBA_NUM_THREADS, _MOST_THREADS, 1 + count // _LEAST_COLUMNS_FOR_THREAD)
        with ThreadPoolExecutor(threads) as pool:
            runs = list(pool.map(rank, np.array_split(np.arange(count), threads)))
        scores, found = np.hstack([run.scores for run in runs]), np.hstack([run.found for run in runs])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :length]
        return cls(np.take_along_axis(scores, best, axis=1), np.take_along_axis(found, best, axis=1))
