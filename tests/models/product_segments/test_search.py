from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from tillwise.errors import InputError
from tillwise.models.product_segments import search
from tillwise.models.product_segments.catalogue import Catalogue, prepare
from tillwise.models.product_segments.partition import hartigan
from tillwise.models.product_segments.search import cluster
from tillwise.models.product_segments.settings import SegmentSettings


def scatter(points, labels):
    return sum(((points[labels == k] - points[labels == k].mean(axis=0)) ** 2).sum() for k in set(labels))


@pytest.mark.parametrize("seed", range(4))
def test_finds_the_best_of_all_partitions(seed):
    points = np.random.default_rng(seed).normal(size=(8, 2))
    least = min(scatter(points, np.array([0, *rest])) for rest in product(range(3), repeat=7))
    assert cluster(points, SegmentSettings(k=3)).partition.objective == pytest.approx(least)


@pytest.mark.parametrize("seed", range(20))
def test_no_segment_is_empty_and_each_row_is_at_its_nearest_centre(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(3, size=(rng.integers(6, 200), rng.integers(1, 10))) / 7  # many ties and repeats
    k = min(len(np.unique(points, axis=0)), 9)
    centres, labels, objective = cluster(points, SegmentSettings(k=k, particles=5, seed=seed)).partition
    assert set(labels) == set(range(k))
    assert (labels == cdist(points, centres).argmin(axis=1)).all()
    assert objective == pytest.approx(scatter(points, labels), abs=1e-12)


def test_single_moves_escape_an_optimum_that_traps_kmeans():
    points, stuck = np.array([[0.0], [2], [3.1]]), np.array([[1], [3.1]])
    assert KMeans(2, init=stuck).fit(points).labels_.tolist() == [0, 0, 1]
    assert hartigan(points, stuck).labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize("k", range(3, 9))
def test_objective_is_no_higher_than_kmeans_with_ten_starts(real_data, k):
    products = pd.read_csv(real_data / "online_retail" / "product_metrics.csv")
    points = Catalogue.of(prepare(products, SegmentSettings())).points
    theirs = min(KMeans(k, n_init=10, random_state=seed).fit(points).inertia_ for seed in range(3))
    for seed in range(3):
        assert cluster(points, SegmentSettings(k=k, seed=seed)).partition.objective <= theirs * (1 + 1e-12)


def test_a_table_larger_than_the_swarms_sample_is_finished_on_every_row(monkeypatch):
    monkeypatch.setattr(search, "SWARM_ROWS", 300)
    rng = np.random.default_rng(0)
    points = rng.normal(size=(5000, 3)) + 3 * np.eye(3)[rng.integers(3, size=5000)]
    theirs = KMeans(3, n_init=10, random_state=0).fit(points).inertia_
    assert cluster(points, SegmentSettings()).partition.objective <= theirs * (1 + 1e-12)


def test_rare_distinct_rows_survive_sampling(monkeypatch):
    monkeypatch.setattr(search, "SWARM_ROWS", 50)
    points = np.zeros((5000, 1))
    points[-2:, 0] = 1, 2
    assert cluster(points, SegmentSettings(k=3)).partition.objective == 0


def test_fewer_distinct_rows_than_k_is_a_clear_error():
    with pytest.raises(InputError, match=r"k is 4, but products has only 3 distinct rows.*Set k to 3"):
        cluster(np.tile(np.eye(3), (50, 1)), SegmentSettings(k=4))
