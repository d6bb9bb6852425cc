"""Forecasts a series that has no past from those that are like it.

    units = the store's size × the product's rate × how the two suit each other

A product that sells elsewhere takes its rate from the member's forecasts there. Any other rate, and the size
of a new store, is regressed on attributes.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.data.state import Arrays
from tillwise.models.store_forecast.members.history import History, known_mean, ratio, recency
from tillwise.models.store_forecast.members.seasons import seasonal_indices, seasonal_mean
from tillwise.models.store_forecast.members.shared_lift import SharedLift, steady_numbers
from tillwise.models.store_forecast.members.smoother import TINY, summing
from tillwise.preprocessing.attributes import FIRST_LEVEL, id_codes

RECENT = 1 / 2  # the half-life of a series' level, as a share of the frequency's memory
FITTING_ROUNDS = 8
MAX_LEVELS = 500  # of all categories together; the commonest are kept
FLOOR = 0.05  # of the median, added before a logarithm so that a dying product is no outlier
ANNUAL_SHARE = 0.8  # how much of the chain's yearly pattern a new product follows
DOUBT = 3.0  # an affinity is drawn towards one, as if by this many series


@dataclass(frozen=True)
class Analogues:
    """What the series that were selling had lately sold, as arrays with an entry for each.

    They are `store` (its row in the encoding), `product` (its code), `level` and `plan` [series, number].
    """

    series: Arrays = field(default_factory=dict)
    lift: SharedLift = field(default_factory=SharedLift)

    @classmethod
    def fit(cls, history: History) -> Self:
        panel, memory = history.panel, history.encoding.calendar.seasonality.memory
        units = history.units[:, -2 * memory :]
        weight = recency(units.shape[1], RECENT * memory)
        level = known_mean(units, weights=weight)
        kept = (level > 0) & history.trading
        product = id_codes(panel.keys["product_id"], history.encoding.products)
        plan = panel.numbers[kept, max(0, history.length - memory // 4) : history.length].mean(axis=1)
        series = {"store": panel.store[kept], "product": product[kept], "level": level[kept], "plan": plan}
        return cls(series, SharedLift.fit(history))

    def forecast(self, history: History, units: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Give the `new` series' mean units [series, horizon], from a member's `units` for all the others."""
        panel, encoding = history.panel, history.encoding
        if not len(self.series.get("level", ())):
            return np.full_like(units[new], encoding.typical_units)
        weight, rate = self._shares(history)
        product = pd.factorize(panel.keys["product_id"])[0]
        peers, by_product = (~new & units.any(axis=1))[:, None] & history.selling, summing(product)
        elsewhere = ratio(by_product @ (units * peers), by_product @ (weight[:, None] * peers))[product[new]]
        launched = rate[new, None] * _season(history) * self.lift.ahead(history, new)
        return weight[new, None] * np.where(np.isnan(elsewhere), launched, elsewhere)

    def _shares(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """Give each of the panel's series its store's size times their affinity, and its product's rate."""
        panel, encoding, sold = history.panel, history.encoding, len(self.series["level"])
        # The series that were selling come first, and then the panel's.
        selling = np.take(encoding.products, self.series["product"] - FIRST_LEVEL)
        product, products = pd.factorize(np.append(selling, panel.keys["product_id"]))
        store, level = np.append(self.series["store"], panel.store), self.series["level"]
        size, rate = _factors(store[:sold], product[:sold], level, len(encoding.stores.table), len(products))
        affinity = level / (size[store[:sold]] * rate[product[:sold]])

        store_numbers, store_labels = encoding.store_encoder.encode(encoding.stores.table)
        numbers, labels = encoding.catalog.encode(pd.Series(products))
        ahead = np.median(panel.numbers[:, history.length : len(history.periods)], axis=1)
        plan = np.vstack([self.series["plan"], ahead])[:, steady_numbers(history)]
        # A product that was selling is described by its plan then, as that is what its rate goes with.
        telling = (np.arange(len(product)) < sold) | np.isnan(rate[product])
        numbers = np.hstack([numbers, pd.DataFrame(plan[telling]).groupby(product[telling]).mean()])
        size = _regressed(_by_turnover(size, history), store_numbers, store_labels)
        kinds = [(store, x) for x in labels[product].T] + [(product, x) for x in store_labels[store].T]
        weight = size[panel.store] * _affinity(affinity, kinds)
        return weight, _regressed(rate, numbers, labels)[product[sold:]]


def _factors(
    store: np.ndarray, product: np.ndarray, level: np.ndarray, stores: int, products: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit level = size × rate by iterative proportional fitting. Each is NaN where nothing was selling."""
    size = np.ones(stores)
    for _ in range(FITTING_ROUNDS):
        rate = ratio(np.bincount(product, level, products), np.bincount(product, size[store], products))
        size = ratio(np.bincount(store, level, stores), np.bincount(store, rate[product], stores))
    return size, rate


def _by_turnover(size: np.ndarray, history: History) -> np.ndarray:
    """Size the stores that have begun to sell since, by their totals against those of the others."""
    memory = history.encoding.calendar.seasonality.memory
    turnover = known_mean(history.store_units, weights=recency(history.length, RECENT * memory))
    both = (turnover > 0) & (size > 0)
    if not both.any():
        return size
    return np.where(np.isnan(size) & (turnover > 0), turnover * size[both].sum() / turnover[both].sum(), size)


def _regressed(values: np.ndarray, numbers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fill in the unknown values, by a ridge regression of the others' logarithms on the attributes.

    Each attribute's penalty is chosen by MacKay's evidence procedure, so one that tells nothing drops out.
    """
    known = ~np.isnan(values)
    if known.all():
        return values
    design, attribute = _design(numbers, labels, known)
    y = np.log(values[known] + FLOOR * np.median(values[known]))
    centre, y = design[known].mean(axis=0), y - y.mean()
    gram = (design[known].T @ design[known]).toarray() - len(y) * np.outer(centre, centre)
    noise = y.var() / 2 + 1e-4
    variance = np.full(len(gram), noise)
    for _ in range(FITTING_ROUNDS):
        covariance = np.linalg.inv(gram / noise + np.diag(1 / variance))
        slopes = covariance @ (design[known].T @ y) / noise
        fitted, measured = design @ slopes - centre @ slopes, 1 - covariance.diagonal() / variance
        noise = ((y - fitted[known]) ** 2).sum() / max(len(y) - 1 - measured.sum(), 1) + 1e-4
        variance = (np.bincount(attribute, slopes**2) / (np.bincount(attribute, measured) + TINY))[
            attribute
        ] + 1e-6
    # Nothing is known beyond the range that was seen, and the known values' total turns a median into a mean.
    guess = np.exp(fitted.clip(y.min(), y.max()))
    return np.where(known, values, guess * values[known].sum() / guess[known].sum())


def _design(
    numbers: np.ndarray, labels: np.ndarray, known: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Give numbers and indicators of labels [row, column], and the attribute that each column is of."""
    stride = labels.max(initial=0) + 1
    row, category = np.nonzero(labels >= FIRST_LEVEL)
    levels = category * stride + labels[row, category]
    common = pd.Series(levels[known[row]]).value_counts().index[:MAX_LEVELS]
    column = common.get_indexer(levels)
    cells = row[column >= 0], column[column >= 0]
    indicators = sparse.csr_array((np.ones(len(cells[0])), cells), shape=(len(labels), len(common)))
    attribute = np.append(np.arange(numbers.shape[1]), numbers.shape[1] + common.to_numpy(int) // stride)
    return sparse.hstack([sparse.csr_array(numbers), indicators], "csr", float), attribute


def _affinity(seen: np.ndarray, kinds: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray | float:
    """Tell how much better a store sells products of one kind, and a product sells in stores of one kind.

    A kind pairs each series' store with a label of its product, or the reverse. The first series have had
    their affinity `seen`, and the answer is for the rest.
    """
    found, sold = 1.0, len(seen)
    for owner, label in sorted(kinds, key=lambda kind: kind[1][:sold].max()):  # the broadest first
        cell, cells = pd.factorize(owner * (label.max() + 1) + label)
        listed = label[:sold] >= FIRST_LEVEL
        count, total = (np.bincount(cell[:sold], x * listed, len(cells)) for x in (1, seen))
        mean = ((total + DOUBT) / (count + DOUBT))[cell]
        found, seen = found * mean[sold:], seen / mean[:sold]
    return found


def _season(history: History) -> np.ndarray:
    """Give what the chain is expected to sell in each period ahead, over what it has lately sold."""
    seasonality = history.encoding.calendar.seasonality
    chain = known_mean(ratio(history.store_units, known_mean(history.store_units)[:, None]), axis=0)[None]
    lately = known_mean(chain, weights=recency(history.length, RECENT * seasonality.memory))
    indices = seasonal_indices(chain, seasonality, history.encoding.horizon)
    ahead = seasonal_mean(chain, *indices, RECENT * seasonality.memory, ANNUAL_SHARE)
    return np.nan_to_num(ratio(ahead, lately), nan=1)
