"""The compiled loops: Lloyd's step and the move for a swarm, exact sums for one partition, and imputing.

Nearly all of the model's time is spent in Lloyd's step, so its layout serves the CPU's vector units: single
precision, a metric's values side by side, and rows in blocks that stay in cache while every particle visits
them. No loop over rows branches or scatters. Equation numbers are those of the paper that `pso` cites.
"""

from typing import NamedTuple

import numba
import numpy as np

from tillwise.models.cpu import aligned_zeros

BLOCK = 512  # rows
WIDTH = 8  # columns that one pass over a block takes; a constant, so that the compiler unrolls them

_fast = numba.njit(cache=True, fastmath=True, error_model="numpy")


class Packed(NamedTuple):
    """Points, with a column of ones that adds each centre's offset and counts its rows."""

    points: np.ndarray  # row, metric
    blocks: np.ndarray  # block, column, row; padded with zeros, which add nothing to any sum
    totals: np.ndarray  # of each column
    squares: float  # Σ_i |x_i|²
    scratch: np.ndarray


def pack(points: np.ndarray) -> Packed:
    """Lay points out for `lloyd_step`. They should be centred, to make the most of single precision."""
    rows, metrics = points.shape
    blocks = aligned_zeros((-(-rows // BLOCK), -(-(metrics + 1) // WIDTH) * WIDTH, BLOCK), np.float32)
    for block, start in zip(blocks, range(0, rows, BLOCK), strict=True):
        part = points[start : start + BLOCK]
        block[:metrics, : len(part)], block[metrics, : len(part)] = part.T, 1
    totals, squares = blocks.sum(axis=(0, 2), dtype=float), float(np.einsum("ij,ij", points, points))
    return Packed(points, blocks, totals, squares, aligned_zeros((3, BLOCK), np.float32))


@_fast
def _label(block: np.ndarray, planes: np.ndarray, scratch: np.ndarray) -> None:
    """Leave each row's nearest centre in `scratch[0]`."""
    labels, least, partial = scratch[0], scratch[1], scratch[2]
    for i in range(BLOCK):
        labels[i] = least[i] = 0
    for k in range(1, len(planes)):
        for j in range(0, len(block), WIDTH):
            w, x = planes[k, j:], block[j:]
            slope = (w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])  # a tuple stays in registers
            first, last = j == 0, j + WIDTH == len(block)
            for i in range(BLOCK):
                score = np.float32(0) if first else partial[i]
                for column in range(WIDTH):
                    score += slope[column] * x[column, i]
                if last:
                    so_far, label = least[i], labels[i]
                    labels[i] = np.float32(k) if score < so_far else label
                    least[i] = min(score, so_far)
                else:
                    partial[i] = score


@_fast
def _add_up(block: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    """Add each row to its centre's sums. The first centre's are what is left of the totals."""
    for k in range(1, len(sums)):
        for j in range(0, len(block), 4):
            a = b = c = d = np.float32(0)
            for i in range(BLOCK):
                member = np.float32(labels[i] == np.float32(k))
                a += member * block[j, i]
                b += member * block[j + 1, i]
                c += member * block[j + 2, i]
                d += member * block[j + 3, i]
            sums[k, j] += a
            sums[k, j + 1] += b
            sums[k, j + 2] += c
            sums[k, j + 3] += d


@_fast
def _planes(centres: np.ndarray, columns: int) -> np.ndarray:
    """Give the linear function of a row that says how much further it is from centre k than from the first.

    |x − c_k|² − |x − c_0|² = 2 (c_0 − c_k)·x + |c_k|² − |c_0|²
    """
    particles, segments, metrics = centres.shape
    planes = np.zeros((particles, segments, columns), np.float32)
    for p in range(particles):
        for k in range(1, segments):
            offset = 0.0
            for j in range(metrics):
                planes[p, k, j] = 2 * (centres[p, 0, j] - centres[p, k, j])
                offset += centres[p, k, j] ** 2 - centres[p, 0, j] ** 2
            planes[p, k, metrics] = offset
    return planes


@_fast
def _step(
    points: np.ndarray,
    blocks: np.ndarray,
    totals: np.ndarray,
    squares: float,
    scratch: np.ndarray,
    centres: np.ndarray,
    restart: np.ndarray,
) -> np.ndarray:
    particles, segments, metrics = centres.shape
    planes = _planes(centres, blocks.shape[1])
    sums = np.zeros(planes.shape)
    for b in range(len(blocks)):  # iterating over `blocks` itself hides that a block is contiguous
        for p in range(particles):
            _label(blocks[b], planes[p], scratch)
            _add_up(blocks[b], scratch[0], sums[p])
    fitness = np.full(particles, squares)
    for p in range(particles):
        for j in range(metrics + 1):
            sums[p, 0, j] = totals[j]
            for k in range(1, segments):
                sums[p, 0, j] -= sums[p, k, j]
        for k in range(segments):
            count, explained = sums[p, k, metrics], 0.0
            for j in range(metrics):
                mean = sums[p, k, j] / count if count else points[int(restart[p, k] * len(points)), j]
                centres[p, k, j] = mean  # (7)
                explained += mean * mean
            fitness[p] -= count * explained  # (6)
    return fitness


def lloyd_step(packed: Packed, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move `centres` (particle, segment, metric) to the means of their nearest rows, in place.

    A centre with no rows restarts at a random row. Returns each particle's sum of squared distances
    from the rows to their means: Σ_i |x_i|² − Σ_k n_k |c_k|².
    """
    return _step(*packed, centres, rng.random(centres.shape[:2]))


@_fast
def move_particles(
    position: np.ndarray,
    velocity: np.ndarray,
    pbest: np.ndarray,
    gbest: np.ndarray,
    w: np.ndarray,
    c1: float,
    c2: float,
    r1: np.ndarray,
    r2: np.ndarray,
    bounds: np.ndarray,
) -> None:
    """Update each particle's velocity and position, within `bounds`. `r1` and `r2` are in 65,536ths."""
    for p in range(len(position)):
        for j in range(position.shape[1]):
            x, own, social = position[p, j], c1 * r1[p, j] / 2**16, c2 * r2[p, j] / 2**16
            v = w[p] * velocity[p, j] + own * (pbest[p, j] - x) + social * (gbest[j] - x)  # (8)
            moved = min(max(x + v, bounds[0, j]), bounds[1, j])  # (9)
            position[p, j], velocity[p, j] = moved, moved - x


@_fast
def update_pbest(position: np.ndarray, fitness: np.ndarray, pbest: np.ndarray, record: np.ndarray) -> None:
    """Keep the position and fitness of each particle that has beaten its own record."""
    for p in range(len(position)):
        if fitness[p] < record[p]:
            record[p] = fitness[p]
            for j in range(position.shape[1]):
                pbest[p, j] = position[p, j]


@numba.njit(cache=True, inline="always")
def _distance(points: np.ndarray, i: int, centres: np.ndarray, k: int) -> float:
    total = 0.0
    for j in range(points.shape[1]):
        total += (points[i, j] - centres[k, j]) ** 2
    return total


@numba.njit(cache=True)
def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    labels = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        least = np.inf
        for k in range(len(centres)):
            distance = _distance(points, i, centres, k)
            if distance < least:
                least, labels[i] = distance, k
    return labels


def by_rows(array: np.ndarray) -> np.ndarray:
    """Give the one layout that these loops take, so that numba compiles each of them once."""
    return np.require(array, float, ("C", "W"))


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Find the position in `centres` of each point's nearest centre."""
    return _nearest(by_rows(points), by_rows(centres))


@numba.njit(cache=True)
def centroids(points: np.ndarray, labels: np.ndarray, segments: int) -> tuple[np.ndarray, float]:
    """Give each segment's mean (7), and the sum of squared distances from the points to their means (6)."""
    centres, sizes = np.zeros((segments, points.shape[1])), np.zeros(segments)
    for i in range(len(points)):
        sizes[labels[i]] += 1
        for j in range(points.shape[1]):
            centres[labels[i], j] += points[i, j]
    for k in range(segments):
        for j in range(points.shape[1]):
            centres[k, j] /= max(sizes[k], 1)
    objective = 0.0
    for i in range(len(points)):
        objective += _distance(points, i, centres, labels[i])
    return centres, objective


@numba.njit(cache=True, error_model="numpy")
def hartigan_pass(points: np.ndarray, labels: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> int:
    """Move each point that is better off in another segment, in place, and count the moves."""
    moved = 0
    for i in range(len(points)):
        old = new = labels[i]
        if sizes[old] == 1:
            continue
        # The margin keeps rounding error from passing a point back and forth.
        least = sizes[old] / (sizes[old] - 1) * _distance(points, i, centres, old) * (1 - 1e-12) - 1e-28
        for k in range(len(centres)):
            cost = sizes[k] / (sizes[k] + 1) * _distance(points, i, centres, k)
            if cost < least and k != old:
                least, new = cost, k
        if new != old:
            labels[i] = new
            sizes[old] -= 1
            sizes[new] += 1
            moved += 1
            for j in range(points.shape[1]):
                centres[old, j] -= (points[i, j] - centres[old, j]) / sizes[old]
                centres[new, j] += (points[i, j] - centres[new, j]) / sizes[new]
    return moved


@numba.njit(cache=True)
def _keep_nearest(distances: np.ndarray, values: np.ndarray, kept: np.ndarray) -> None:
    least, furthest = np.full(len(kept), np.inf), 0
    for d in range(len(distances)):
        if distances[d] < least[furthest] and not np.isnan(values[d]):
            least[furthest], kept[furthest] = distances[d], values[d]
            furthest = int(least.argmax())


@numba.njit(cache=True)
def nearest_donors(points: np.ndarray, donors: np.ndarray, given: np.ndarray, found: np.ndarray) -> None:
    """For each blank in `points`, fill a row of `found` with what the nearest donors give for that metric.

    Distances are over the metrics that the point has. `donors` are points too, but with a row for each
    metric, as `given` has. A donor with nothing to give is passed over.
    """
    distances, blank = np.empty(donors.shape[1]), 0
    for i in range(len(points)):
        for d in range(len(distances)):
            distances[d] = 0
        for j in range(len(donors)):
            if not np.isnan(points[i, j]):
                for d in range(len(distances)):
                    distances[d] += (points[i, j] - donors[j, d]) ** 2
        for j in range(len(donors)):
            if np.isnan(points[i, j]):
                _keep_nearest(distances, given[j], found[blank])
                blank += 1
