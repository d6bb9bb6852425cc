"""What a session's past says of a product. Fitting, simulating and scoring all ask here."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numba import njit
from numpy import ndarray

from tillwise.models.slate_policy.fitted.log import CART, CLICK, SHOWN, VIEW, Log

# A product is "opened" by a click or a view.
SIGNALS = (
    "The product was shown before",
    "The product was clicked before",
    "The product was viewed before",
    "The product is in the cart",
    "It is the last product opened",
    "It has the topic of the last product opened",
    "Its topic's share of the products opened",
    "Its price is far from those opened",
    "Products opened so far",
    "Products shown so far",
    "Others opened it after the last product opened",
)
OPENED_SO_FAR, FOLLOWS = SIGNALS.index("Products opened so far"), len(SIGNALS) - 1
PRIOR_PAIRS = 1.0  # added to a pair's count, and to what chance would give


class Attributes(NamedTuple):
    """What is known of each product: those of the catalog, then any new ones."""

    topic: np.ndarray
    price: np.ndarray  # the log of its ratio to the catalog's median
    quality: np.ndarray  # less the catalog's mean
    popularity: np.ndarray  # in a log of views, the log of its own over its topic's mean; otherwise 0


@njit(cache=True)
def recall(
    act: ndarray, seen: ndarray, start: ndarray, stop: ndarray, asked: ndarray, topic: ndarray, price: ndarray
) -> tuple[ndarray, ndarray]:
    """Give all `SIGNALS` but the last for each product asked about, and the last product opened, or −1.

    Its past is the events from `start` up to `stop`. Questions in the order of the log take one pass.
    """
    signals, lasts = np.zeros((len(asked), len(SIGNALS))), np.empty(len(asked), np.int64)
    counts, by_topic = np.zeros((len(topic), CART + 1), np.int32), np.zeros(topic.max() + 1, np.int32)
    first = cursor = shown = opened = 0
    last, prices = -1, 0.0
    for at, product in enumerate(asked):
        if start[at] != first or stop[at] < cursor:
            for event in range(first, cursor):
                counts[seen[event]], by_topic[topic[seen[event]]] = 0, 0
            first = cursor = start[at]
            shown, opened, last, prices = 0, 0, -1, 0.0
        while cursor < stop[at]:
            own = seen[cursor]
            counts[own, act[cursor]] += 1
            if act[cursor] == SHOWN:
                shown += 1
            elif act[cursor] != CART and own != last:
                opened, last, prices = opened + 1, own, prices + price[own]
                by_topic[topic[own]] += 1
            cursor += 1
        row, lasts[at] = signals[at], last
        row[SHOWN] = math.log1p(counts[product, SHOWN])
        for each in (CLICK, VIEW, CART):
            row[each] = counts[product, each] > 0
        if opened:
            row[4], row[5] = product == last, topic[product] == topic[last]
            row[6], row[7] = by_topic[topic[product]] / (opened + 1), abs(price[product] - prices / opened)
        row[8], row[9] = math.log1p(opened), math.log1p(shown / 10)
    return signals, lasts


@dataclass(frozen=True)
class Transitions:
    """How many sessions opened one product right after another: a first-order Markov chain."""

    products: int
    pairs: np.ndarray  # first × products + second, sorted
    sessions: np.ndarray

    @classmethod
    def of(cls, log: Log, products: int) -> Self:
        pairs, sessions = np.unique(_steps(log, products) % products**2, return_counts=True)
        return cls(products, pairs, sessions)

    @cached_property
    def _margins(self) -> list[np.ndarray]:
        return [
            np.bincount(end, self.sessions, self.products) for end in np.divmod(self.pairs, self.products)
        ]

    def lift(self, last: np.ndarray, product: np.ndarray, own: np.ndarray | int = 0) -> np.ndarray:
        """Give the log of each pair's count, less `own`, over the count that chance would give."""
        if not len(self.pairs):
            return np.zeros(len(last))
        known = (last >= 0) & (np.maximum(last, product) < self.products) & (last != product)
        last, product = last * known, product * known
        at = np.searchsorted(self.pairs[:-1], pair := last * self.products + product)
        count = np.maximum(self.sessions[at] * (self.pairs[at] == pair) - own, 0)
        leaving, arriving = self._margins
        expected = leaving[last] * arriving[product] / leaving.sum()
        return known * np.log((count + PRIOR_PAIRS) / (expected + PRIOR_PAIRS))

    def made_by(self, log: Log, session: np.ndarray, last: np.ndarray, product: np.ndarray) -> np.ndarray:
        """Tell whether each session itself took that step, which fitting must not count as evidence."""
        return np.isin((session * self.products + last) * self.products + product, _steps(log, self.products))


def _steps(log: Log, products: int) -> np.ndarray:
    """List each session's distinct steps from one opened product to another, as one number each."""
    opened = np.isin(log.act, (CLICK, VIEW))
    session, product = log.session[opened], log.product[opened]
    moved = (np.diff(session) == 0) & (np.diff(product) != 0)
    return np.unique(((session[1:] * products + product[:-1]) * products + product[1:])[moved])
