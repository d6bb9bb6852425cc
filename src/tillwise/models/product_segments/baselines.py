"""The swarm and its rivals, each run over many seeds and measured in the same spaces."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from tillwise.models.contract import Context
from tillwise.models.product_segments.catalogue import Catalogue
from tillwise.models.product_segments.metrics import dispersion, silhouettes
from tillwise.models.product_segments.partition import nearest
from tillwise.models.product_segments.search import cluster
from tillwise.models.product_segments.settings import SegmentSettings

OURS = "swarm"


@dataclass(frozen=True)
class Method:
    title: str
    space: str  # its own: weighted, unweighted or raw
    centres: Callable[[np.ndarray, SegmentSettings], np.ndarray] | None  # None deals products out at random


def _swarm(**changes: str) -> Callable[[np.ndarray, SegmentSettings], np.ndarray]:
    return lambda points, settings: cluster(points, settings.model_copy(update=changes)).partition.centres


def _kmeans(**options: object) -> Callable[[np.ndarray, SegmentSettings], np.ndarray]:
    def centres(points: np.ndarray, settings: SegmentSettings) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return KMeans(settings.k, random_state=settings.seed, **options).fit(points).cluster_centers_

    return centres


METHODS = {
    OURS: Method("This model", "weighted", _swarm()),
    "kmeans": Method("k-means, weighted", "weighted", _kmeans(n_init=10)),
    "kmeans_raw": Method("k-means on raw values", "raw", _kmeans(init="random", n_init=1)),
    "pso_random_inertia": Method("Unweighted swarm, random inertia", "unweighted", _swarm(inertia="random")),
    "pso_falling_inertia": Method(
        "Unweighted swarm, falling inertia", "unweighted", _swarm(inertia="falling")
    ),
    "random_partition": Method("Random partition", "weighted", None),
}


def compare(
    catalogue: Catalogue, sample: np.ndarray, settings: SegmentSettings, context: Context
) -> pd.DataFrame:
    """A row of metrics for each method and seed. Methods are fitted on `sample`, and label every product."""
    spaces = catalogue.spaces()
    runs: list[dict[str, object]] = []
    labellings = []
    for name, method in METHODS.items():
        points, found = spaces[method.space], []
        for seed in range(settings.seed, settings.seed + settings.baseline_seeds):
            context.progress("Comparing methods", len(runs), len(METHODS) * settings.baseline_seeds)
            if method.centres is None:
                labels = np.random.default_rng(seed).permutation(len(points)) % settings.k
            else:
                centres = method.centres(points[sample], settings.model_copy(update={"seed": seed}))
                labels = nearest(points, centres)
            runs.append({"method": name, **dispersion(catalogue.points, labels)})
            found.append(pd.factorize(labels[sample])[0])  # equal partitions become equal arrays
        # Each run against the one before it estimates the mean over all pairs without bias.
        for position, run in enumerate(runs[-len(found) :]):
            run["stability"] = adjusted_rand_score(found[position], found[position - 1])
        labellings += found

    frame = pd.DataFrame(runs)
    own_space = frame["method"].map(lambda name: METHODS[name].space)
    score = {name: silhouettes(points[sample], labellings).mean(axis=1) for name, points in spaces.items()}
    return frame.assign(
        silhouette=score["weighted"],
        silhouette_unweighted=score["unweighted"],
        silhouette_own_space=[score[space][run] for run, space in enumerate(own_space)],
    )
