import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.models.product_segments.conftest import planted, swept_k
from tillwise.models.product_segments.model import overlaps
from tillwise.models.product_segments.stability import recurrence, separation


@pytest.mark.parametrize("groups", [3, 5, 8])
def test_the_sweep_finds_the_planted_groups(train, groups):
    products = planted(groups, spread=0.08)
    assert swept_k(products) == groups
    assert (
        adjusted_rand_score(products.index % groups, train(products, k=groups).score(products)["segment"])
        > 0.99
    )


def test_the_sweep_cuts_a_real_continuum_finely(online_retail):
    assert swept_k(online_retail) == 8


def test_the_parts_of_a_round_cloud_do_not_recur_and_are_not_distinct():
    cloud = np.random.default_rng(0).normal(size=(400, 4))
    halves, side = np.array([[0.8, 0, 0, 0], [-0.8, 0, 0, 0]]), (cloud[:, 0] < 0).astype(int)
    assert recurrence(cloud, halves, 0).max() < 0.7
    assert separation(cloud, side) == pytest.approx(2.65, abs=0.3)
    assert recurrence(cloud + 10 * halves[side], 11 * halves, 0).tolist() == [1, 1]


def test_overlaps_equal_counting_sets():
    ours, theirs = np.random.default_rng(0).integers(3, size=(2, 50))
    counted = [
        [sum((ours == a) & (theirs == b)) / sum((ours == a) | (theirs == b)) for b in range(4)]
        for a in range(3)
    ]
    assert overlaps(ours, theirs, (3, 4)) == pytest.approx(np.array(counted))


def test_a_rare_flag_does_not_hide_the_groups_and_the_papers_weights_are_reported(train):
    products = planted(spread=0.08).assign(recalled=1.0 * (np.arange(600) % 31 == 0))
    bounded, papers = train(products, k=5), train(products, k=5, flag_limit=None)
    assert bounded.model.preprocessor.weight[-1] < 0.2 and papers.model.preprocessor.weight[-1] > 0.6
    found = [
        adjusted_rand_score(products.index % 5, run.score(products)["segment"]) for run in (bounded, papers)
    ]
    assert swept_k(products) == 5 and found[0] == 1 and found[1] < 0.9
    reported = bounded.evaluate().baselines["pso_paper_weights"]["silhouette_own_space"]
    assert reported == pytest.approx(papers.test().metrics["silhouette"])
