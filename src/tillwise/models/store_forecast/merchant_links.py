"""Store attributes and links taken from the merchant knowledge graph."""

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.store_forecast.settings import Link

GROUPS: dict[Link, str] = {"chain": "branch_of", "trade_area": "in_trade_area"}
# A chain of 500 has 125,000 pairs. A few fellow members tell a store nearly as much as all of them.
FELLOWS = 8


def read_merchant_graph(
    triples: pd.DataFrame, stores: pd.DataFrame, cut: np.ndarray, links: list[Link]
) -> tuple[pd.DataFrame, np.ndarray]:
    """`stores` with the attributes that the graph adds, and the pairs of its rows to link.

    Only facts known by the date `cut` count.
    """
    ids = pd.Index(stores["store_id"])
    facts = triples[(triples["subject_type"] == "store") & triples["subject"].isin(ids)]
    if facts.empty:
        raise InputError(
            "The graph table has no fact about any store of stores. Build it from the same tables."
        )
    facts = facts[~(facts["known_from"] > cut)].sort_values("known_from", na_position="first", kind="stable")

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
        pairs.append(np.column_stack([ids.get_indexer(near[end]) for end in ("subject", "object")]))
    pairs += [_fellows(labels[GROUPS[link]]) for link in links if GROUPS.get(link) in labels]
    return stores, np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)


def _fellows(groups: pd.Series) -> np.ndarray:
    """Pairs that join each member of a group to those beside it, in the order of their ids."""
    group, _ = pd.factorize(groups)
    members = np.flatnonzero(group >= 0)
    members = members[np.argsort(group[members], kind="stable")]
    pairs = np.vstack(
        [np.column_stack([members[:-step], members[step:]]) for step in range(1, FELLOWS // 2 + 1)]
    )
    return pairs[group[pairs[:, 0]] == group[pairs[:, 1]]]
