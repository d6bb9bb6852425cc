"""The whole search for the best k centres: fly the swarm, then finish what it found."""

from typing import NamedTuple

import numpy as np

from tillwise.errors import InputError
from tillwise.models.product_segments.finish import explore, settle
from tillwise.models.product_segments.lloyd import pack
from tillwise.models.product_segments.partition import Partition, by_rows, hartigan
from tillwise.models.product_segments.settings import SegmentSettings
from tillwise.models.product_segments.swarm import fly

SWARM_ROWS = 20_000  # the swarm searches a sample of a larger table


class Clustering(NamedTuple):
    partition: Partition
    history: np.ndarray  # the swarm's best fitness at the start and after each move, per row


def cluster(points: np.ndarray, settings: SegmentSettings) -> Clustering:
    """The partition of `points` into `settings.k` segments with the least sum of squared distances."""
    rng = np.random.default_rng(settings.seed)
    points = by_rows(points)
    middle = points.mean(axis=0)
    sample = points[sample_rows(points, SWARM_ROWS, settings.k, rng)] - middle
    packed = pack(sample)
    leader, history = fly(packed, settings, rng)
    finalists = explore(packed, leader, rng)
    if len(sample) < len(points):
        finalists = settle(pack(points - middle), finalists, rng)[0][:1]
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
