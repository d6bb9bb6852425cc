"""Boosted trees as plain arrays, and a scorer that shares each line's log odds among its topics."""

from typing import Any

import numpy as np
from numba import njit

# A row for each tree, laid out as a heap: the children of node n are 2n and 2n + 1, and the root is 1.
NODE = np.dtype([("feature", "u4"), ("blank_goes_right", "u4"), ("threshold", "f8"), ("value", "f8")])
_TILE = 32  # lines that go down a tree together, so that the processor overlaps their steps


def grow(
    booster: Any, features: np.ndarray, outcome: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fits a HistGradientBoostingClassifier, and gives its forest and intercept.

    It is handed bin numbers, because its own binning of weighted rows takes longer than the boosting.
    """
    edges = np.array([bin_edges(values, weights, booster.max_bins) for values in features.T])
    booster.fit(binned(features, edges), outcome, weights)
    forest = _export(booster, booster.max_depth)
    last_bin = np.minimum(forest["threshold"], edges.shape[1] - 1).astype(int)
    forest["threshold"] = edges[forest["feature"], last_bin]
    return forest, booster._baseline_prediction.item() + forest["value"][:, 1].sum()


def bin_edges(values: np.ndarray, weights: np.ndarray, bins: int) -> np.ndarray:
    """The top of each bin of about equal weight, midway between two values. Spare bins reach to infinity."""
    filled = ~np.isnan(values)
    distinct, code = np.unique(values[filled], return_inverse=True)
    cuts = np.arange(len(distinct) - 1)
    if len(distinct) > bins:
        below = np.bincount(code, weights[filled]).cumsum()
        cuts = np.intersect1d(cuts, below.searchsorted(below[-1] * np.arange(1, bins) / bins))
    return np.pad((distinct[cuts] + distinct[cuts + 1]) / 2, (0, bins - len(cuts)), constant_values=np.inf)


def binned(features: np.ndarray, edges: np.ndarray) -> np.ndarray:
    numbers = np.array([tops.searchsorted(values) for tops, values in zip(edges, features.T, strict=True)])
    return np.where(np.isnan(features), np.nan, numbers.T)


def _export(model: Any, depth: int) -> np.ndarray:
    """A node's value is the mean of its leaves.

    scikit-learn has no public view of these nodes, so a test checks our scores against its own.
    """
    forest = np.zeros((len(model._predictors), 2 ** (depth + 1)), NODE)

    def copy(nodes: list[dict[str, Any]], source: int, tree: np.ndarray, place: int) -> float:
        node = nodes[source]
        if node["is_leaf"]:  # every line then goes left, to the same value, until the last level
            tree[place << np.arange(depth + 2 - place.bit_length())] = 0, 0, np.inf, node["value"]
            return node["value"]
        children = (node["left"], 2 * place), (node["right"], 2 * place + 1)
        value = (
            sum(nodes[child]["count"] * copy(nodes, child, tree, at) for child, at in children)
            / node["count"]
        )
        tree[place] = node["feature_idx"], not node["missing_go_to_left"], node["num_threshold"], value
        return value

    for tree, (fitted,) in zip(forest, model._predictors, strict=True):
        nodes = [dict(zip(fitted.nodes.dtype.names, row, strict=True)) for row in fitted.nodes.tolist()]
        copy(nodes, 0, tree, 1)
    return forest


@njit(cache=True)
def add_effects(forest: np.ndarray, features: np.ndarray, topic_of: np.ndarray, effects: np.ndarray) -> None:
    """Credits each step's change in value to the topic of the feature that it tests (Saabas's method).

    `features` has a row for each feature, and `effects` a row for each line.
    """
    depth = int(np.log2(forest.shape[1])) - 1
    places = np.empty(_TILE, np.uint64)
    for start in range(0, len(effects), _TILE):
        tile = np.ascontiguousarray(features[:, start : start + _TILE].T)
        out = effects[start : start + _TILE]
        for tree in forest:
            places[:] = 1
            for _ in range(depth):
                for line in range(len(tile)):
                    node = tree[places[line]]
                    value = tile[line, node.feature]
                    right = (value > node.threshold) | (np.isnan(value) & (node.blank_goes_right != 0))
                    places[line] += places[line] + np.uint64(right)
                    out[line, topic_of[node.feature]] += tree[places[line]].value - node.value
