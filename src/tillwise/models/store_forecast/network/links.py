"""The graph of series: the stores' own links, and where they have no place, links learned from sales."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.history import History, known_mean, ratio, running_mean
from tillwise.models.store_forecast.network.habits import WEEK, shifted
from tillwise.models.store_forecast.panel import Panel
from tillwise.preprocessing.attributes import FIRST_LEVEL

SMALL_SHOP = 1000  # stores times products
LARGEST_GROUP = 4  # of linked stores, or products. A block of series is at most one of each.
CANDIDATES = 8  # for each store or product
SIGNIFICANCE = 4.0  # in standard errors of a correlation
BATCH = 512

Pairs = list[tuple[str, str]]


@dataclass(frozen=True)
class Links:
    """Learned links, by id. They join two stores' series of a product, or two products' in a store."""

    stores: Pairs = field(default_factory=list)
    products: Pairs = field(default_factory=list)

    @classmethod
    def learn(cls, history: History) -> Self:
        """Link the stores with neither a place nor a link. If that is all, link a small shop's products."""
        encoding, stores = history.encoding, history.encoding.stores
        free = stores.table["latitude"].isna().to_numpy() & (np.diff(stores.adjacency.indptr) <= 1)
        if not free.any():
            return cls()
        moves = _moves(history.store_units[free], encoding)
        of_stores = _named(_link(moves, np.empty((len(moves), 0), int)), stores.ids[free])
        if not free.all() or len(free) * len(encoding.products) > SMALL_SHOP:
            return cls(of_stores)
        totals = pd.DataFrame(history.units).groupby(history.panel.keys["product_id"].to_numpy()).mean()
        categories = encoding.catalog.encode(totals.index.to_series())[1]
        return cls(of_stores, _named(_link(_moves(totals.to_numpy(), encoding), categories), totals.index))

    def adjacency(self, panel: Panel, encoding: Encoding) -> sparse.csr_array:
        """Give Â among the panel's series."""
        product, products = pd.factorize(panel.keys["product_id"])
        given = _among_series(encoding.stores.adjacency, panel.store, product)
        if not (self.stores or self.products):
            return given
        learned = _among_series(_matrix(self.stores, encoding.stores.ids), panel.store, product)
        learned += _among_series(_matrix(self.products, products), product, panel.store)
        scale = sparse.diags_array((1 + learned.sum(axis=1)) ** -0.5)
        return (scale @ (given + learned) @ scale).astype(np.float32).tocsr().sorted_indices()


def _moves(units: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Standardise each row's surprises, apart from those that all rows share. The unknown is zero."""
    calendar = encoding.calendar
    stride = WEEK if calendar.frequency == "daily" else 1
    units = units[:, -round(3 * calendar.seasonality.year) :].clip(0)
    usual = shifted(running_mean(units, 4, stride), stride)
    moves = np.log(0.2 + 0.8 * ratio(units, usual))
    moves -= known_mean(moves)[:, None]
    moves = ratio(moves, np.sqrt(known_mean(moves**2))[:, None]).clip(-3, 3)
    if len(moves) > CANDIDATES:
        shared = np.nan_to_num(known_mean(moves, axis=0))
        moves -= np.nan_to_num(ratio(known_mean(moves * shared), np.mean(shared**2)))[:, None] * shared
    return np.nan_to_num(ratio(moves, np.sqrt(known_mean(moves**2))[:, None])).astype(np.float32)


def _link(moves: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Pair rows that share a category or clearly move together, closest first, in small groups."""
    if len(moves) < 2:
        return np.empty((0, 2), int)
    candidates: list[tuple[float, int, int]] = []
    for rows in np.array_split(np.arange(len(moves)), -(-len(moves) // BATCH)):
        # Under chance this is standard normal, however many periods the two rows share.
        score = moves[rows] @ moves.T / np.sqrt(moves[rows] ** 2 @ moves.T**2 + 1)
        for codes in categories.T:
            alike = (codes[rows, None] == codes) & (codes >= FIRST_LEVEL)
            score = np.where(alike, score.clip(0) + SIGNIFICANCE, score)
        score[np.arange(len(rows)), rows] = -np.inf
        best = np.argsort(-score, axis=1, kind="stable")[:, :CANDIDATES]
        found = np.broadcast_arrays(-np.take_along_axis(score, best, 1), rows[:, None], best)
        candidates += zip(*(x[found[0] <= -SIGNIFICANCE].tolist() for x in found), strict=True)
    groups, pairs = DisjointSet(range(len(moves))), set()
    for _, one, other in sorted(candidates):
        if (
            groups.connected(one, other)
            or groups.subset_size(one) + groups.subset_size(other) <= LARGEST_GROUP
        ):
            groups.merge(one, other)
            pairs.add((min(one, other), max(one, other)))
    return np.array(sorted(pairs), int).reshape(-1, 2)


def _named(pairs: np.ndarray, ids: pd.Index) -> Pairs:
    return [(ids[one], ids[other]) for one, other in pairs]


def _matrix(pairs: Pairs, ids: pd.Index) -> sparse.csr_array:
    """Lay out the pairs of which both ends are among `ids`, in both directions."""
    ends = ids.get_indexer([end for pair in pairs for end in pair]).reshape(-1, 2)
    ends = ends[(ends >= 0).all(axis=1)]
    one_way = sparse.csr_array((np.ones(len(ends), np.float32), tuple(ends.T)), shape=(len(ids),) * 2)
    return one_way + one_way.T


def _among_series(links: sparse.csr_array, node: np.ndarray, shared: np.ndarray) -> sparse.csr_array:
    """Spread links between nodes to those of their series that have the same `shared`."""
    series = np.full((shared.max() + 1, links.shape[0]), -1, np.int32)
    series[shared, node] = np.arange(len(node))
    entries = links[node].tocoo()
    other = series[shared[entries.row], entries.col]
    sold = other >= 0
    return sparse.csr_array((entries.data[sold], (entries.row[sold], other[sold])), shape=(len(node),) * 2)
