import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tillwise.models.product_segments.lloyd import lloyd_step, pack


@pytest.mark.parametrize("rows", [9, 512, 1100])
@pytest.mark.parametrize("metrics", [1, 6, 7, 8, 20])
def test_a_step_equals_the_obvious_one(rows, metrics):
    rng = np.random.default_rng([rows, metrics])
    points = rng.normal(size=(rows, metrics))
    starts = np.array([rng.choice(points, 5, replace=False) for _ in range(4)])
    centres = starts.copy()
    fitness = lloyd_step(pack(points), centres, rng)
    for start, found, found_fitness in zip(starts, centres, fitness, strict=True):
        labels = cdist(points, start).argmin(axis=1)
        means = np.array([points[labels == k].mean(axis=0) for k in range(5)])
        assert found == pytest.approx(means, abs=1e-4)
        assert found_fitness == pytest.approx(((points - means[labels]) ** 2).sum(), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("empty", [0, 1])
def test_a_centre_without_rows_restarts_at_a_row(empty):
    rng = np.random.default_rng(0)
    points, centres = rng.normal(size=(40, 2)), np.zeros((1, 2, 2))
    centres[0, empty] = 100
    lloyd_step(pack(points), centres, rng)
    assert centres[0, empty].tolist() in points.tolist()
    assert centres[0, 1 - empty] == pytest.approx(points.mean(axis=0), abs=1e-6)
