"""Measures what survives resampling, and ranks the sweep's values of k by it."""

from itertools import combinations

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics
from tillwise.models.product_segments._kernels import nearest, pack
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.evaluation import dispersion, measured_rows, silhouettes
from tillwise.models.product_segments.local_search import lloyd
from tillwise.models.product_segments.model import overlaps
from tillwise.models.product_segments.pso import cluster, distinct_rows
from tillwise.models.product_segments.settings import PREFERRED_K, SegmentSettings

CARRIED_ON = 3.0  # the preference for the champion's k, which is above any that `_preference` gives
_RESAMPLES = 20
_STARTS = 10  # random ones, in each resample
_DISTINCT = 4  # standard deviations; the halves of a normal cloud are 2.7 apart, and of an even one 3.5


def resampled_centres(points: np.ndarray, centres: np.ndarray, seed: int) -> np.ndarray:
    """Cluster each of some bootstrap resamples, keeping the best of `centres` and of random starts."""
    rng, middle, found = np.random.default_rng(seed), points.mean(axis=0), []
    for _ in range(_RESAMPLES):
        resample = rng.choice(points, len(points)) - middle
        starts = np.concatenate([[centres - middle], rng.choice(resample, (_STARTS, len(centres)))])
        found.append(lloyd(pack(resample), starts, rng)[0][0] + middle)
    return np.array(found)


def recurrence(points: np.ndarray, centres: np.ndarray, seed: int) -> np.ndarray:
    """Give each segment's mean Jaccard index with its closest match in a resample (Hennig's clusterboot)."""
    labels, k = nearest(points, centres), len(centres)
    others = (nearest(points, each) for each in resampled_centres(points, centres, seed))
    return np.mean([overlaps(labels, theirs, (k, k)).max(axis=1) for theirs in others], axis=0)


def separation(points: np.ndarray, labels: np.ndarray) -> float:
    """Give the least distance between two segments, in standard deviations along the line that joins them."""
    gaps = []
    for ours, theirs in combinations((points[labels == each] for each in np.unique(labels)), 2):
        line = ours.mean(axis=0) - theirs.mean(axis=0)
        spread = np.sqrt(((ours @ line).var() + (theirs @ line).var()) / 2)
        gaps.append(line @ line / max(spread, 1e-6 * (line @ line)))
    return float(min(gaps, default=0))


def try_k(dataset: SegmentsDataset, settings: SegmentSettings) -> Metrics:
    """Run a trial of the sweep, which ranks its trials by `preference`."""
    partition, rows = cluster(dataset.points, settings).partition, measured_rows(dataset, settings)
    points, labels, sizes = dataset.points[rows], partition.labels[rows], np.bincount(partition.labels)
    (scores,) = silhouettes(points, [labels])
    useful = (sizes > 1) & (sizes / sizes.sum() >= settings.min_segment_share)  # large enough to act on
    metrics = {
        "silhouette": float(scores.mean()),
        "plain_silhouette": float(scores.mean()),
        "resampled_stability": float(recurrence(points, partition.centres, settings.seed).min()),
        "separation": separation(points, labels),
        "small_segments": float(np.count_nonzero(~useful)),
        **dispersion(dataset.points, partition.labels),
    }
    # One product far from all others should not win as "that product against everything else".
    among_useful = float((scores * (useful[labels] & (useful.sum() > 1))).mean())
    return metrics | {"preference": _preference(metrics, among_useful, settings)}


def _preference(metrics: Metrics, silhouette_of_useful: float, settings: SegmentSettings) -> float:
    """Place a k in one of five bands. It is above 0 if its segments are all stable and large enough."""
    if settings.k not in PREFERRED_K:
        return -3 + silhouette_of_useful / 2
    if metrics["small_segments"]:
        return -2 + silhouette_of_useful / 2
    if metrics["resampled_stability"] < settings.min_stability:
        return -1 + metrics["resampled_stability"]
    # A natural group can often be halved in a stable way, and is better left whole.
    return (metrics["separation"] >= _DISTINCT) + settings.k / 10


def choices(dataset: SegmentsDataset, settings: SegmentSettings) -> pd.DataFrame:
    """Run `try_k` for the chosen k and each preferred one that is possible, and index the results by k."""
    most = len(distinct_rows(dataset.points, max(PREFERRED_K)))
    tried = sorted({settings.k, *(k for k in PREFERRED_K if k <= most)})
    return pd.DataFrame([try_k(dataset, settings.model_copy(update={"k": k})) for k in tried], index=tried)
