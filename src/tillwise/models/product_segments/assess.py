"""Measures a catalogue's partitions, at the chosen k and beside it."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics
from tillwise.models.product_segments.catalogue import Catalogue
from tillwise.models.product_segments.metrics import dispersion, silhouettes, sweep_score, useful_segments
from tillwise.models.product_segments.search import cluster, distinct_rows, sample_rows
from tillwise.models.product_segments.settings import SegmentSettings

SILHOUETTE_ROWS = 5000  # its cost grows with the square of the rows
_NEIGHBOURS = 2


def measured_rows(catalogue: Catalogue, settings: SegmentSettings) -> np.ndarray:
    """The rows on which silhouettes are taken: all, or one sample for every k and every method."""
    return sample_rows(catalogue.points, SILHOUETTE_ROWS, settings.k, np.random.default_rng(settings.seed))


def measure(catalogue: Catalogue, labels: np.ndarray, settings: SegmentSettings) -> Metrics:
    rows = measured_rows(catalogue, settings)
    weighted, unweighted = (
        float(silhouettes(points, [labels[rows]]).mean())
        for points in (catalogue.points[rows], catalogue.space.scaled(catalogue.values[rows]))
    )
    return {
        "silhouette": weighted,
        "silhouette_unweighted": unweighted,
        "silhouette_own_space": weighted,
        **dispersion(catalogue.points, labels),
    }


def try_k(catalogue: Catalogue, settings: SegmentSettings) -> Metrics:
    """A trial of the sweep. `silhouette` carries the penalty for a segment that is too small."""
    points = catalogue.points
    labels, rows = cluster(points, settings).partition.labels, measured_rows(catalogue, settings)
    (scores,) = silhouettes(points[rows], [labels[rows]])
    useful = useful_segments(labels, settings.min_segment_share)
    return {
        "silhouette": sweep_score(scores, labels[rows], useful),
        "plain_silhouette": float(scores.mean()),
        "small_segments": float(np.count_nonzero(~useful)),
        **dispersion(points, labels),
    }


def neighbours(catalogue: Catalogue, settings: SegmentSettings) -> pd.DataFrame:
    """`try_k` for each possible k near the chosen one, indexed by k."""
    most = len(distinct_rows(catalogue.points, settings.k + _NEIGHBOURS))
    near = range(max(2, settings.k - _NEIGHBOURS), most + 1)
    return pd.DataFrame([try_k(catalogue, settings.model_copy(update={"k": k})) for k in near], index=near)
