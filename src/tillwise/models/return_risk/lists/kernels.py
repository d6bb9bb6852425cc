"""The compiled inner loops of the walk. Sparse matrices arrive as CSR's (indptr, indices, data)."""

import numpy as np
from numba import njit
from scipy import sparse

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
# Sums may be reordered for SIMD, but infinities keep their meaning.
_SIMD = {"reassoc", "contract"}


def csr(matrix: sparse.csr_array) -> Csr:
    """One set of dtypes, so that each kernel compiles once."""
    indptr, indices = (part.astype(np.int64, copy=False) for part in (matrix.indptr, matrix.indices))
    return indptr, indices, matrix.data.astype(np.float64, copy=False)


@njit(cache=True, fastmath=_SIMD, inline="always")
def _mix(matrix: Csr, row: int, table: np.ndarray, out: np.ndarray) -> None:
    """out = matrix[row] @ table"""
    indptr, indices, data = matrix
    out[:] = 0.0
    for entry in range(indptr[row], indptr[row + 1]):
        weight, source = data[entry], np.uint64(indices[entry])
        for column in range(len(out)):
            out[column] += weight * table[source, column]


@njit(cache=True, fastmath=_SIMD)
def there_and_back(graph: Csr, values: np.ndarray) -> np.ndarray:
    """SᵀS values, a customer at a time, so that S values is never held."""
    indptr, indices, data = graph
    out, visit = np.zeros_like(values), np.empty(values.shape[1])
    for customer in range(len(indptr) - 1):
        _mix(graph, customer, values, visit)
        for entry in range(indptr[customer], indptr[customer + 1]):
            weight, product = data[entry], np.uint64(indices[entry])
            for column in range(len(visit)):
                out[product, column] += weight * visit[column]
    return out


@njit(cache=True)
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


@njit(cache=True, fastmath=_SIMD)
def keep_best(
    weights: Csr, table: np.ndarray, first: int, barred: Csr, best: np.ndarray, found: np.ndarray
) -> None:
    """Merges the scores `weights @ table`, whose columns count from `first`, into each row's sorted best.

    Scores are compared in float32, so that rounding noise does not break ties. The lower column wins.
    """
    last = best.shape[1] - 1
    scores = np.empty(table.shape[1])
    for row in range(len(best)):
        _mix(weights, row, table, scores)
        floor, contenders = best[row, last], 0
        for column in range(len(scores)):
            contenders += scores[column] > floor
        if contenders == 0:
            continue
        for column in range(len(scores)):
            score = np.float32(scores[column])
            if score > best[row, last] and not _holds(barred, row, first + column):
                place = last
                while place > 0 and score > best[row, place - 1]:
                    best[row, place], found[row, place] = best[row, place - 1], found[row, place - 1]
                    place -= 1
                best[row, place], found[row, place] = score, first + column


@njit(cache=True, inline="always")
def _holds(matrix: Csr, row: int, column: int) -> bool:
    indptr, indices, _ = matrix
    for entry in range(indptr[row], indptr[row + 1]):  # noqa: SIM110 (numba has no generators)
        if indices[entry] == column:
            return True
    return False


@njit(cache=True, fastmath=_SIMD)
def pick(weights: Csr, table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(weights @ table)[rows, columns]"""
    indptr, indices, data = weights
    out = np.empty(len(rows))
    for cell in range(len(rows)):
        total, column = 0.0, np.uint64(columns[cell])
        for entry in range(indptr[rows[cell]], indptr[rows[cell] + 1]):
            total += data[entry] * table[np.uint64(indices[entry]), column]
        out[cell] = total
    return out
