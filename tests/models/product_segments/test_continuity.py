import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from tests.models.product_segments.conftest import METRICS, Run, grids, in_first_format, planted, swept_k
from tests.release.keep_bundles import KEPT
from tillwise.data.state import State
from tillwise.models.product_segments.model import SegmentsModel
from tillwise.models.stored import StoredModel, load_dataset


@pytest.fixture(scope="module")
def champion():
    return Run(planted(), k=5)


@pytest.mark.parametrize("seed", range(3))
def test_two_samples_of_a_real_shop_agree(train, online_retail, seed):
    products = online_retail
    first, second = (products.sample(frac=0.7, random_state=2 * seed + i) for i in (0, 1))
    before = train(first, k=6)
    for earlier in (before.model, in_first_format(before.model)):
        after = train(second, earlier, k=6).score(products)
        assert (after["segment"] == before.score(products)["segment"]).mean() >= 0.95


@pytest.mark.parametrize("stored", [lambda model: model, in_first_format])
def test_fresh_noise_other_seeds_and_reordered_columns_change_nothing(train, champion, stored):
    products = planted(seed=1).iloc[::-1, ::-1]
    run = train(products, stored(champion.model), k=5, seed=9)
    shown = ["segment", "segment_description"]
    assert run.model.lineage.carried_on and run.score(products)[shown].equals(champion.score(products)[shown])


def test_centres_follow_a_mild_drift_and_then_rest(train, champion):
    products = planted(seed=1).eval("visitors = 1.25 * visitors")
    run = train(products, champion.model, k=5)
    assert "have followed" in run.model.lineage.account
    assert (run.score(products)["segment"] == champion.score(planted())["segment"]).mean() > 0.98
    assert np.array_equal(train(products, run.model, k=5).model.centres, run.model.centres)


def with_a_new_group(products):
    new = planted(groups=1, rows=40, seed=3).assign(product_id=lambda rows: "new" + rows["product_id"])
    new[METRICS] *= [2.5, 0.2, 2.5, 0.3]
    return pd.concat([products, new], ignore_index=True)


@pytest.mark.parametrize("stored", [lambda model: model, in_first_format])
@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda p: p.eval("order_value = 100 * order_value"), "'order_value' has risen"),
        (lambda p: p.eval("order_value = order_value / 100"), "'order_value' has fallen"),
        (lambda p: p[p.index % 5 != 2], "is down to 0 of 480"),
        (with_a_new_group, "far from all"),
    ],
)
def test_a_real_change_is_said(train, champion, stored, change, why):
    run = train(change(planted(seed=1)), stored(champion.model), k=5)
    assert "afresh, because the data has changed" in run.model.lineage.account
    assert why in run.model.lineage.account
    assert np.array_equal(run.model.centres, run.held_out.centres)


def test_segments_that_fresh_ones_outdo_are_given_up(train, champion):
    points = champion.dataset.points
    stuck = [
        points[0],
        points[5],
        points[1::5].mean(axis=0),
        points[2::5].mean(axis=0),
        points[3:5].mean(axis=0),
    ]
    poor = replace(in_first_format(champion.model), centres=np.array(stuck), history=np.array([1.0]))
    assert "more tightly" in train(planted(), poor, k=5).model.lineage.account


def test_a_constant_metric_that_starts_to_vary_is_a_change(train):
    earlier = train(planted().assign(stock=1.0), k=5).model
    products = planted().assign(stock=np.arange(600.0) % 7)
    assert "'stock' was the same for every product" in train(products, earlier, k=5).model.lineage.account


def test_other_units_keep_the_numbers(train, champion):
    products = planted().eval("order_value = 100 * order_value")
    answer = train(products, champion.model, k=5).score(products)
    assert answer["segment"].equals(answer["previous_segment"])


@pytest.mark.parametrize("stored", [lambda model: model, in_first_format])
@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"k": 4}, "k is 4, and the champion's is 5"),
        ({"carry_on": False}, "carry_on is off"),
        ({"weighting": "equal"}, "another weighting"),
        ({"log_above_skew": 0.0}, "another log_above_skew"),
        ({"outlier_limit": 5}, "another outlier_limit"),
        ({"leave_out_zero": "visitors"}, "another leave_out_zero"),
        ({"metrics": METRICS[1:]}, "'visitors' is gone"),
    ],
)
def test_the_users_settings_come_before_the_champions(train, champion, stored, settings, why):
    run = train(planted(), stored(champion.model), **{"k": 5} | settings)
    assert why in run.model.lineage.account and "data has changed" not in run.model.lineage.account
    assert np.array_equal(run.model.centres, run.held_out.centres)


