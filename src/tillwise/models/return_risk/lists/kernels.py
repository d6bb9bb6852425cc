"""The compiled inner loops of the walk. Sparse matrices arrive as CSR's (indptr, indices, data).

Numba vectorises a loop over a row but keeps the running sum in memory, so the hottest loops use a run of
LANES floats as one LLVM vector, which stays in registers at any SIMD width. Its operations must live in this
file, because numba's cache notices changes to no other.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import models, register_model
from scipy import sparse

from tillwise.features.aligned import aligned_zeros

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]
LANES = 32
intrinsic: Any = extending.intrinsic  # whose stubs count the typing context among a call's arguments
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def csr(matrix: sparse.csr_array) -> Csr:
    """One set of dtypes, so that each kernel compiles once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float64)


def padded(*parts: np.ndarray) -> np.ndarray:
    """The parts, one above the other, in rows that zeros fill out to whole runs of lanes."""
    width = parts[0].shape[1]
    out = aligned_zeros((sum(map(len, parts)), -(-width // LANES) * LANES), np.float64)
    np.concatenate(parts, out=out[:, :width])
    return out


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Of `array[row, column]`, from the first three arguments."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    place = [context.cast(builder, args[n], signature.args[n], types.intp) for n in (1, 2)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, array, place), _VECTOR.as_pointer()
    )


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def zeros(_: Any) -> Any:
    return _LANES(), lambda *_: _VECTOR(None)


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + LANES], of a `padded` array. Bounds are not checked."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), typ=_VECTOR, align=8)

    return _LANES(array, row, column), build


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args), align=8)

    return types.void(array, row, column, lanes), build


@intrinsic
def add_times(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor × lanes"""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(_repeated(builder, args[1]), args[2], flags=["contract"])
        return builder.fadd(args[0], product, flags=["contract"])

    return _LANES(total, types.float64, lanes), build


@intrinsic
def largest_size(_: Any, lanes: Any) -> Any:
    """max |lanes|. With the sign bit cleared, floats sort as their bits do."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), LANES)
        sizes = builder.and_(builder.bitcast(args[0], words), words([2**63 - 1] * LANES))
        kind = ir.FunctionType(words.element, [words])
        largest = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.umax.v{LANES}i64")
        return builder.bitcast(builder.call(largest, [sizes]), ir.DoubleType())

    return types.float64(lanes), build


@intrinsic
def at_least(_: Any, lanes: Any, floor: Any) -> Any:
    """A bit for each lane that reaches `floor`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered(">=", args[0], _repeated(builder, args[1]))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(lanes, types.float64), build


@njit(cache=True, nogil=True)
def chebyshev_step(
    graph: Csr,
    diagonal: np.ndarray,
    radius: float,
    weight: float,
    start: np.ndarray,
    current: np.ndarray,
    previous: np.ndarray,
) -> None:
    """Overwrites `previous` with weight (radius (2 SᵀS − I) current + start) + (1 − weight) previous.

    SᵀS is graphᵀ graph + diagonal, and the arrays are LANES wide.
    """
    indptr, products, data = graph
    for product in range(len(start)):
        step = add_times(zeros(), weight, load(start, product, 0))
        step = add_times(step, weight * radius * (2 * diagonal[product] - 1), load(current, product, 0))
        store(previous, product, 0, add_times(step, 1 - weight, load(previous, product, 0)))
    # A customer at a time, so that S current is never held.
    for customer in range(len(indptr) - 1):
        visit = zeros()
        for entry in range(indptr[customer], indptr[customer + 1]):
            visit = add_times(visit, data[entry], load(current, products[entry], 0))
        for entry in range(indptr[customer], indptr[customer + 1]):
            product, share = products[entry], 2 * weight * radius * data[entry]
            store(previous, product, 0, add_times(load(previous, product, 0), share, visit))


@njit(cache=True, nogil=True)
def distance_sums(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """out[k] = Σ |knots[k] − knots[l]| values[l] for sorted knots, by a running sum from each end."""
    out = np.zeros(values.shape)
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


@njit(cache=True, nogil=True)
def keep_best(
    weights: Csr, table: np.ndarray, columns: np.ndarray, barred: Csr, best: np.ndarray, found: np.ndarray
) -> None:
    """Merges `weights @ table`, the scores of `columns`, into each row's sorted best.

    Scores keep 36 of their 52 bits, so that rounding noise does not break ties. The lower column wins.
    """
    (indptr, sources, data), (barred_from, barred_columns, _) = weights, barred
    scores, ceilings = np.empty((1, LANES)), np.empty(len(table))
    bits = scores.view(np.int64)
    for start in range(0, len(columns), LANES):
        real_lanes = (1 << min(LANES, len(columns) - start)) - 1
        for source in range(len(table)):
            ceilings[source] = largest_size(load(table, source, start))
        for row in range(len(best)):
            # Once a row's list holds popular columns, most other runs cannot reach it and are not summed.
            floor, ceiling = best[row, -1] - abs(best[row, -1]) * 2.0**-35, 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                ceiling += abs(data[entry]) * ceilings[sources[entry]]
            if ceiling < floor:
                continue
            total = zeros()
            for entry in range(indptr[row], indptr[row + 1]):
                total = add_times(total, data[entry], load(table, sources[entry], start))
            contenders = at_least(total, floor) & real_lanes
            store(scores, 0, 0, total)
            while contenders:
                lane: int = trailing_zeros(contenders)  # type: ignore[call-arg]
                contenders &= contenders - 1
                bits[0, lane] = (bits[0, lane] + 2**15) >> 16 << 16
                score, column, place = scores[0, lane], columns[start + lane], best.shape[1] - 1
                if not _beats(score, column, best[row, place], found[row, place]):
                    continue
                if _holds(barred_columns, barred_from[row], barred_from[row + 1], column):
                    continue
                while place > 0 and _beats(score, column, best[row, place - 1], found[row, place - 1]):
                    best[row, place], found[row, place] = best[row, place - 1], found[row, place - 1]
                    place -= 1
                best[row, place], found[row, place] = score, column


@njit(cache=True, nogil=True)
def _beats(score: float, column: int, other_score: float, other_column: int) -> bool:
    return score > other_score or (score == other_score and column < other_column)


@njit(cache=True, nogil=True, inline="always")
def _holds(values: np.ndarray, start: int, stop: int, wanted: int) -> bool:
    while start < stop and values[start] != wanted:
        start += 1
    return start < stop


@njit(cache=True, nogil=True)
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
