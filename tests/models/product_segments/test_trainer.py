from math import log

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score

from tests.models.product_segments.conftest import swept_k
from tillwise.data.read import read_table
from tillwise.data.sample.catalog import planted_roles
from tillwise.data.sample.shop import Shop
from tillwise.models.product_segments.spec import PRODUCTS
from tillwise.models.stored import load_model, save_model
from tillwise.report.blocks import Figure


def figures(evaluation):
    return {b.title: b.svg for s in evaluation.sections for b in s.blocks if isinstance(b, Figure)}


@pytest.fixture
def export(real_data):
    source = str(real_data / "exports" / "product_effect_gbk.csv")
    return read_table(source, PRODUCTS, {"product_id": "商品ID"}).frame


def test_the_exports_planted_groups_are_recovered(train, export, rendered):
    assert swept_k(export) == 3
    evaluation = train(export, k=3).evaluate()
    assert adjusted_rand_score(export["product_id"].str[:2], evaluation.predictions["segment"]) == 1
    assert "客单价" in figures(evaluation)["Profiles"]


def test_the_exports_weights_match_the_formulas_step_by_step(train, export):
    gaps = []
    for _, column in export.select_dtypes("number").items():
        filled = column.fillna(column.median())
        standard = (filled - filled.mean()) / filled.std()
        z = (standard - standard.min()) / (standard.max() - standard.min())
        gaps.append(1 + sum(p * log(p) for p in z / z.sum() if p) / log(60))
    assert len(gaps) == 6
    assert train(export).model.preprocessor.weight == pytest.approx(gaps / np.sum(gaps), abs=1e-12)


def test_the_sample_shops_roles_are_recovered(train, products):
    assert swept_k(products) == 4
    assert adjusted_rand_score(planted_roles(Shop()), train(products, k=4).score(products)["segment"]) == 1


def blobs(sizes, places):
    values = np.repeat(places, sizes) + np.random.default_rng(0).normal(0, 0.3, sum(sizes))
    return pd.DataFrame({"product_id": np.arange(len(values)).astype(str), "value": values})


def test_the_sweep_avoids_a_segment_too_small_to_act_on():
    products = blobs([100, 100, 100, 6], [0, 10, 20, 24])
    assert swept_k(products, min_segment_share=0.01) == 4
    assert swept_k(products) == 3


def test_one_wild_product_does_not_lump_all_the_others_together():
    assert swept_k(blobs([50, 50, 50, 1], [0, 10, 20, 1000]), log_above_skew=None) == 4


def test_metrics_can_be_recomputed_from_the_predictions(train, products):
    run = train(products, k=4)
    evaluation = run.evaluate()
    metrics, labels = evaluation.metrics, evaluation.predictions["segment"].astype(int)
    points = evaluation.predictions.filter(regex="^x_")
    assert metrics["silhouette"] == pytest.approx(silhouette_score(points, labels))
    assert metrics["calinski_harabasz"] == pytest.approx(calinski_harabasz_score(points, labels))
    residuals = points - points.groupby(labels).transform("mean")
    assert metrics["objective"] == pytest.approx((residuals**2).sum(axis=None))
    tested = run.test()
    assert tested.metrics.items() <= metrics.items() and tested.replicates == evaluation.replicates["model"]
    for name, scores in {"model": metrics, **evaluation.baselines}.items():
        assert np.mean(evaluation.replicates[name]["silhouette"]) == pytest.approx(
            scores["silhouette"], abs=0.005
        )
    assert all(baseline.keys() == metrics.keys() for baseline in evaluation.baselines.values())
    assert evaluation.baselines["random_partition"]["stability"] < 0.1 < 0.9 < metrics["stability"]
    raw = evaluation.baselines["kmeans_raw"]
    assert raw["silhouette_own_space"] not in (raw["silhouette"], raw["silhouette_unweighted"])


def test_a_sampled_silhouette_is_near_the_exact_one(train, products, monkeypatch):
    run = train(products, k=4)
    exact = run.test().metrics
    monkeypatch.setattr("tillwise.models.product_segments.evaluation.SILHOUETTE_ROWS", 150)
    sampled = run.evaluate().metrics
    assert 0 < abs(sampled["silhouette"] - exact["silhouette"]) < 0.03
    assert sampled["objective"] == exact["objective"]


def test_left_out_products_stay_in_the_output_with_their_reason(train, products, tmp_path):
    products.loc[0, "conversion_rate"] = 0
    products.loc[1, "visitors"] = 1e9
    products.loc[2, products.columns[2:]] = np.nan
    assert train(products).dataset.remarks.left_out == {"products": {"every metric is missing": 1}}
    run = train(products, k=4, leave_out_zero="conversion_rate", outlier_limit=5)
    predictions = run.evaluate().predictions
    assert predictions["product_id"].equals(products["product_id"])
    assert predictions["left_out_reason"].dropna().to_dict() == {
        0: "conversion_rate is zero",
        1: "visitors is an extreme outlier",
        2: "every metric is missing",
    }
    assert predictions["segment"].isna().equals(predictions["left_out_reason"].notna())
    assert run.model.preprocessor.weight == pytest.approx(train(products[3:]).model.preprocessor.weight)

    save_model("product_segments", run.model, tmp_path)
    scored = load_model("product_segments", tmp_path).predict("segment", {"products": products})
    pd.testing.assert_frame_equal(scored, predictions[scored.columns])


def test_a_tables_index_makes_no_difference(train, products):
    repeated = products.set_axis(np.arange(len(products)) % 7)
    pd.testing.assert_frame_equal(
        train(repeated).evaluate().predictions, train(products).evaluate().predictions
    )


def test_scoring_counts_absent_metrics(train, products):
    run = train(products)
    assert run.score(products.drop(columns="visitors"))["imputed_metrics"].min() == 1
    assert run.score(products.head(0)).empty


@pytest.mark.parametrize("values", [[1.0, 2], [1.0, 1, 1, 2, 2]])
def test_the_smallest_tables_get_a_whole_report(train, values, rendered):
    products = pd.DataFrame({"product_id": list("abcde")[: len(values)], "Segment": values})
    evaluation = train(products, k=2).evaluate()
    assert np.isfinite(list(evaluation.metrics.values())).all()
    assert len(figures(evaluation)) == 5
