"""Measures partitions: the model's, and the baselines' over many seeds."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from tillwise.models.contract import Callbacks, Metrics, Scores
from tillwise.models.noise import Replicates, block_means
from tillwise.models.product_segments._kernels import centroids, nearest
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.pso import cluster, sample_rows
from tillwise.models.product_segments.settings import SegmentSettings

OURS = "swarm"
SILHOUETTE_ROWS = 5000  # its cost grows with the square of the rows
_CHUNK = 256  # rows of the distance matrix held at once


def silhouettes(points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
    """Give each point's silhouette (b − a) / max(a, b), the paper's (13), with a row for each labelling.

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
    """Give the objective, the Calinski-Harabasz ratio if defined, and the smallest segment's share."""
    sizes = np.bincount(labels)
    centres, within = centroids(points, labels, len(sizes))
    rows, k = len(points), np.count_nonzero(sizes)
    between = sizes @ ((centres - sizes @ centres / rows) ** 2).sum(axis=1)
    metrics = {"objective": within, "smallest_share": float(sizes[sizes > 0].min() / rows)}
    if k > 1 and within > 1e-20 * between:
        metrics["calinski_harabasz"] = float(between / (k - 1) / (within / (rows - k)))
    return metrics


def measured_rows(dataset: SegmentsDataset, settings: SegmentSettings) -> np.ndarray:
    """Choose the rows on which silhouettes are taken: all, or one sample for every k and every method."""
    return sample_rows(dataset.points, SILHOUETTE_ROWS, settings.k, np.random.default_rng(settings.seed))


def measure(dataset: SegmentsDataset, labels: np.ndarray, settings: SegmentSettings) -> Scores:
    """Give the test scores of one labelling of the kept products."""
    rows = measured_rows(dataset, settings)
    weighted, unweighted = (
        silhouettes(points, [labels[rows]])[0]
        for points in (dataset.points[rows], dataset.preprocessor.scale(dataset.values[rows]))
    )
    metrics = {
        "silhouette": float(weighted.mean()),
        "silhouette_unweighted": float(unweighted.mean()),
        "silhouette_own_space": float(weighted.mean()),
        **dispersion(dataset.points, labels),
    }
    return Scores(metrics, _replicates(weighted))


def _replicates(silhouette: np.ndarray) -> Replicates:
    """Average the products' silhouettes in random groups, since a file is often sorted by some metric."""
    return {"silhouette": block_means(np.random.default_rng(0).permutation(silhouette))}


@dataclass(frozen=True)
class Method:
    """A way to cluster, as the report compares it."""

    space: str  # its own: weighted, paper, unweighted or raw
    centres: Callable[[np.ndarray, SegmentSettings], np.ndarray] | None  # None deals products out at random


def _swarm(**changes: str) -> Callable[[np.ndarray, SegmentSettings], np.ndarray]:
    return lambda points, settings: cluster(points, settings.model_copy(update=changes)).partition.centres


def _kmeans(**options: object) -> Callable[[np.ndarray, SegmentSettings], np.ndarray]:
    def centres(points: np.ndarray, settings: SegmentSettings) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return KMeans(settings.k, random_state=settings.seed, **options).fit(points).cluster_centers_

    return centres


METHODS = {
    OURS: Method("weighted", _swarm()),
    "pso_paper_weights": Method("paper", _swarm()),
    "kmeans": Method("weighted", _kmeans(n_init=10)),
    "kmeans_raw": Method("raw", _kmeans(init="random", n_init=1)),
    "pso_random_inertia": Method("unweighted", _swarm(inertia="random")),
    "pso_falling_inertia": Method("unweighted", _swarm(inertia="falling")),
    "random_partition": Method("weighted", None),
}


def compare(
    dataset: SegmentsDataset, sample: np.ndarray, settings: SegmentSettings, callbacks: Callbacks
) -> tuple[pd.DataFrame, dict[str, Replicates]]:
    """Measure each method with each seed, and give its replicates as the mean over the seeds.

    Methods are fitted on `sample`, and label every product.
    """
    paper = dataset.preprocessor.weighted_by_entropy(dataset.values, flag_limit=None)
    same = np.array_equal(paper.weight, dataset.preprocessor.weight)
    spaces = {
        "weighted": dataset.points,
        "paper": dataset.points if same else paper.transform(dataset.values),
        "unweighted": np.ascontiguousarray(dataset.preprocessor.scale(dataset.values)),
        "raw": np.ascontiguousarray(dataset.preprocessor.impute(dataset.values)),
    }
    runs: list[dict[str, object]] = []
    labellings: list[np.ndarray] = []
    for name, method in METHODS.items():
        if same and method.space == "paper":  # it would repeat our own runs, which come first
            runs += [run | {"method": name} for run in runs]
            labellings *= 2
            continue
        points, found = spaces[method.space], []
        for seed in range(settings.seed, settings.seed + settings.baseline_seeds):
            callbacks.progress("Comparing methods", len(runs), len(METHODS) * settings.baseline_seeds)
            if method.centres is None:
                labels = np.random.default_rng(seed).permutation(len(points)) % settings.k
            else:
                centres = method.centres(points[sample], settings.model_copy(update={"seed": seed}))
                labels = nearest(points, centres)
            runs.append({"method": name, **dispersion(dataset.points, labels)})
            found.append(pd.factorize(labels[sample])[0])  # equal partitions become equal arrays
        # Each run against the one before it estimates the mean over all pairs without bias.
        for position, run in enumerate(runs[-len(found) :]):
            run["stability"] = adjusted_rand_score(found[position], found[position - 1])
        labellings += found

    frame = pd.DataFrame(runs)
    own_space = frame["method"].map(lambda name: METHODS[name].space)
    by_product: dict[str, np.ndarray] = {}
    for name, points in spaces.items():
        repeats = same and name == "paper"
        by_product[name] = by_product["weighted"] if repeats else silhouettes(points[sample], labellings)
    score = {name: each.mean(axis=1) for name, each in by_product.items()}
    frame = frame.assign(
        silhouette=score["weighted"],
        silhouette_unweighted=score["unweighted"],
        silhouette_own_space=[score[space][run] for run, space in enumerate(own_space)],
    )
    by_method = by_product["weighted"].reshape(len(METHODS), settings.baseline_seeds, -1).mean(axis=1)
    return frame, dict(zip(METHODS, map(_replicates, by_method), strict=True))
