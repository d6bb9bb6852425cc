from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tillwise.data.sample.catalog import planted_roles
from tillwise.data.sample.shop import Shop
from tillwise.models.product_segments.descriptions import contrasts
from tillwise.models.product_segments.model import inherit_numbers


def test_numbers_run_from_the_largest_whatever_the_seed_or_row_order(train, products):
    segments = train(products, k=4).score(products)["segment"]
    assert segments.value_counts().index.tolist() == [1, 2, 3, 4]
    shuffled = products.sample(frac=1, random_state=0)
    assert train(shuffled, k=4, seed=5).score(products)["segment"].equals(segments)


def test_segments_keep_the_champions_numbers_when_their_sizes_change(train, products):
    champion = train(products, k=4)
    fewer = products.drop(products.index[planted_roles(Shop()) == "slow"][20:])
    before = champion.score(fewer)["segment"]
    assert not train(fewer, k=4).score(fewer)["segment"].equals(before)
    assert train(fewer, champion.model, k=4).score(fewer)["segment"].equals(before)


def test_a_retired_number_is_never_given_to_another_segment(train, products):
    four = train(products, k=4).model
    three = train(products[planted_roles(Shop()) != "premium"], four, k=3).model
    assert sorted(three.segments.numbers) == [1, 2, 3]
    assert sorted(train(products, three, k=4).model.segments.numbers) == [1, 2, 3, 5]


def test_a_champion_on_other_metrics_is_ignored(train, products):
    other = replace(train(products.add_suffix("_eur").assign(product_id="a")).model, last_inherited=9)
    assert train(products, other).model.segments.numbers.tolist() == [1, 2, 3]


def test_a_split_leaves_the_number_with_the_larger_part():
    labels, old_numbers = np.repeat([0, 1, 2], [4, 6, 5]), np.repeat([7, 2], [10, 5])
    assert inherit_numbers(labels, old_numbers, 7).tolist() == [8, 7, 2]


def test_unrelated_segments_get_new_numbers():
    assert inherit_numbers(np.arange(90) % 3, np.repeat([1, 2, 3], 30), 3).tolist() == [4, 5, 6]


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
