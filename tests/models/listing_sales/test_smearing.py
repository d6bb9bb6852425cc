import shutil

import numpy as np
import pytest

from tests.release.keep_bundles import KEPT
from tillwise.models.listing_sales.rbf import RBF, Kernel
from tillwise.models.listing_sales.smearing import smearing_factors
from tillwise.models.stored import StoredModel, load_dataset


def test_factors_find_the_lognormal_mean_at_each_size():
    rng = np.random.default_rng(0)
    logs = rng.choice([2.0, 6.0], 20_000)
    outcomes = np.column_stack([logs, rng.normal(logs, np.where(logs == 2, 1, 0.3))])
    factors = smearing_factors(np.array([2.0, 6.0]), outcomes, np.array([20_000]), 20_000)
    assert factors == pytest.approx(np.exp([1 / 2, 0.3**2 / 2]), rel=0.03)


def test_one_freak_seller_hardly_moves_the_mean_of_the_others():
    logs = np.random.default_rng(0).uniform(1, 6, 300)
    usual = np.column_stack([logs, np.random.default_rng(1).normal(logs, 0.3)])
    freak = np.vstack([usual, [3, np.log(5e6)]])
    totals = [smearing_factors(logs, o, np.array([len(o)]), 500) @ np.exp(logs) for o in (usual, freak)]
    assert totals[0] < totals[1] < 1.15 * totals[0]


def test_running_factors_equal_those_of_each_stretch_alone():
    logs = np.random.default_rng(0).uniform(-1, 9, 300)
    outcomes = np.column_stack([logs, abs(np.random.default_rng(1).normal(logs))])
    outcomes[[0, 90, 120], 1] = 12, 14, 11
    stretches = [outcomes[max(0, row - 50) : row] for row in range(300)]
    alone = [smearing_factors(logs[[n]], s, np.array([len(s)]), 50)[0] for n, s in enumerate(stretches)]
    np.testing.assert_allclose(smearing_factors(logs, outcomes, np.arange(300), 50), alone, 1e-7)


def test_leave_one_out_equals_solving_without_each_row():
    rng = np.random.default_rng(0)
    x, y, kernel = rng.normal(size=(30, 2)), rng.normal(size=30), Kernel("matern12", np.ones(2), 2)
    rbf, gram, expected = RBF(kernel, 0.1, 50), kernel(x, x) + 0.1 * np.eye(30), []
    rbf.hold(x, y)
    for row in range(30):
        rest = np.arange(30) != row
        weights = np.linalg.solve(gram[rest][:, rest], gram[rest, row])
        expected.append((y.mean() + weights @ (y[rest] - y.mean()), 1.1 - weights @ gram[rest, row]))
    np.testing.assert_allclose(np.column_stack(rbf.leave_one_out()), expected)


def test_a_version_of_format_1_gives_expected_sales(tmp_path):
    shutil.unpack_archive(KEPT / "listing_sales-bundle1-model1-parts1.tar.xz", tmp_path, filter="data")
    rows = load_dataset("listing_sales", tmp_path / "features").rows[-50:]
    answer = StoredModel.load(tmp_path / "model").score({"listings": rows})
    assert 1.01 < answer["expected_sales"].sum() / answer["prediction"].sum() < 1.5
