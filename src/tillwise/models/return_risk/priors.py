"""ReRank's priors: u0 over customers and i0 over products, for each target customer j.

In the paper (section 2.2.2), with s a customer attribute and W the return counts,

    u0[l] = 1 − |s_j − s_l| / max_x |s_j − s_x|                                  eqs. 5 and 8
    i0[k] = the mean, over j's returned products p, of sim(p, k) W_jp / Σ W_j    eqs. 9 to 11

The paper's eq. 5 is the distance, which would favour the least similar customers. The exposure variant adds
weight at the customer's own node, returns and purchases. Neither similarity is ever formed as a matrix.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.models.return_risk._kernels import distance_sums
from tillwise.models.return_risk.history import ORDER_COUNT, History
from tillwise.models.return_risk.matrices import Basis, Factored, reciprocal, scaled
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.preprocessing.scaling import Scaler

LEAST_FOR_CORRELATION = 3  # attributes


@dataclass(frozen=True)
class Targets:
    """The customers to score."""

    positions: np.ndarray  # -1 for an unknown customer
    attributes: np.ndarray  # scaled

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.positions[rows], self.attributes[rows])

    def rows_of(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Take their rows of a matrix over known customers, empty for the unknown."""
        known = self.positions >= 0
        found = matrix[self.positions[known]]
        indptr = found.indptr[np.append(0, known.cumsum())]
        return sparse.csr_array((found.data, found.indices, indptr), (len(self), matrix.shape[1]))


class Priors:
    """Both priors, as sparse weights for each customer on bases that all customers share."""

    def __init__(
        self, history: History, settings: ReturnSettings, graph: sparse.csr_array, scale: np.ndarray
    ) -> None:
        """Prepare the priors of a walk on `graph`, whose scores will be multiplied by `scale`."""
        self.history, self.settings = history, settings
        customers, products, returns = history.customers, history.products, history.returns
        literal = settings.variant == "paper"
        returners = np.flatnonzero(np.diff(returns.indptr))

        self._own = 0.0 if literal else settings.history_weight
        # The paper's priors are near 1 on every node. Beside restarts that sum to 1, they are averaged.
        self._customer_weight = 1.0 if literal else settings.attribute_weight / max(len(returners), 1)
        product_weight = 1.0 if literal else settings.attribute_weight / max(len(products), 1)

        self._scaler = min_max(customers.encoded)
        self._attributes = self._scaler.transform(customers.encoded)
        self._distances = [Distances(column) for column in self._attributes[returners].T]
        self._to_returners = [
            each.between_knots @ Basis.of(each.of_values.T @ graph[returners]) for each in self._distances
        ]
        self._to_everyone = Basis.of(graph.sum(axis=0)[None])

        profiles, self._similarity = product_similarity(min_max(products.encoded).transform(products.encoded))
        shares = _shares(returns)  # eq. 9
        mean_shares = scaled(shares, product_weight * reciprocal(np.diff(returns.indptr)))
        self._profiles = mean_shares @ profiles  # eq. 10, once multiplied by the similarity's basis

        # Dividing by `scale` keeps it from counting a product's returns a second time.
        risk = products.rates / scale
        expected = risk * (products["recent"] + 1)
        self.popularity = expected / expected.sum()  # the prior that every customer shares
        self._direct = self._own * shares
        if not literal and settings.exposure_weight:
            exposure = scaled(history.matrix("recent"), np.ones(len(customers)), risk)
            self._direct += settings.exposure_weight * _shares(exposure)
        alpha, beta = settings.alpha, settings.beta
        self._direct_restart = (1 - alpha) * self._direct + alpha * (1 - beta) * self._own * graph

    def targets(self, ids: pd.Series, given: pd.DataFrame | None = None) -> Targets:
        """Look up customers by id. `given` may hold their attributes."""
        customers = self.history.customers
        encoded = customers.encode(customers.attributes_of(ids, given))
        return self.targets_of(customers.positions(ids), encoded)

    def targets_of(self, positions: np.ndarray, encoded: np.ndarray) -> Targets:
        """Make targets of customers whose positions and encoded attributes are at hand."""
        counts_orders = ORDER_COUNT in self.history.customers.attributes  # of which a stranger has none
        attributes = self._scaler.transform(np.nan_to_num(encoded) if counts_orders else encoded)
        return Targets(positions, attributes.clip(0, 1))

    def customer_prior(self, targets: Targets) -> np.ndarray:
        """Form u0 in full, a column for each target."""
        prior = np.ones((len(self._attributes), len(targets)))
        for theirs, ours in zip(self._attributes.T, targets.attributes.T, strict=True):
            prior -= np.abs(theirs[:, None] - ours) / (farthest(ours) * len(self._distances))  # eq. 5
        prior *= self._customer_weight
        known = np.flatnonzero(targets.positions >= 0)
        prior[targets.positions[known], known] += self._own
        return prior

    def product_prior(self, targets: Targets) -> np.ndarray:
        """Form i0 in full, a column for each target."""
        direct = Factored([(targets.rows_of(self._direct), Basis())])
        return (direct + self._shared_product_prior(targets)).transposed()

    def _shared_product_prior(self, targets: Targets) -> Factored:
        profiles = targets.rows_of(self._profiles)
        weight = np.full(len(targets), self.settings.prior_weight)
        if self.settings.variant == "paper":  # whose prior is undefined for a customer without returns
            weight = (np.diff(profiles.indptr) == 0).astype(float)
        return Factored([(profiles, self._similarity), (_column(weight), Basis.of(self.popularity[None]))])

    def restarts(self, targets: Targets) -> Factored:
        """Give r = α(1−β) Sᵀu0 + (1−α) i0, a row for each target."""
        alpha, beta = self.settings.alpha, self.settings.beta
        weight = alpha * (1 - beta) * self._customer_weight
        terms = [
            (targets.rows_of(self._direct_restart), Basis()),
            (_column(np.full(len(targets), weight)), self._to_everyone),
        ]
        for each, basis, ours in zip(self._distances, self._to_returners, targets.attributes.T, strict=True):
            factors = -weight / (farthest(ours) * len(self._distances))
            terms.append((scaled(each.weights(ours), factors), basis))
        return Factored(terms) + (1 - alpha) * self._shared_product_prior(targets)

    @property
    def width(self) -> int:
        """The longest vector that one customer's restart passes through."""
        return max([len(self.popularity), *(each.of_values.shape[1] for each in self._distances)])


