"""The compiled inner loops. Sparse matrices arrive as CSR's (indptr, indices, data)."""

import numpy as np
from numba import njit
from scipy import sparse

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
# A row for each tree, laid out as a heap: the children of node n are 2n and 2n + 1, and the root is 1.
NODE = np.dtype([("feature", "u4"), ("blank_goes_right", "u4"), ("threshold", "f8"), ("value", "f8")])
_TILE = 32  # lines that go down a tree together, so that the processor overlaps their steps
_FUSED = {"contract"}  # allows fused multiply-add, but no reordering of sums


def csr(matrix: sparse.csr_array) -> Csr:
    """Take a matrix apart into one set of dtypes, so that each kernel compiles once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float64)


@njit(cache=True, nogil=True, inline="always")
def _row_times(matrix: Csr, row: int, table: np.ndarray, out: np.ndarray) -> None:
    """Set out = matrix[row] @ table. Four entries are added at a time, to spare trips through `out`."""
    indptr, indices, data = matrix
    entry, stop = indptr[row], indptr[row + 1]
    out[:] = 0
    while entry + 4 <= stop:
        a, b, c, d = data[entry], data[entry + 1], data[entry + 2], data[entry + 3]
        p, q, r, s = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
        for j in range(len(out)):
            out[j] = out[j] + a * table[p, j] + b * table[q, j] + c * table[r, j] + d * table[s, j]
        entry += 4
    for rest in range(entry, stop):
        a, p = data[rest], indices[rest]
        for j in range(len(out)):
            out[j] += a * table[p, j]


@njit(cache=True, nogil=True, fastmath=_FUSED)
def chebyshev_step(
    graph: Csr,
    diagonal: np.ndarray,
    radius: float,
    weight: float,
    start: np.ndarray,
    current: np.ndarray,
    previous: np.ndarray,
) -> None:
    """Overwrite `previous` with weight (radius (2 SᵀS − I) current + start) + (1 − weight) previous.

    SᵀS is graphᵀ graph + diagonal.
    """
    indptr, products, data = graph
    width = start.shape[1]
    for p in range(len(start)):
        own = weight * radius * (2 * diagonal[p] - 1)
        for j in range(width):
            previous[p, j] = weight * start[p, j] + own * current[p, j] + (1 - weight) * previous[p, j]
    visit = np.empty(width)
    for customer in range(len(indptr) - 1):  # one at a time, so that S current is never held
        _row_times(graph, customer, current, visit)
        for entry in range(indptr[customer], indptr[customer + 1]):
            product, share = products[entry], 2 * weight * radius * data[entry]
            for j in range(width):
                previous[product, j] += share * visit[j]


@njit(cache=True, nogil=True)
def distance_sums(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compute out[k] = Σ |knots[k] − knots[l]| values[l] for sorted knots, by a running sum from each end."""
    values, out = np.ascontiguousarray(values), np.zeros(values.shape)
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


@njit(cache=True, nogil=True, fastmath=_FUSED)
def merge_top(
    weights: Csr, table: np.ndarray, columns: np.ndarray, excluded: Csr, best: np.ndarray, listed: np.ndarray
) -> None:
    """Merge `weights @ table`, the scores of `columns`, into each row's `best` and its `listed` columns."""
    (indptr, sources, data), (skip_from, skip, _) = weights, excluded
    scores, ceilings = np.empty(len(columns)), np.empty(len(table))
    bits = table.view(np.int64)
    for source in range(len(table)):
        largest = 0  # without its sign bit a float sorts as its bits do, and an integer maximum vectorises
        for j in range(len(columns)):
            largest = max(largest, bits[source, j] & (2**63 - 1))
        ceilings[source] = np.int64(largest).view(np.float64)
    for row in range(len(best)):
        # Once a row's list holds popular columns, most other blocks cannot reach it and are not summed.
        floor, ceiling = _floor(best[row, -1]), 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            ceiling += abs(data[entry]) * ceilings[sources[entry]]
        if ceiling < floor:
            continue
        _row_times(weights, row, table, scores)
        contenders = 0
        for j in range(len(scores)):
            contenders += scores[j] >= floor
        if contenders:
            _insert(scores, columns, skip[skip_from[row] : skip_from[row + 1]], best[row], listed[row])


