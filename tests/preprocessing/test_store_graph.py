import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics.pairwise import haversine_distances
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from tillwise.errors import InputError
from tillwise.preprocessing.store_graph import (
    EARTH_RADIUS_KM,
    nearest_pairs,
    normalised_adjacency,
    pairs_within,
)


@pytest.mark.parametrize("centre", [(41.6, -93.6), (0, 180), (89.9, 0)])
@pytest.mark.parametrize("radius_km", [0.5, 3, 30_000])
def test_pairs_match_the_haversine_formula(centre, radius_km):
    points = np.random.default_rng(0).normal(centre, 0.02, (80, 2))
    points[:, 1] = (points[:, 1] + 180) % 360 - 180
    distances = EARTH_RADIUS_KM * haversine_distances(np.radians(points))
    pairs, km = pairs_within(*points.T, radius_km)
    assert pairs.tolist() == np.argwhere(np.triu(distances <= radius_km, 1)).tolist()
    np.testing.assert_allclose(km, distances[*pairs.T], atol=1e-6)


def test_points_at_one_spot_pair_up_and_blank_ones_do_not():
    pairs, km = pairs_within([np.nan, 50, 50, 50], [8, 8, np.nan, 8], 0)
    assert (pairs.tolist(), km.tolist()) == ([[1, 3]], [0])
    assert pairs_within([], [], 3)[0].shape == (0, 2)


@pytest.mark.parametrize("most", [1, 5, 80])
def test_each_point_keeps_its_nearest(most):
    points = np.random.default_rng(0).normal((50, 8), 0.02, (80, 2))
    distances = EARTH_RADIUS_KM * haversine_distances(np.radians(points))
    near = (distances.argsort(axis=1).argsort(axis=1) <= most) & (distances <= 3)
    kept = nearest_pairs(*pairs_within(*points.T, 3), most)
    assert kept.tolist() == np.argwhere(np.triu(near | near.T, 1)).tolist()


def test_points_at_one_spot_share_the_links_evenly():
    degree = np.bincount(nearest_pairs(*pairs_within(np.zeros(300), np.zeros(300), 3), 10).ravel())
    assert degree.min() >= 10 and degree.max() <= 15


@pytest.mark.parametrize("radius_km", [0.001, 1, 30])
def test_the_adjacency_is_normalised_as_pyg_does_it(radius_km):
    pairs, _ = pairs_within(*np.random.default_rng(0).normal((50, 8), 0.02, (80, 2)).T, radius_km)
    edges, weights = gcn_norm(torch.as_tensor(np.vstack([pairs, pairs[:, ::-1]]).T), num_nodes=80)
    expected = np.zeros((80, 80), np.float32)
    expected[*edges.numpy()] = weights.numpy()
    np.testing.assert_allclose(normalised_adjacency(pairs, 80).toarray(), expected, rtol=1e-6, strict=True)


def test_too_many_pairs_are_refused():
    with pytest.raises(InputError, match="radius_km"):
        pairs_within(np.zeros(7000), np.zeros(7000), 3)


def test_iowa_has_738_pairs_at_three_kilometres(real_data):
    stores = pd.read_csv(real_data / "iowa_liquor" / "stores.csv")
    assert len(pairs_within(stores["latitude"], stores["longitude"], 3)[0]) == 738