def min_max(known: np.ndarray) -> Scaler:
    """Fit a scaling to [0, 1] (eq. 6), under which a blank is the median and a constant column is 0."""
    filled = np.where(np.isnan(known).all(axis=0), 0, known) if len(known) else np.zeros((1, known.shape[1]))
    low, median, high = np.nanquantile(filled, [0, 0.5, 1], axis=0).reshape(3, -1)
    spread = np.where(high > low, high - low, np.inf)
    return Scaler(unit=0.0, centre=low, spread=spread, fill=(median - low) / spread)


class Distances:
    """|x − value| for one scaled attribute. As a function of x, any sum of these is linear between values."""

    def __init__(self, values: np.ndarray) -> None:
        self._knots = np.union1d(values, [0.0, 1.0])
        self.of_values = self.weights(values)
        sums = partial(distance_sums, self._knots)
        self.between_knots = Basis(sums, sums)

    def weights(self, queries: np.ndarray) -> sparse.csr_array:
        """Interpolate between knots, so that |queries − valuesᵀ| = weights @ between_knots @ of_valuesᵀ."""
        knots = self._knots
        right = np.searchsorted(knots, queries).clip(1, len(knots) - 1)
        part = (queries - knots[right - 1]) / (knots[right] - knots[right - 1])
        data, columns = np.column_stack([1 - part, part]), np.column_stack([right - 1, right])
        indptr = 2 * np.arange(len(queries) + 1)
        return sparse.csr_array((data.ravel(), columns.ravel(), indptr), (len(queries), len(knots)))


def farthest(scores: np.ndarray) -> np.ndarray:
    """Give max |s − sₓ| over all customers x, once scores are scaled to [0, 1]."""
    return np.maximum(scores, 1 - scores)


def product_similarity(attributes: np.ndarray) -> tuple[sparse.csr_array, Basis]:
    """Factorise the similarity of products as profiles @ basis, from their scaled attributes.

    It is their correlation moved to [0, 1] (eq. 7) or, with too few for that, 1 − their mean distance.
    """
    products, count = attributes.shape
    ones = np.ones((products, 1))
    if count >= LEAST_FOR_CORRELATION:
        centred = attributes - attributes.mean(axis=1, keepdims=True)
        # A product whose attributes are all equal correlates with nothing.
        unit = centred * reciprocal(np.linalg.norm(centred, axis=1).round(12))[:, None]
        factor = np.hstack([ones, unit]) * np.sqrt(0.5)
        return sparse.csr_array(factor), Basis.of(factor.T)

    distances = [Distances(values) for values in attributes.T]
    profiles = sparse.hstack([sparse.csr_array(ones), *(each.of_values for each in distances)], format="csr")
    bases = [each.between_knots @ Basis.of(each.of_values.T / -count) for each in distances]
    heights = [each.of_values.shape[1] for each in distances]
    return profiles, Basis.stacked([Basis.of(ones.T), *bases], [1, *heights])


def _shares(matrix: sparse.csr_array) -> sparse.csr_array:
    return scaled(matrix, reciprocal(matrix.sum(axis=1)))


def _column(values: np.ndarray) -> sparse.csr_array:
    count = len(values)
    return sparse.csr_array((values, np.zeros(count, int), np.arange(count + 1)), (count, 1))
