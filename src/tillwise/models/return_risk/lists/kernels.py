"""The compiled inner loops of the walk. Sparse matrices arrive as CSR's (indptr, indices, data)."""

import numpy as np
from numba import njit
from scipy import sparse

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
# Sums may be reordered for SIMD, but infinities keep their meaning.
_SIMD = {"reassoc", "contract"}


def csr(matrix: sparse.csr_array) -> Csr:
    """One set of dtypes, so that each kernel compiles once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float64)


@njit(cache=True, fastmath=_SIMD, inline="always")
def _mix(matrix: Csr, row: int, table: np.ndarray, out: np.ndarray) -> None:
    """out = matrix[row] @ table, four entries at a time to save passes over `out`."""
    indptr, at, weight = matrix
    start, stop = indptr[row], indptr[row + 1]
    fours = start + (stop - start) % 4
    out[:] = 0.0
    for entry in range(start, fours):
        a, wa = at[entry], weight[entry]
        for n in range(len(out)):
            out[n] += wa * table[a, n]
    for entry in range(fours, stop, 4):
        a, b, c, d = at[entry], at[entry + 1], at[entry + 2], at[entry + 3]
        wa, wb, wc, wd = weight[entry], weight[entry + 1], weight[entry + 2], weight[entry + 3]
        for n in range(len(out)):
            out[n] += wa * table[a, n] + wb * table[b, n] + wc * table[c, n] + wd * table[d, n]


@njit(cache=True, nogil=True, fastmath=_SIMD)
def chebyshev_step(
    graph: Csr, radius: float, weight: float, start: np.ndarray, current: np.ndarray, previous: np.ndarray
) -> None:
    """Overwrites `previous` with weight (radius (2 SᵀS − I) current + start) + (1 − weight) previous."""
    indptr, indices, data = graph
    visit = np.empty(start.shape[1])
    for product in range(len(start)):
        for column in range(len(visit)):
            step = start[product, column] - radius * current[product, column]
            previous[product, column] += weight * (step - previous[product, column])
    # A customer at a time, so that S current is never held.
    for customer in range(len(indptr) - 1):
        _mix(graph, customer, current, visit)
        for entry in range(indptr[customer], indptr[customer + 1]):
            share, returned = 2 * weight * radius * data[entry], indices[entry]
            for column in range(len(visit)):
                previous[returned, column] += share * visit[column]


@njit(cache=True, nogil=True)
def distance_sums(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """out[k] = Σ |knots[k] − knots[l]| values[l] for sorted knots, by a running sum from each end."""
    out = np.zeros_like(values)
    count, width = values.shape
    for start, stop, step in ((1, count, 1), (count - 2, -1, -1)):
        passed, total = np.zeros(width), np.zeros(width)
        for knot in range(start, stop, step):
            gap = abs(knots[knot] - knots[knot - step])
            for column in range(width):
                passed[column] += values[knot - step, column]
                total[column] += gap * passed[column]
                out[knot, column] += total[column]
    return out


@njit(cache=True, nogil=True, fastmath=_SIMD)
def keep_best(
    weights: Csr, table: np.ndarray, first: int, barred: Csr, best: np.ndarray, found: np.ndarray
) -> None:
    """Merges the scores `weights @ table`, whose columns count from `first`, into each row's sorted best.

    Scores keep 36 of their 52 bits, so that rounding noise does not break ties. The lower column wins.
    """
    barred_from, barred_columns, _ = barred
    last = best.shape[1] - 1
    scores = np.empty(table.shape[1])
    for row in range(len(best)):
        _mix(weights, row, table, scores)
        floor, contenders = best[row, last], 0
        for column in range(len(scores)):
            contenders += scores[column] > floor
        if contenders == 0:
            continue
        for entry in range(barred_from[row], barred_from[row + 1]):
            if first <= barred_columns[entry] < first + len(scores):
                scores[barred_columns[entry] - first] = -np.inf
        for column in range(len(scores)):
            if scores[column] > floor:
                bits = np.float64(scores[column]).view(np.int64)
                score, place = np.int64((bits + 2**15) >> 16 << 16).view(np.float64), last
                if score > floor:
                    while place > 0 and score > best[row, place - 1]:
                        best[row, place], found[row, place] = best[row, place - 1], found[row, place - 1]
                        place -= 1
                    best[row, place], found[row, place] = score, first + column
                    floor = best[row, last]


@njit(cache=True, nogil=True, fastmath=_SIMD)
def pick(weights: Csr, table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(weights @ table)[rows, columns]"""
    indptr, indices, data = weights
    out = np.empty(len(rows))
    for cell in range(len(rows)):
        total, column = 0.0, np.uint64(columns[cell])
        for entry in range(indptr[rows[cell]], indptr[rows[cell] + 1]):
            total += data[entry] * table[indices[entry], column]
        out[cell] = total
    return out
