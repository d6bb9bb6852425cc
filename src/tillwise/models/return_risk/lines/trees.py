"""Boosted trees as plain arrays, and a scorer that shares each line's log odds among its topics."""

from typing import Any

import numpy as np
from numba import njit

# A row for each tree, laid out as a heap: the children of node n are 2n and 2n + 1, and the root is 1.
NODE = np.dtype([("feature", "u4"), ("blank_goes_right", "u4"), ("threshold", "f8"), ("value", "f8")])
_TILE = 32  # lines that go down a tree together, so that the processor overlaps their steps


def export(model: Any, depth: int) -> np.ndarray:
    """The trees of a fitted HistGradientBoostingClassifier. A node's value is the mean of its leaves.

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
