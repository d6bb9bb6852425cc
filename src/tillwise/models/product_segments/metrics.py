"""How good a partition is."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from tillwise.models.contract import Metrics
from tillwise.models.product_segments.partition import summarise

_CHUNK = 256  # rows of the distance matrix held at once


def silhouettes(points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
    """Each point's silhouette (b − a) / max(a, b), with a row for each labelling.

    The distances are the costly part, so they are taken once for all the labellings. A point that is
    alone in its segment scores 0.
    """
    distinct = {labels.tobytes(): labels for labels in labellings}
    labels = np.transpose(list(distinct.values()))  # point, labelling
    member = labels[:, :, None] == np.arange(labels.max() + 1)
    sizes, indicator = member.sum(axis=0), member.reshape(len(points), -1).astype(float)
    scores = np.empty(labels.shape)
    for start in range(0, len(points), _CHUNK):
        rows = slice(start, start + _CHUNK)
        own = member[rows]
        totals = (cdist(points[rows], points) @ indicator).reshape(own.shape)
        with np.errstate(invalid="ignore", divide="ignore"):
            within = (totals / (sizes - 1))[own].reshape(own.shape[:2])
            between = np.where(own | (sizes == 0), np.inf, totals / sizes).min(axis=2)
            scores[rows] = np.nan_to_num((between - within) / np.maximum(within, between))
    by_labelling = dict(zip(distinct, scores.T, strict=True))
    return np.array([by_labelling[labels.tobytes()] for labels in labellings])


def dispersion(points: np.ndarray, labels: np.ndarray) -> Metrics:
    """The objective, the Calinski-Harabasz ratio where it is defined, and the smallest segment's share."""
    sizes = np.bincount(labels)
    centres, _, within = summarise(points, labels, len(sizes))
    rows, k = len(points), np.count_nonzero(sizes)
    between = sizes @ ((centres - sizes @ centres / rows) ** 2).sum(axis=1)
    metrics = {"objective": within, "smallest_share": float(sizes[sizes > 0].min() / rows)}
    if k > 1 and within > 1e-20 * between:
        metrics["calinski_harabasz"] = float(between / (k - 1) / (within / (rows - k)))
    return metrics


def useful_segments(labels: np.ndarray, least_share: float) -> np.ndarray:
    """Whether each segment is large enough to act on. One product alone never is."""
    sizes = np.bincount(labels)
    return (sizes > 1) & (sizes / len(labels) >= least_share)


def sweep_score(silhouette: np.ndarray, labels: np.ndarray, useful: np.ndarray) -> float:
    """The mean of the points' `silhouette`, put below any acceptable k's if a segment is too small.

    If no k is acceptable, as when one product lies far from all others, the winner should be the best
    split of the rest, and not "that product against everything else".
    """
    if useful.all():
        return float(silhouette.mean())
    counted = useful[labels] & (useful.sum() > 1)
    return float((silhouette * counted).mean()) - 1
