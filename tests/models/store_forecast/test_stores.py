from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from tests.memory import capped
from tests.models.store_forecast.helpers import dataset_of, small_tables, typed, weeks
from tillwise.errors import InputError
from tillwise.knowledge.build import build_graph
from tillwise.knowledge.schema import GraphSettings
from tillwise.models.store_forecast.stores import NEAR_NEIGHBOURS, Stores

LATE = weeks(40)[-1]


def with_facts(*facts, stores=4):
    columns = ["subject", "predicate", "object_type", "object", "value", "known_from"]
    graph = pd.DataFrame(facts, columns=columns).assign(subject_type="store")
    return small_tables(weeks(40), stores) | typed({"graph": graph})


def test_links_and_attributes_known_after_the_cut_are_not_used():
    tables = with_facts(
        ("s0", "near", "store", "s1", 1.0, None),
        ("s2", "near", "store", "s3", 1.0, LATE),
        ("s0", "branch_of", "merchant", "Acme", None, None),
        ("s2", "branch_of", "merchant", "Acme", None, weeks(1)[0]),
        ("s3", "branch_of", "merchant", "Acme", None, LATE),
        ("s1", "in_trade_area", "trade_area", "Quay", None, None),
        ("s3", "in_trade_area", "trade_area", "Quay", None, None),
        ("s0", "tills", "number", None, 4.0, None),
        ("s0", "tills", "number", None, 9.0, LATE),
        ("s0", "rating", "number", None, 5.0, LATE),
    )
    encoding = dataset_of(tables).encoding
    assert encoding.stores.pairs.tolist() == [[0, 1], [0, 2], [1, 3]]
    assert list(encoding.store_encoder.numbers) == ["tills"] and encoding.stores.table["tills"][0] == 4
    assert encoding.store_encoder.categories == {"branch_of": ["Acme"], "in_trade_area": ["Quay"]}
    assert dataset_of(tables, links=["chain"]).encoding.stores.pairs.tolist() == [[0, 2]]


def test_a_large_chain_is_linked_sparsely():
    facts = [(f"s{number}", "branch_of", "merchant", "Acme", None, None) for number in range(60)]
    neighbours = (dataset_of(with_facts(*facts, stores=60)).encoding.stores.adjacency > 0).sum(axis=1) - 1
    assert (neighbours.min(), neighbours.max()) == (4, 8)


def test_a_built_graph_gives_the_links_that_distance_gives(shop):
    tables = shop | typed({"graph": build_graph(shop, GraphSettings()).triples})
    by_distance = dataset_of(shop).encoding.stores
    late = by_distance.ids.get_loc("S0019")  # it opens after the cut
    from_graph = dataset_of(tables, links=["near"]).encoding.stores.pairs.tolist()
    assert [p for p in from_graph if late not in p] == [
        p for p in by_distance.pairs.tolist() if late not in p
    ]


def test_a_graph_of_other_stores_is_refused():
    with pytest.raises(InputError, match="no fact about any store"):
        dataset_of(with_facts(("x", "near", "store", "y", 1.0, None)))


def links_in_a_crowd():
    rng = np.random.default_rng(0)
    places = pd.DataFrame(rng.uniform(0, 0.018, (2000, 2)), columns=["latitude", "longitude"])
    return np.bincount(Stores.link(places, 3).pairs.ravel()).tolist()


def test_a_crowded_city_is_linked_sparsely():
    neighbours = capped(1000, links_in_a_crowd)
    assert min(neighbours) >= NEAR_NEIGHBOURS and max(neighbours) < 2 * NEAR_NEIGHBOURS


def test_a_crowded_merchant_graph_keeps_the_nearest(monkeypatch):
    monkeypatch.setattr("tillwise.models.store_forecast.stores.NEAR_NEIGHBOURS", 1)
    facts = [
        (f"s{a}", "near", "store", f"s{b}", abs(2.0**a - 2**b), None) for a, b in permutations(range(4), 2)
    ]
    assert dataset_of(with_facts(*facts)).encoding.stores.pairs.tolist() == [[0, 1], [1, 2], [2, 3]]
