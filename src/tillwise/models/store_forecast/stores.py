"""The stores: their attributes, and the graph that links them, by distance or by the merchant graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.data.state import Stored
from tillwise.errors import InputError
from tillwise.models.store_forecast.settings import Link
from tillwise.preprocessing.store_graph import nearest_pairs, normalised_adjacency, pairs_within

PLACE = ["store_id", "latitude", "longitude"]
GROUPS: dict[Link, str] = {"chain": "branch_of", "trade_area": "in_trade_area"}
# A chain of 500 has 125,000 pairs. A few fellow members tell a store nearly as much as all of them.
GROUP_NEIGHBOURS = 8
# Without a cap, the links in a crowded city would grow with the square of its stores.
NEAR_NEIGHBOURS = 128


@dataclass(frozen=True)
class Stores:
    """The nodes and edges of the store graph."""

    table: Annotated[pd.DataFrame, Stored("stores")]  # a row for each store: `PLACE` and the attributes
    edges: Annotated[pd.DataFrame, Stored("adjacency")]  # the entries of Â: row, column and weight

    @classmethod
    def link(cls, table: pd.DataFrame, radius_km: float, pairs: np.ndarray | None = None) -> Self:
        """Link the given pairs of rows, or else the stores within the radius."""
        if pairs is None:
            pairs = _near_pairs(table, radius_km)
        return cls(table, _edges(normalised_adjacency(pairs, len(table))))

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Â, in the table's order."""
        entries = self.edges["weight"], (self.edges["row"], self.edges["column"])
        return sparse.csr_array(entries, shape=(len(self.table),) * 2, dtype=np.float32)

    @property
    def ids(self) -> pd.Index:
        return pd.Index(self.table["store_id"])

    @property
    def pairs(self) -> np.ndarray:
        """The linked pairs of rows, each once."""
        return np.column_stack(sparse.triu(self.adjacency, 1).nonzero())

    def including(self, ids: pd.Series) -> Self:
        """Add any unlisted stores, with no attributes and no neighbours."""
        unlisted = pd.Index(ids.unique()).difference(self.ids)
        if unlisted.empty:
            return self
        table = pd.concat([self.table, pd.DataFrame({"store_id": unlisted})], ignore_index=True)
        alone = sparse.eye_array(len(unlisted), dtype=np.float32)
        return type(self)(table, _edges(sparse.block_diag([self.adjacency, alone], format="csr")))

    def updated(self, newer: pd.DataFrame, radius_km: float) -> Self:
        """Take the values of `newer` in place of ours. New and moved stores are linked by distance."""
        known = self.including(newer["store_id"])
        old = known.table.set_index("store_id")
        table = newer.set_index("store_id").reindex_like(old).astype(old.dtypes).fillna(old)
        place = ["latitude", "longitude"]
        moved = (table[place].notna() & (table[place] != old[place])).any(axis=1).to_numpy()
        if not moved.any():
            return replace(known, table=table.reset_index())
        near = _near_pairs(table, radius_km)
        kept = known.pairs
        pairs = np.vstack([kept[~moved[kept].any(axis=1)], near[moved[near].any(axis=1)]])
        return self.link(table.reset_index(), radius_km, pairs)


def read_merchant_graph(
    triples: pd.DataFrame, stores: pd.DataFrame, cutoff: np.ndarray, links: list[Link]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Add the graph's attributes to `stores`, and find the pairs of its rows to link.

    Only facts known by the date `cutoff` count.
    """
    ids = pd.Index(stores["store_id"])
    facts = triples[(triples["subject_type"] == "store") & triples["subject"].isin(ids)]
    if facts.empty:
        raise InputError(
            "The graph table has no fact about any store of stores. Build it from the same tables."
        )
    facts = facts[~(facts["known_from"] > cutoff)].sort_values(
        "known_from", na_position="first", kind="stable"
    )

    def attributes(rows: pd.Series, column: str) -> pd.DataFrame:
        latest = facts[rows].drop_duplicates(["subject", "predicate"], keep="last")
        return latest.pivot(index="subject", columns="predicate", values=column).reindex(ids)

    numbers = attributes(facts["object_type"] == "number", "value")
    labels = attributes((facts["object_type"] == "text") | facts["predicate"].isin(GROUPS.values()), "object")
    for found in (numbers, labels):
        stores = stores.join(found.drop(columns=stores.columns, errors="ignore"), on="store_id")

    pairs = [np.empty((0, 2), int)]
    if "near" in links:
        near = facts[(facts["predicate"] == "near") & facts["object"].isin(ids)]
        ends = np.sort([ids.get_indexer(near[end]) for end in ("subject", "object")], axis=0)
        _, once = np.unique(ends[0] * len(ids) + ends[1], return_index=True)
        pairs.append(nearest_pairs(ends.T[once], near["value"].to_numpy(float)[once], NEAR_NEIGHBOURS))
    pairs += [_group_pairs(labels[GROUPS[link]]) for link in links if GROUPS.get(link) in labels]
    return stores, np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)


def _near_pairs(table: pd.DataFrame, radius_km: float) -> np.ndarray:
    return nearest_pairs(*pairs_within(table["latitude"], table["longitude"], radius_km), NEAR_NEIGHBOURS)


def _edges(adjacency: sparse.sparray) -> pd.DataFrame:
    entries = adjacency.tocoo()
    return pd.DataFrame({"row": entries.row, "column": entries.col, "weight": entries.data})


def _group_pairs(groups: pd.Series) -> np.ndarray:
    """Pair each member of a group with those beside it, in the order of their ids."""
    group, _ = pd.factorize(groups)
    members = np.flatnonzero(group >= 0)
    members = members[np.argsort(group[members], kind="stable")]
    steps = range(1, GROUP_NEIGHBOURS // 2 + 1)
    pairs = np.vstack([np.column_stack([members[:-step], members[step:]]) for step in steps])
    return pairs[group[pairs[:, 0]] == group[pairs[:, 1]]]
