"""The whole search for the best k centres: fly the swarm, then finish what it found."""

from typing import NamedTuple

import numpy as np

from tillwise.errors import InputError
from tillwise.models.product_segments.lloyd import Packed, lloyd_step, pack
from tillwise.models.product_segments.partition import Partition, hartigan
from tillwise.models.product_segments.settings import SegmentSettings
from tillwise.models.product_segments.swarm import fly

SWARM_ROWS = 20_000  # the swarm searches a sample of a larger table
_CANDIDATES = 24
_FINALISTS = 4
_MOST_STEPS = 300
_MOST_ROUNDS = 20
_SAME = 1e-6


class Clustering(NamedTuple):
    partition: Partition
    history: np.ndarray  # the swarm's best fitness at the start and after each move, per row


def cluster(points: np.ndarray, settings: SegmentSettings) -> Clustering:
    """The partition of `points` into `settings.k` segments with the least sum of squared distances."""
    rng = np.random.default_rng(settings.seed)
    points = np.require(points, float, "CW")
    middle = points.mean(axis=0)
    sample = points[sample_rows(points, SWARM_ROWS, settings.k, rng)] - middle
    packed = pack(sample)
    best, history = fly(packed, settings, rng)
    finalists = _relocate(packed, best[:_CANDIDATES], rng)[:_FINALISTS]
    if len(sample) < len(points):
        finalists = _settle(pack(points - middle), finalists, rng)[0][:1]
    winner = min((hartigan(points, centres + middle) for centres in finalists), key=lambda p: p.objective)
    return Clustering(winner, np.array(history) / len(sample))


def distinct_rows(points: np.ndarray, most: int) -> np.ndarray:
    """The positions of up to `most` rows that differ from one another."""
    for rows in (points[: 4 * most], points):  # the first few nearly always do
        _, found = np.unique(rows, axis=0, return_index=True)
        if len(found) >= most:
            break
    return found[:most]


def sample_rows(points: np.ndarray, size: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """All rows, or about `size` random ones, of which at least k differ."""
    distinct = distinct_rows(points, k)
    if len(distinct) < k:
        raise InputError(
            f"k is {k}, but products has only {len(distinct)} distinct rows of metrics. "
            f"Set k to {len(distinct)} or less, or add products."
        )
    if len(points) <= size:
        return np.arange(len(points))
    return np.union1d(rng.choice(len(points), size, replace=False), distinct)


def _settle(packed: Packed, centres: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means from each set of centres. Returns the different optima and their fitness, best first."""
    centres, fitness = centres.copy(), np.full(len(centres), np.inf)
    moving = np.arange(len(centres))
    for _ in range(_MOST_STEPS):
        stepped = centres[moving]
        reached = lloyd_step(packed, stepped, rng)
        gained = fitness[moving] - reached > _SAME * np.abs(reached)
        centres[moving], fitness[moving] = stepped, reached
        moving = moving[gained]
        if not len(moving):
            break
    order = np.argsort(fitness, kind="stable")
    order = order[np.diff(fitness[order], prepend=-np.inf) > _SAME * np.abs(fitness[order])]
    return centres[order], fitness[order]


def _relocate(packed: Packed, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move one centre of the best set to a random row and settle again, for as long as that helps."""
    centres, fitness = _settle(packed, centres, rng)
    for _ in range(_MOST_ROUNDS):
        record, k = fitness[0], centres.shape[1]
        tries = np.repeat(centres[:1], _CANDIDATES, axis=0)
        each = np.arange(_CANDIDATES)
        tries[each, each % k] = packed.points[rng.integers(len(packed.points), size=_CANDIDATES)]
        centres, fitness = _settle(packed, np.concatenate([centres[:_FINALISTS], tries]), rng)
        if record - fitness[0] <= 10 * _SAME * abs(record):
            break
    return centres
