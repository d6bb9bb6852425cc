"""Fits what the warm-up freezes: the encoder, and by marginal likelihood the scales, the drift and λ."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from tillwise.models.listing_sales.encoder import Encoder
from tillwise.models.listing_sales.model import Learner
from tillwise.models.listing_sales.rbf import BASES, RBF, Kernel, cholesky
from tillwise.models.listing_sales.settings import ListingSettings

_MOST_ROWS = 3000
_BLOCK = 600  # runs of about a window count as independent, so the cost is linear
_PRIOR = 0.5  # the pull of each logarithm to its start, which steadies a short warm-up
_DRIFT_ROWS = 300  # before the data speak, a gap of this many places counts as one of a feature
_LEAST_TIMES = 10
_PAPER_RIDGE = 1e-8  # only so that repeated rows can be solved


@dataclass(frozen=True)
class Hyperparameters:
    """What the warm-up rows decide, before `width_factor` and `ridge_factor` apply."""

    encoder: Encoder
    scales: np.ndarray
    ridge: float
    drift: float = 0.0

    @staticmethod
    def key(settings: ListingSettings) -> str:
        """Name the settings that `fit` reads, so that trials which agree on them can share its answer."""
        return settings.model_dump_json(include={"levels", "ignore", "variant", "kernel"})

    @classmethod
    def fit(cls, rows: pd.DataFrame, sales: np.ndarray, settings: ListingSettings) -> Self:
        encoder = Encoder.fit(rows, settings)
        if settings.variant == "paper":
            return cls(encoder, _equal_scales(len(encoder.sources)), _PAPER_RIDGE)
        x, y = encoder.encode(rows[-_MOST_ROWS:]), np.log1p(sales[-_MOST_ROWS:])
        if not _runs_in_time(rows, sales):
            return cls(encoder, *maximise_likelihood(settings.kernel, x, y, encoder.numbers))
        placed = np.column_stack([np.arange(len(y)) / _DRIFT_ROWS, x])
        scales, ridge = maximise_likelihood(settings.kernel, placed, y, encoder.numbers + 1)
        return cls(encoder, scales[1:], ridge, float(scales[0]) / _DRIFT_ROWS)

    def new_learner(self, settings: ListingSettings) -> Learner:
        """Make a learner that has learned no rows, not even those of the warm-up."""
        width = settings.width_factor
        kernel = Kernel(settings.kernel, self.scales / width, self.encoder.numbers, self.drift / width)
        ridge = self.ridge if settings.variant == "paper" else self.ridge * settings.ridge_factor
        return Learner(settings, self.encoder, RBF(kernel, ridge, settings.capacity))


def _runs_in_time(rows: pd.DataFrame, sales: np.ndarray) -> bool:
    """Say whether a row's place stands for its time. In a ranking it would give sales away."""
    if "observed_at" not in rows or rows["observed_at"].nunique() < _LEAST_TIMES:
        return False
    steps = np.sign(np.diff(sales))
    return bool(abs(steps.sum()) < np.count_nonzero(steps) / 4)  # about as many rises as falls


def maximise_likelihood(name: str, x: np.ndarray, y: np.ndarray, numbers: int) -> tuple[np.ndarray, float]:
    """Find the scales and λ under which these rows are likeliest."""
    blocks = np.array_split(np.column_stack([x, y]), -(-len(y) // _BLOCK))
    start = np.log([*(0.3 * _equal_scales(x.shape[1])), 0.05])

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, ridge = Kernel(name, np.exp(logs[:-1]), numbers), np.exp(logs[-1])
        terms = [negative_log_marginal_likelihood(kernel, ridge, b[:, :-1], b[:, -1]) for b in blocks]
        costs, slopes = zip(*terms, strict=True)
        pull = _PRIOR * (logs - start)
        return sum(costs) + pull @ (logs - start) / 2, sum(slopes) + pull

    bounds = [(-10.0, 3.0)] * (len(start) - 1) + [(np.log(1e-4), np.log(100))]
    options = {"maxiter": 40, "ftol": 1e-5}
    # NumPy and SciPy each bring a BLAS, and here the idle one's threads would spin while the other works.
    with threadpool_limits(1, "blas"):
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.exp(found.x[:-1]), float(np.exp(found.x[-1]))


def negative_log_marginal_likelihood(
    kernel: Kernel, ridge: float, x: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray]:
    """Give −log p(y) at the best overall variance, and its gradient in the logs of the scales and λ.

    With K = A + λI and β = K⁻¹(y − m), it is n/2 · log((y − m)ᵀβ) + ½ log|K|, up to a constant.
    """
    basis, distances = BASES[kernel.name], kernel.distances(x, x)
    gram = basis.value(distances)
    factor = cholesky(gram + ridge * np.eye(len(y)))
    inverse = lapack.dpotri(factor.T, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    centred = y - y.mean()
    beta = inverse @ centred
    energy = centred @ beta + 1e-12  # sales that never vary have none
    by_entry = inverse - np.outer(beta, beta * len(y) / energy)  # twice the gradient in K
    by_distance = by_entry * basis.slope(distances, gram)
    numbers, codes = x[:, : kernel.numbers], x[:, kernel.numbers :]
    by_number = 2 * (by_distance.sum(axis=1) @ numbers**2 - (by_distance @ numbers * numbers).sum(axis=0))
    by_category = [by_distance.sum(where=column[:, None] != column) for column in codes.T]
    gradient = np.append(kernel.scales**2 * [*by_number, *by_category], ridge * by_entry.trace() / 2)
    return len(y) / 2 * np.log(energy) + np.log(factor.diagonal()).sum(), gradient


def _equal_scales(features: int) -> np.ndarray:
    return np.ones(features) / np.sqrt(max(1, features))
