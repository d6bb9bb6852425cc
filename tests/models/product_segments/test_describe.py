import numpy as np
import pandas as pd
import pytest

from tillwise.models.product_segments.describe import contrasts


def test_contrasts_equal_counting_every_pair():
    rng = np.random.default_rng(0)
    values, labels = rng.integers(6, size=(60, 2)).astype(float), rng.integers(3, size=60)
    counted = [np.sign(values[labels == k, None] - values[labels != k]).mean(axis=(0, 1)) for k in range(3)]
    assert contrasts(values, labels, 3) == pytest.approx(np.array(counted))


def test_the_words_suit_the_metric(train):
    metrics = {"order_value": [9.0, 1], "dwell_time": [9.0, 1], "visitors": [1.0, 9]}
    products = pd.DataFrame({"product_id": ["a", "b"], **metrics})
    assert train(products, k=2).score(products)["segment_description"].tolist() == [
        "high order value, long dwell time, few visitors",
        "low order value, short dwell time, many visitors",
    ]


def test_segments_with_the_same_traits_are_told_apart(train):
    products = pd.DataFrame({"product_id": list("abcde"), "price": [1.0, 2, 3, 4, 5]})
    assert train(products, k=5).score(products)["segment_description"].tolist() == [
        "low price (price about 1)",
        "low price (price about 2)",
        "middling on every metric",
        "high price (price about 4)",
        "high price (price about 5)",
    ]
