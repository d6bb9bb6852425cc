"""The best few columns of each row, gathered block by block."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from tillwise.models.return_risk.lists.factored import CELLS, blocks
from tillwise.models.return_risk.lists.kernels import LANES, Csr, csr, keep_best, padded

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

    def _merge(self, weights: Csr, table: np.ndarray, first: int, barred: Csr) -> None:
        keep_best(weights, padded(table), first, table.shape[1], barred, self.scores, self.found)

    @classmethod
    def by_rows(
        cls, score: Callable[[slice], np.ndarray], barred: sparse.csr_array, length: int, width: int
    ) -> Self:
        """`score` gives some rows in full, and needs `width` cells of room for each."""
        ranking = cls._empty(barred.shape[0], length)
        for rows in blocks(barred.shape[0], CELLS // width):
            each = csr(sparse.eye_array(rows.stop - rows.start, format="csr"))
            cls(ranking.scores[rows], ranking.found[rows])._merge(each, score(rows), 0, csr(barred[rows]))
        return ranking

    @classmethod
    def by_columns(
        cls,
        weights: sparse.csr_array,
        table: Callable[[np.ndarray], np.ndarray],
        barred: sparse.csr_array,
        length: int,
    ) -> Self:
        """`weights @ table(columns)` gives some columns in full. Threads take a run of columns each."""
        rows, count = barred.shape
        # In order of length, so that the processor predicts each row's loop.
        order = np.argsort(np.diff(weights.indptr), kind="stable")
        in_order, not_listed = csr(weights[order]), csr(barred[order])

        def rank(columns: np.ndarray) -> Ranking:
            ranking = cls._empty(rows, length)
            for block in blocks(len(columns), LANES):
                ranking._merge(in_order, table(columns[block]), columns[block.start], not_listed)
            return ranking

        # numba.get_num_threads() would start its thread pool, after which a fork can hang.
        allowed = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        threads = min(allowed, _MOST_THREADS, 1 + count // _LEAST_COLUMNS_FOR_THREAD)
        # BLAS's own threads would spin on the cores that these need.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            runs = list(pool.map(rank, np.array_split(np.arange(count), threads)))
        scores, found = np.hstack([run.scores for run in runs]), np.hstack([run.found for run in runs])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :length]
        back = np.argsort(order)
        return cls(scores[back[:, None], best[back]], found[back[:, None], best[back]])
