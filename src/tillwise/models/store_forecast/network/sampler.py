"""Chooses which windows go through the network together.

A block is one connected part of the graph of series, so no convolution reaches outside it.
A span is a block at a few consecutive origins. Batches of whole spans are exact, and yet mix many
products and dates.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tillwise.models.store_forecast.panel import Panel

# Windows at consecutive origins overlap, so in training one pass of the LSTM serves up to this many.
MAX_ORIGINS = 16


@dataclass(frozen=True)
class Spans:
    """The nodes of a batch: one for each series of each span."""

    series: np.ndarray
    origin: np.ndarray  # the column of the node's first origin
    origins: int
    weight: np.ndarray  # in the loss, to undo uneven sampling
    adjacency: sparse.coo_array  # Â among the nodes


class Sampler:
    """Batches of spans from one panel: all of them at an origin, or an importance sample."""

    def __init__(self, panel: Panel, adjacency: sparse.csr_array) -> None:
        self.panel, self.adjacency = panel, adjacency
        _, block = connected_components(adjacency, directed=False)
        self.members, self.sizes = np.argsort(block, kind="stable"), np.bincount(block)
        self.offsets = self.sizes.cumsum() - self.sizes
        self.rank = np.empty_like(self.members)  # of a series within its block
        self.rank[self.members] = _ranks(self.sizes)

    def at_origin(self, origin: int, nodes: int) -> Iterator[Spans]:
        """Give every series once, at one origin, in batches of about `nodes`."""
        count = len(self.sizes)
        return self._batches(np.arange(count), np.full(count, origin), np.ones(count), 1, nodes)

    def sample(
        self,
        targets: range,
        worth: np.ndarray,
        windows: float,
        origins: int,
        nodes: int,
        rng: np.random.Generator,
    ) -> Iterator[Spans]:
        """Draw about `windows` windows that forecast the columns `targets`.

        `worth` is what a unit of each series' error counts for. Blocks with more at stake are drawn more
        often, and weighted less.
        """
        first = np.minimum.reduceat(self.panel.first[self.members], self.offsets)
        # The first and last spans overhang, so that every target is as likely as any other.
        earliest = np.maximum(first, targets.start) - origins
        choices = np.maximum(targets.stop - 1 - earliest, 0)
        sold = np.nansum(self.panel.units[:, targets.start : targets.stop], axis=1).clip(0) * worth
        volume = np.add.reduceat(sold[self.members], self.offsets) / self.sizes / np.maximum(choices, 1)
        importance = np.sqrt(volume / max(volume.mean(), 1e-9) + 0.05)
        probability = importance * choices / (importance @ choices)
        count = int(np.ceil(windows / origins / (probability @ self.sizes)))
        block = rng.choice(len(probability), count, p=probability)
        origin = earliest[block] + rng.integers(choices[block])
        return self._batches(block, origin, 1 / importance[block], origins, nodes)

    def _batches(
        self, block: np.ndarray, origin: np.ndarray, weight: np.ndarray, origins: int, nodes: int
    ) -> Iterator[Spans]:
        """Cut the spans into even batches, each with its own part of Â."""
        ends = self.sizes[block].cumsum()
        even = ends[-1] / np.ceil(ends[-1] / nodes)
        cuts = np.flatnonzero(np.diff((ends - 1) // even)) + 1
        for batch in np.split(np.arange(len(block)), cuts):
            sizes = self.sizes[block[batch]]
            span, rank = np.repeat(batch, sizes), _ranks(sizes)
            series = self.members[self.offsets[block[span]] + rank]
            links = self.adjacency[series].tocoo()
            pairs = links.row, links.row - rank[links.row] + self.rank[links.col]
            among = sparse.coo_array((links.data, pairs), shape=(len(series), len(series)))
            yield Spans(series, origin[span], origins, weight[span].astype(np.float32), among)


def _ranks(sizes: np.ndarray) -> np.ndarray:
    """Count 0, 1, … up to each size in turn."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
