from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.models.product_segments.checks import relation_check
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.settings import DataSettings
from tillwise.models.product_segments.spec import PRODUCTS


def related(products):
    return relation_check(SegmentsDataset.from_tables({"products": products}, DataSettings()), seed=0)


def shuffled(products, seed=1):
    rng = np.random.default_rng(seed)
    return products.assign(**{name: rng.permutation(products[name]) for name in products})


def table(values):
    return pd.DataFrame(values).rename(columns=str).assign(product_id=np.arange(len(values)).astype(str))


@pytest.mark.parametrize(
    ("path", "product_id"),
    [
        ("online_retail/product_metrics.csv", "product_id"),
        ("shopee_listings/listings.csv", "listing_id"),
        ("exports/product_effect_gbk.csv", "商品ID"),
    ],
)
def test_real_tables_pass_until_their_columns_are_shuffled(real_data, path, product_id):
    products = read_table(str(real_data / path), PRODUCTS, {"product_id": product_id}).frame
    assert related(products).passed and related(products[:60]).passed
    assert related(shuffled(products)).passed is False


def test_the_report_claims_no_segments_among_shuffled_columns(train, products):
    sound, damaged = (train(rows, k=4).evaluate() for rows in (products, shuffled(products)))
    assert [check.passed for check in sound.checks] == [True, True]
    assert [check.passed for check in damaged.checks] == [True, False]
    assert damaged.headline.startswith("Nothing was found") and "clearly separate" in sound.headline


def test_groups_with_no_correlation_between_metrics_pass():
    centres = np.repeat(np.vstack([np.eye(3), -np.eye(3)]), 30, axis=0)
    assert related(table(centres + np.random.default_rng(0).normal(0, 0.05, centres.shape))).passed


@pytest.mark.parametrize("shape", [(500, 1), (500, 2), (30, 6)])
def test_a_table_too_small_to_tell_is_not_judged(shape):
    assert related(table(np.random.default_rng(0).normal(size=shape))) is None


def test_centres_that_k_means_beats_fail(train, products):
    run = train(products, k=4)
    run.model = replace(run.model, centres=run.dataset.points[np.argsort(run.dataset.points[:, 0])[:4]])
    assert run.evaluate().checks[0].passed is False
