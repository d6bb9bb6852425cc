from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from tests.models.store_forecast.helpers import dataset_of, small_tables, weeks
from tests.models.store_forecast.network.fits import fit
from tillwise.models.store_forecast.members.gcn_lstm import NoGraph
from tillwise.models.store_forecast.members.history import Closures, History
from tillwise.models.store_forecast.network.links import LARGEST_GROUP, Links
from tillwise.preprocessing.store_graph import normalised_adjacency


def shop_of(store_groups, product_groups, placed=False, **more):
    """Weekly sales in which the stores of a group share their shocks, as do the products of a group."""
    rng, tables = np.random.default_rng(0), small_tables(weeks(150), len(store_groups), len(product_groups))
    of_stores, of_products = rng.normal(0, 0.3, (2, 20, 150))
    mean = 50 * np.exp(of_stores[store_groups][:, None] + of_products[product_groups])
    sales = tables["sales"].assign(units=rng.poisson(mean).ravel() * 1.0)
    dataset = dataset_of((tables if placed else {}) | {"sales": sales} | more)
    return dataset.panel, dataset.encoding


def links_of(panel, encoding):
    return Links.learn(History.at(panel, encoding, Closures({}, {}, {}), panel.length - 1))


def test_stores_with_no_place_are_linked_where_they_move_together():
    assert links_of(*shop_of([0, 1, 0, 2, 1, 3], list(range(16)))).stores == [("s0", "s2"), ("s1", "s4")]


def test_stores_that_have_places_keep_their_own_graph():
    assert links_of(*shop_of([0, 0, 0], [0, 0], placed=True)) == Links()


def test_a_small_shop_links_the_products_of_a_category():
    tables = small_tables(weeks(60), 1, 6)
    aisles = ["tea", "jam", "tea", "jam", None, None]
    products = pd.DataFrame({"product_id": [f"p{n}" for n in range(6)], "aisle": aisles})
    dataset = dataset_of({"sales": tables["sales"], "products": products})
    member = fit(dataset.panel, dataset.encoding, epochs=1)
    assert member.inputs.links == Links([], [("p0", "p2"), ("p1", "p3")])
    assert member.reads_other_products
    assert not fit(dataset.panel, dataset.encoding, kind=NoGraph, epochs=1).reads_other_products


def test_a_large_shop_links_no_products():
    panel, encoding = shop_of([0], [0, 0, 0])
    assert links_of(panel, encoding).products
    more = [*encoding.products, *(f"q{n}" for n in range(1000))]
    assert not links_of(panel, replace(encoding, products=more)).products


def test_noise_is_not_linked():
    dataset = dataset_of({"sales": small_tables(weeks(100), 15, 15)["sales"]})
    assert links_of(dataset.panel, dataset.encoding) == Links()


def test_blocks_stay_small_and_are_normalised_as_a_graph_convolution_expects():
    panel, encoding = shop_of([0] * 7, [0] * 7)
    adjacency = links_of(panel, encoding).adjacency(panel, encoding)
    assert np.bincount(connected_components(adjacency)[1]).max() == LARGEST_GROUP**2
    pairs = np.argwhere(np.triu(adjacency.toarray(), 1))
    np.testing.assert_allclose(adjacency.toarray(), normalised_adjacency(pairs, 49).toarray(), rtol=1e-6)
