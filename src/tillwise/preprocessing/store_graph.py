"""The store graph: which stores lie near one another, and its normalised adjacency."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree

from tillwise.errors import InputError

EARTH_RADIUS_KM = 6371.0088
MAX_PAIRS = 20_000_000


def pairs_within(
    latitude: ArrayLike, longitude: ArrayLike, radius_km: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find each pair of points at most `radius_km` apart by haversine, and that distance in kilometres.

    Pairs are sorted rows of two positions, the lower first. A point with a NaN coordinate is in no pair.
    """
    phi, lam = np.radians(np.asarray(latitude, float)), np.radians(np.asarray(longitude, float))
    located = np.flatnonzero(np.isfinite(phi + lam))
    phi, lam = phi[located], lam[located]
    # On the unit sphere, a chord is 2·sqrt(haversine) of its arc, so a Euclidean index finds the same pairs.
    points = np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])
    chord = 2 * np.sin(min(radius_km / EARTH_RADIUS_KM, np.pi) / 2)
    tree = KDTree(points)
    if (count := (tree.count_neighbors(tree, chord) - len(points)) // 2) > MAX_PAIRS:
        raise InputError(
            f"{count:,} pairs of stores lie within {radius_km:g} km of each other, and the limit is "
            f"{MAX_PAIRS:,}. Lower radius_km, or blank any placeholder coordinates that many stores share."
        )
    pairs = tree.query_pairs(chord, output_type="ndarray")
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    chords = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    return located[pairs], 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))


def nearest_pairs(pairs: np.ndarray, km: np.ndarray, most: int) -> np.ndarray:
    """Keep the pairs in which either point is among the other's `most` nearest.

    Ties go to the closest positions, so that among points at one spot none becomes everyone's neighbour.
    """
    degree = np.bincount(pairs.ravel())
    if degree.max(initial=0) <= most:
        return pairs
    order = np.lexsort((np.abs(pairs[:, 1] - pairs[:, 0]), km))
    ends = pd.Series(pairs[order].ravel())
    rank = ends.groupby(ends).cumcount().to_numpy().reshape(-1, 2)
    return pairs[np.sort(order[rank.min(axis=1) < most])]


def normalised_adjacency(pairs: np.ndarray, count: int) -> sparse.csr_array:
    """Â = D̃^-1/2 (A + I) D̃^-1/2 for `count` nodes and distinct undirected pairs."""
    # PyG's gcn_norm gives the same, but takes seconds to import.
    loops = np.arange(count).repeat(2).reshape(-1, 2)
    rows, columns = np.vstack([pairs, pairs[:, ::-1], loops]).astype(np.int64).T
    scale = 1 / np.sqrt(np.bincount(rows).astype(np.float32))
    return sparse.csr_array((scale[rows] * scale[columns], (rows, columns)), shape=(count, count))
