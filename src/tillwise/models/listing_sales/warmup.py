"""Fits what stays fixed between refits: the encoder, the trend, and the scales, the drift and λ."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from tillwise.models.listing_sales.encoder import Encoder
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.memory import Memory, representative
from tillwise.models.listing_sales.rbf import BASES, RBF, Kernel, cholesky
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.trend import Trend

_MOST_ROWS = 3000
_BLOCK = 600  # runs of about a window count as independent, so the cost is linear
_REFIT_BLOCK = 200  # shorter runs do where each holds listings that are alike
_PRIOR = 0.5  # the pull of each logarithm to its start, which steadies a short warm-up
# What a trend leaves is mostly noise, so a refit pulls harder, until it has many more rows than these.
_REFIT_PRIOR, _FEW_ROWS = 10.0, 1200
_DRIFT_ROWS = 300  # before the data speak, a gap of this many places counts as one of a feature
_LEAST_TIMES = 10
_EVIDENCE = 3.0  # the gain in log likelihood that shows a drift or a curve: odds of 20 to 1
_NOISE_RIDGE = 3.0  # quiets the RBF, yet lets it learn a new category before the next refit
_PAPER_RIDGE = 1e-8  # only so that repeated rows can be solved


@dataclass(frozen=True)
class Hyperparameters:
    """What the rows decide, before `width_factor` and `ridge_factor` apply."""

    encoder: Encoder
    scales: np.ndarray
    ridge: float
    drift: float = 0.0
    trend: Trend = field(default_factory=Trend.none)

    @staticmethod
    def key(settings: ListingSettings) -> str:
        """Name the settings that `fit` reads, so that trials which agree on them can share its answer."""
        return settings.model_dump_json(include={"levels", "ignore", "variant", "kernel", "mode"})

    @classmethod
    def fit(cls, rows: pd.DataFrame, sales: np.ndarray, settings: ListingSettings) -> Self:
        """Fit once and for all on the warm-up, as window and incremental mode do."""
        encoder = Encoder.fit(rows, settings)
        if settings.variant == "paper":
            return cls(encoder, _equal_scales(len(encoder.sources)), _PAPER_RIDGE)
        x, y = encoder.encode(rows[-_MOST_ROWS:]), np.log1p(sales[-_MOST_ROWS:])
        if "observed_at" not in rows or rows["observed_at"].nunique() < _LEAST_TIMES or is_ranking(sales):
            return cls(encoder, *maximise_likelihood(settings.kernel, x, y, encoder.numbers)[:2])
        placed = np.column_stack([np.arange(len(y)) / _DRIFT_ROWS, x])
        scales, ridge, _ = maximise_likelihood(settings.kernel, placed, y, encoder.numbers + 1)
        return cls(encoder, scales[1:], ridge, float(scales[0]) / _DRIFT_ROWS)

    @classmethod
    def refit(cls, memory: Memory, settings: ListingSettings) -> Self:
        """Fit on what auto mode remembers, with a trend, and with a drift only if the rows show one."""
        encoder, timed = Encoder.fit(memory.rows, settings), memory.has_times
        # The latest rows show a quick drift, and a sample of the others a slow one.
        latest = np.arange(len(memory.places))[-_MOST_ROWS // 2 :][: timed * _MOST_ROWS]
        chosen = np.union1d(latest, representative(memory.places, _MOST_ROWS - len(latest)))
        sample = memory.take(chosen)
        x, y = encoder.encode(sample.rows), np.log1p(sample.rows["sales"].to_numpy())
        trend = Trend.fit(x, y, encoder.numbers)
        # Each block then holds listings that are alike, from all over the stream, however it is sorted.
        order = np.argsort(np.broadcast_to(trend(x), len(y)), kind="stable")
        sample, x, left = sample.take(order), x[order], (y - trend(x))[order]
        prior = np.full(x.shape[1] + 1, _REFIT_PRIOR * min(1, _FEW_ROWS / len(y)) ** 2)
        still = maximise_likelihood(settings.kernel, x, left, encoder.numbers, prior, _REFIT_BLOCK)
        # In a dated stream, what looks like noise so far may be the start of a drift.
        if not timed and still.cost > _cost_of_noise(left) - _EVIDENCE:
            still = still._replace(ridge=max(still.ridge, _NOISE_RIDGE))
        if timed and not is_ranking(memory.rows["sales"].to_numpy()[latest]):
            # Rows of one time share a place, since their order among themselves is not time.
            places = pd.Series(sample.places).groupby(sample.rows["observed_at"].to_numpy(), dropna=False)
            unit = max(_DRIFT_ROWS, memory.count / 10)
            placed = np.column_stack([places.transform("mean") / unit, x])
            scales, ridge, cost = maximise_likelihood(
                settings.kernel, placed, left, encoder.numbers + 1, np.append(_PRIOR, prior), _REFIT_BLOCK
            )
            if cost < still.cost - _EVIDENCE:
                return cls(encoder, scales[1:], ridge, float(scales[0]) / unit, trend)
        return cls(encoder, still.scales, still.ridge, trend=trend)

    def new_learner(self, settings: ListingSettings) -> Learner:
        """Make a learner that has learned no rows, not even those of the warm-up."""
        width = settings.width_factor
        kernel = Kernel(settings.kernel, self.scales / width, self.encoder.numbers, self.drift / width)
        ridge = self.ridge if settings.variant == "paper" else self.ridge * settings.ridge_factor
        return Learner(settings, self.encoder, RBF(kernel, ridge, settings.capacity), self.trend)


class Likeliest(NamedTuple):
    scales: np.ndarray
    ridge: float
    cost: float  # −log p(y), up to a constant


def is_ranking(sales: np.ndarray) -> bool:
    """Say whether the rows are sorted by sales, if only within groups. Their order then gives sales away."""
    steps = np.sign(np.diff(sales))
    return bool(abs(steps.sum()) >= np.count_nonzero(steps) / 4)  # otherwise, about as many rises as falls


def maximise_likelihood(
    name: str,
    x: np.ndarray,
    y: np.ndarray,
    numbers: int,
    prior: float | np.ndarray = _PRIOR,
    block: int = _BLOCK,
) -> Likeliest:
    """Find the scales and λ under which these rows are likeliest."""
    blocks = _blocks(np.column_stack([x, y]), block)
    start = np.log([*(0.3 * _equal_scales(x.shape[1])), 0.05])

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, ridge = Kernel(name, np.exp(logs[:-1]), numbers), np.exp(logs[-1])
        terms = [negative_log_marginal_likelihood(kernel, ridge, b[:, :-1], b[:, -1]) for b in blocks]
        costs, slopes = zip(*terms, strict=True)
        pull = prior * (logs - start)
        return sum(costs) + pull @ (logs - start) / 2, sum(slopes) + pull

    bounds = [(-10.0, 3.0)] * (len(start) - 1) + [(np.log(1e-4), np.log(100))]
    options = {"maxiter": 40, "ftol": 1e-5}
    # NumPy and SciPy each bring a BLAS, and here the idle one's threads would spin while the other works.
    with _thread_pools().limit(limits=1, user_api="blas"):
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return Likeliest(np.exp(found.x[:-1]), float(np.exp(found.x[-1])), float(found.fun))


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


def _cost_of_noise(y: np.ndarray) -> float:
    """Give what `maximise_likelihood` minimises, for rows that say nothing of each other."""
    return sum(
        len(block) / 2 * np.log(len(block) * block.var() + 1e-12) for block in _blocks(y, _REFIT_BLOCK)
    )


def _blocks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // size))


@cache
def _thread_pools() -> ThreadpoolController:
    """Search the loaded libraries once, since that takes longer than a small fit."""
    return ThreadpoolController()


def _equal_scales(features: int) -> np.ndarray:
    return np.ones(features) / np.sqrt(max(1, features))