@njit(cache=True, nogil=True)
def _insert(
    scores: np.ndarray, columns: np.ndarray, excluded: np.ndarray, best: np.ndarray, listed: np.ndarray
) -> None:
    """Insert scores into one sorted list.

    They keep 36 of their 52 bits, so that rounding noise does not break ties. The lower column wins.
    """
    floor = _floor(best[-1])
    for j in range(len(scores)):
        if scores[j] < floor:
            continue
        score = np.int64((np.float64(scores[j]).view(np.int64) + 2**15) >> 16 << 16).view(np.float64)
        column, place = columns[j], len(best) - 1
        if not _beats(score, column, best[place], listed[place]) or column in excluded:
            continue
        while place > 0 and _beats(score, column, best[place - 1], listed[place - 1]):
            best[place], listed[place] = best[place - 1], listed[place - 1]
            place -= 1
        best[place], listed[place] = score, column
        floor = _floor(best[-1])


@njit(cache=True, nogil=True)
def _floor(last: float) -> float:
    """Bound from below the scores that could round to a list's last."""
    return last - abs(last) * 2.0**-35


@njit(cache=True, nogil=True)
def _beats(score: float, column: int, other_score: float, other_column: int) -> bool:
    return score > other_score or (score == other_score and column < other_column)


@njit(cache=True, nogil=True)
def product_at(weights: Csr, table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Compute (weights @ table)[rows, columns], without the other entries."""
    indptr, indices, data = weights
    out = np.empty(len(rows))
    for n in range(len(rows)):
        total, column = 0.0, np.uint64(columns[n])
        for entry in range(indptr[rows[n]], indptr[rows[n] + 1]):
            total += data[entry] * table[indices[entry], column]
        out[n] = total
    return out


@njit(cache=True, nogil=True)
def step_effects(
    group: np.ndarray,
    returned: np.ndarray,
    due: np.ndarray,
    penalty: float,
    effects: np.ndarray,
    odds: np.ndarray,
) -> None:
    """Take a Newton step on one factor's `effects`, and update the lines' `odds`.

    Group -1 has no effect. A kept line has the weight of `delay.kept_weight`.
    """
    gradient, information = -penalty * effects, np.zeros(len(effects))
    for line in range(len(group)):
        if group[line] >= 0:
            chance = odds[line] / (1 + odds[line])
            weight = 1.0 if returned[line] else due[line] / (1 + odds[line] * (1 - due[line]))
            gradient[group[line]] += weight * (returned[line] - chance)
            information[group[line]] += weight * chance * (1 - chance)
    step = np.minimum(np.maximum(gradient / (information + penalty), -1.0), 1.0)
    effects += step
    factor = np.exp(step)
    for line in range(len(group)):
        if group[line] >= 0:
            odds[line] *= factor[group[line]]


@njit(cache=True)
def add_tree_effects(
    forest: np.ndarray, features: np.ndarray, reason_of: np.ndarray, effects: np.ndarray
) -> None:
    """Credit each step's change in value to the reason code of the feature tested (Saabas's method).

    `features` has a row for each feature, and `effects` a row for each line.
    """
    depth = int(np.log2(forest.shape[1])) - 1
    places = np.empty(_TILE, np.uint64)
    for start in range(0, len(effects), _TILE):
        tile = np.ascontiguousarray(features[:, start : start + _TILE].T)
        out = effects[start : start + _TILE]
        for tree in forest:
            places[:] = 1
            for _ in range(depth):
                for line in range(len(tile)):
                    node = tree[places[line]]
                    value = tile[line, node.feature]
                    right = (value > node.threshold) | (np.isnan(value) & (node.blank_goes_right != 0))
                    places[line] += places[line] + np.uint64(right)
                    out[line, reason_of[node.feature]] += tree[places[line]].value - node.value
