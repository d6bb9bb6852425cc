"""The model's own checks for the gate: that there is something to find, and that the search found it."""

import numpy as np
from scipy.stats import rankdata

from tillwise.models.contract import Check, Metrics
from tillwise.models.product_segments.dataset import SegmentsDataset

_TOLERANCE = 0.02
_LEAST_METRICS, _LEAST_ROWS = 3, 50  # with fewer, a sound table may well show no relation
_MOST_METRICS, _MOST_ROWS = 20, 2000
_SHUFFLES = 199  # so one table of unrelated metrics in 200 passes


def search_check(ours: Metrics, kmeans: Metrics) -> Check:
    """Compare with k-means on what both minimise, since the tighter partition may lose on silhouette."""
    passed = bool(ours["objective"] <= (1 + _TOLERANCE) * kmeans["objective"] + 1e-12)
    reason = (
        f"Its sum of squares within segments is {ours['objective']:.4g}, which is "
        f"{'no worse' if passed else 'worse'} than the {kmeans['objective']:.4g} of k-means, "
        f"allowing {_TOLERANCE:.0%}."
    )
    return Check("k-means", passed, reason)


def relation_check(dataset: SegmentsDataset, seed: int) -> Check | None:
    """Test by permutation that some two metrics are related. Give None for a table too small to tell.

    Any cloud of points can be cut into parts that beat a random partition, even after its columns were
    shuffled one by one. Such parts have no profile in common.
    """
    weight, rng = dataset.preprocessor.weight, np.random.default_rng(seed)
    points = rng.permutation(dataset.points)[:_MOST_ROWS, np.argsort(-weight)[:_MOST_METRICS]]
    ranks = rankdata(points[:, np.ptp(points, axis=0) > 0], axis=0)
    if len(ranks) < _LEAST_ROWS or ranks.shape[1] < _LEAST_METRICS:
        return None
    found = _strongest_relation(ranks)
    chance = max(_strongest_relation(rng.permuted(ranks, axis=0)) for _ in range(_SHUFFLES))
    reason = (
        f"The strongest rank correlation between two metrics is {found:.2f}, and shuffling each column gives "
        f"up to {chance:.2f}."
    )
    if found <= chance:
        reason += (
            " See that each row holds one product's figures. If the metrics really are unrelated, name the "
            "one or two that matter in the setting 'metrics'."
        )
    return Check("related metrics", found > chance, reason)


def _strongest_relation(ranks: np.ndarray) -> float:
    """Give the largest correlation between two columns' ranks, or their distances from the middle rank."""
    centred = ranks - ranks.mean(axis=0)
    terms = np.hstack([centred, np.abs(centred) - np.abs(centred).mean(axis=0)])
    terms /= np.maximum(np.linalg.norm(terms, axis=0), 1e-9)
    column = np.tile(np.arange(ranks.shape[1]), 2)
    return float(np.abs(terms.T @ terms)[column[:, None] != column].max())
