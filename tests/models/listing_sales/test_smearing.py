import shutil

import numpy as np
import pandas as pd
import pytest

from tests.release.keep_bundles import KEPT
from tillwise.models.listing_sales.smearing import smearing_factors
from tillwise.models.stored import StoredModel, load_dataset


def factors(rows, outcomes, kept=20_000):
    """Both have the columns of outcomes: predicted and actual log sales, and then any category codes."""
    return smearing_factors(rows[:, 0], rows[:, 2:], outcomes, np.array([len(outcomes)]), kept)


def test_factors_find_the_lognormal_mean_at_each_size():
    rng = np.random.default_rng(0)
    logs = rng.choice([2.0, 6.0], 20_000)
    outcomes = np.column_stack([logs, rng.normal(logs, np.where(logs == 2, 1, 0.3))])
    found = factors(np.array([[2.0, 0], [6, 0]]), outcomes)
    assert found == pytest.approx(np.exp([1 / 2, 0.3**2 / 2]), rel=0.03)


@pytest.mark.parametrize("categories", [0, 1])
def test_one_freak_seller_hardly_moves_the_mean_of_the_others(categories):
    logs = np.random.default_rng(0).uniform(1, 6, 300)
    usual = np.column_stack([logs, np.random.default_rng(1).normal(logs, 0.3), np.arange(300) % 5])
    usual, freak = (each[:, : 2 + categories] for each in (usual, np.vstack([usual, [3, np.log(5e6), 0]])))
    totals = [factors(usual, outcomes) @ np.exp(logs) for outcomes in (usual, freak)]
    assert totals[0] < totals[1] < 1.15 * totals[0]


def test_running_factors_equal_those_of_each_stretch_alone():
    rng = np.random.default_rng(0)
    logs, codes = rng.uniform(-1, 9, 300), rng.integers([3, 40], size=(300, 2))
    outcomes = np.column_stack([logs, abs(rng.normal(logs)), codes])
    outcomes[[0, 90, 120], 1] = 12, 14, 11
    alone = [factors(outcomes[[row]], outcomes[max(0, row - 50) : row])[0] for row in range(300)]
    np.testing.assert_allclose(smearing_factors(logs, codes, outcomes, np.arange(300), 50), alone, 1e-7)


def test_a_steady_category_and_an_erratic_one_each_add_up(train):
    def listings(count, seed):
        rng = np.random.default_rng(seed)
        erratic, price = np.arange(count) % 2 == 0, rng.lognormal(3, 0.3, count)
        sales = np.exp(rng.normal(7 - np.log(price), np.where(erratic, 1.1, 0.2))).round()
        return pd.DataFrame({"kind": np.where(erratic, "toys", "soap"), "price": price, "sales": sales})

    model, new = train(listings(800, seed=0))[1].final, listings(4000, seed=1)
    totals = new.join(model.predict("sales", {"listings": new})).groupby("kind").sum()
    # One ratio for both would give soap a third too much, and toys a quarter too little.
    np.testing.assert_allclose(totals["expected_sales"], totals["sales"], rtol=0.12)


def test_a_version_of_format_1_gives_expected_sales(tmp_path):
    shutil.unpack_archive(KEPT / "listing_sales-bundle1-model1-parts1.tar.xz", tmp_path, filter="data")
    rows = load_dataset("listing_sales", tmp_path / "features").rows[-50:]
    answer = StoredModel.load(tmp_path / "model").score({"listings": rows})
    assert 1.01 < answer["expected_sales"].sum() / answer["prediction"].sum() < 1.5
