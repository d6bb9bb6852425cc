"""What each past period would ordinarily have sold, judged from the periods on both sides of it.

    expected = local level × weekday × exp(plan · slopes)

Slopes are fitted to each product by Poisson quasi-likelihood, with the level profiled out (Speckman, 1988).
Nothing is shared between products, so the answer does not depend on which of them a panel holds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.signal import lfilter

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.panel import Panel
from tillwise.preprocessing.attributes import FIRST_LEVEL

LOCAL = 1 / 8  # the level's half-life, as a share of the frequency's memory
LONG_RUN_PERIODS = 0.5  # the weight of a series' overall mean in its level
SLOPE = 0.5  # the expected size of a plan's effect on log units
MAX_LEVELS, MAX_LOG_LIFT = 12, 4.0
WEEKDAY_PRIOR = 10  # a series' weekdays are drawn towards its product's, as if by this many sales
BATCH_CELLS = 1_000_000
TINY = 1e-9


class Smoother:
    """Fits some whole products' series. Each `step` refines the fit, and the units may change in between."""

    def __init__(self, panel: Panel, encoding: Encoding, series: np.ndarray, known: np.ndarray) -> None:
        self.product = pd.factorize(panel.keys["product_id"].iloc[series])[0]
        self.by_product = summing(self.product)
        self.shape = np.ones(known.shape, np.float32)  # what multiplies the level
        self._half_life = LOCAL * encoding.calendar.seasonality.memory
        self._daily = encoding.calendar.frequency == "daily"
        self._terms = np.array([*_plan_terms(panel, encoding, series, known)], np.float32)
        self._terms = self._terms.reshape(-1, *known.shape).transpose(1, 0, 2)  # [series, term, period]
        nearby = around(self._terms * known[:, None], self._half_life)
        self._moves = self._terms - nearby / (around(known, self._half_life)[:, None] + TINY)
        self._slopes = np.zeros((self.by_product.shape[0], self._terms.shape[1]), np.float32)

    def step(self, units: np.ndarray, counted: np.ndarray, anchor: np.ndarray | None = None) -> np.ndarray:
        """Refit to the periods that are `counted`, and give what each period was expected to sell."""
        units = np.where(counted, units, 0)
        level = local_level(units, self.shape * counted, self._half_life, anchor)
        mean = level * self.shape * counted
        noise = self._pooled(((units - mean) ** 2).sum(axis=1)) / (self._pooled(mean.sum(axis=1)) + TINY)
        self.shape = self._plan_lift(units, mean, noise)
        if self._daily:
            self.shape *= self._weekdays(units, level * self.shape * counted, noise[self.product])
        return local_level(units, self.shape * counted, self._half_life, anchor) * self.shape

    def _plan_lift(self, units: np.ndarray, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Take one step of Newton's method."""
        moves, pull = self._moves, noise[:, None] / SLOPE**2 + 1e-6
        information = self._pooled((moves * mean[:, None]) @ moves.transpose(0, 2, 1))
        information += pull[..., None] * np.eye(moves.shape[1])
        gradient = self._pooled(np.matvec(moves, units - mean)) - pull * self._slopes
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        self._slopes += step / np.abs(step).max(axis=1, keepdims=True, initial=1)
        return np.exp(np.vecmat(self._slopes[self.product], self._terms).clip(-MAX_LOG_LIFT, MAX_LOG_LIFT))

    def _weekdays(self, units: np.ndarray, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
        sold, due = (np.stack([x[:, day::7].sum(axis=1) for day in range(7)], 1) for x in (units, mean))
        prior = WEEKDAY_PRIOR * noise[:, None] + TINY
        shared = (self._pooled(sold)[self.product] + prior) / (self._pooled(due)[self.product] + prior)
        return ((sold + prior * shared) / (due + prior))[:, np.arange(units.shape[1]) % 7]

    def _pooled(self, values: np.ndarray) -> np.ndarray:
        total = self.by_product @ values.reshape(len(values), -1)
        return total.reshape(len(total), *values.shape[1:])


def whole_products(panel: Panel, wanted: np.ndarray) -> Iterator[np.ndarray]:
    """Give all series of the products that have a `wanted` one, a few products at a time."""
    product = pd.factorize(panel.keys["product_id"])[0]
    sizes = np.bincount(product) * (np.bincount(product, wanted) > 0)
    batch = np.where(sizes > 0, sizes.cumsum() * panel.length // BATCH_CELLS, -1)[product]
    yield from (np.flatnonzero(batch == each) for each in np.unique(batch[batch >= 0]))


def local_level(
    units: np.ndarray, exposure: np.ndarray, half_life: float, anchor: np.ndarray | None = None
) -> np.ndarray:
    """Give units over exposure in the periods around each one. Both are zero in those that do not count.

    The level leans a little on the series' overall one, or on that of the units `anchor`.
    """
    total = (units if anchor is None else anchor).sum(axis=1, keepdims=True)
    overall = total / (exposure.sum(axis=1, keepdims=True) + TINY)
    sold = around(units, half_life) + LONG_RUN_PERIODS * overall
    return sold / (around(exposure, half_life) + LONG_RUN_PERIODS)


def around(values: np.ndarray, half_life: float) -> np.ndarray:
    """Sum the periods on both sides of each, with fading weights.

    Each leaves itself out, so that its error is that of a forecast.
    """
    keep, values = 0.5 ** (1 / half_life), values.astype(np.float32, copy=False)
    if not values.size:
        return values
    fading = np.array([[0, keep], [1, -keep]], np.float32)
    return lfilter(*fading, values) + lfilter(*fading, values[..., ::-1])[..., ::-1]


def summing(group: np.ndarray) -> sparse.csr_array:
    """Make the matrix that sums rows by their group."""
    return sparse.csr_array((np.ones(len(group), np.float32), (group, np.arange(len(group)))))


def _plan_terms(
    panel: Panel, encoding: Encoding, series: np.ndarray, known: np.ndarray
) -> Iterator[np.ndarray]:
    length, covariates = known.shape[1], encoding.covariates
    for index, number in enumerate(covariates.numbers):
        values = panel.numbers[series, :length, index]
        usual = (values * known).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
        yield number.change(values, usual)
    for index, category in enumerate(covariates.categories):
        if len(category.levels) <= MAX_LEVELS:
            codes = panel.labels[series, :length, index]
            yield from (codes == code for code in range(FIRST_LEVEL, FIRST_LEVEL + len(category.levels)))