def test_a_released_champion_that_a_rare_flag_rules_is_not_followed(train):
    products = planted().assign(recalled=1.0 * (np.arange(600) % 61 == 0))
    released = in_first_format(train(products, k=5, flag_limit=None).model)
    assert "another flag_limit" in train(products, released, k=5).model.lineage.account
    assert train(products, released, k=5, flag_limit=None).model.lineage.carried_on


def test_the_released_bundle_is_carried_on(train, tmp_path):
    shutil.unpack_archive(KEPT / "product_segments-bundle1-model1-parts1.tar.xz", tmp_path, filter="data")
    released = StoredModel.load(tmp_path / "model").model
    products = load_dataset("product_segments", tmp_path / "features").products
    before = released.predict("segment", {"products": products})
    run = train(products, released, k=len(released.centres))
    assert run.model.lineage.carried_on and "previous_segment" not in before
    assert run.score(products)["segment"].equals(before["segment"])
    assert run.score(products)["previous_segment"].equals(before["segment"])


def test_the_sweep_keeps_the_champions_k_until_the_data_changes(train, champion):
    assert swept_k(planted(seed=1), train(planted(), k=7).model) == 7
    assert swept_k(planted(seed=1), train(planted(), k=2).model) == 5
    assert swept_k(with_a_new_group(planted(seed=1)), champion.model) == 6


def test_the_test_figures_owe_nothing_to_the_champion(train, champion):
    products = planted(seed=1)
    alone, after = (train(products, earlier, k=5).evaluate() for earlier in (None, champion.model))
    assert (after.metrics, after.baselines, after.checks) == (alone.metrics, alone.baselines, alone.checks)
    assert after.replicates == alone.replicates
    tested = after.predictions.filter(regex="^test_x_"), after.predictions["test_segment"].astype(int)
    assert after.metrics["silhouette"] == pytest.approx(silhouette_score(*tested))


def test_shuffled_columns_claim_nothing_after_a_champion(train, champion):
    rng = np.random.default_rng(0)
    products = planted().assign(**{name: rng.permutation(planted()[name]) for name in METRICS})
    evaluation = train(products, champion.model, k=5).evaluate()
    assert evaluation.headline.startswith("Nothing was found") and evaluation.checks[1].passed is False
    assert "Products that moved" not in grids(evaluation)


def test_a_tiny_segment_that_is_absent_does_not_reshuffle_the_rest(train):
    products = planted()
    products.loc[0, METRICS] = [20_000, 1, 0.5, 2_000]
    before = train(products, k=6)
    assert before.score(products)["segment"].value_counts()[6] == 1
    after = train(products[1:], before.model, k=6)
    assert after.model.lineage.carried_on and after.model.segments.numbers.tolist() == [1, 2, 3, 4, 5, 7]
    others = after.score(products[1:]).query("segment != 7")
    assert len(others) > 500 and (others["segment"] == others["previous_segment"]).mean() > 0.99


def test_a_metric_that_fades_month_by_month_keeps_its_say(train):
    group, model, accounts = np.arange(600) % 4, None, []
    for month in range(13):
        rng = np.random.default_rng(month)
        products = planted()[["product_id"]].assign(
            visitors=rng.normal(100 + 60 * (group // 2), 8),
            return_rate=rng.normal(0.02 + 0.1 * (group % 2), 0.015).clip(0) * 0.8**month,
            dwell=rng.normal(50 + 5 * (group // 2), 10),
        )
        planted_move = products.index == 4 * month
        products.loc[planted_move, "visitors"] += 60
        model = SegmentsModel.from_state(State.of(train(products, model, k=4).model, 2), 2)
        assert adjusted_rand_score(model.labels(products), group + 2 * planted_move) > 0.95
        assert (
            not month
            or model.lineage.causes.set_index("product_id")["moved_by"][f"P{4 * month:04d}"] == "visitors"
        )
        accounts.append(model.lineage.account)
    assert 1 <= sum("'return_rate' varies much less" in each for each in accounts) <= 3
    assert sorted(model.segments.numbers) == [1, 2, 3, 4]
