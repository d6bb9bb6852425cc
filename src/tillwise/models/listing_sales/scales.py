"""Learns a scale for each feature, and the ridge λ, by marginal likelihood."""

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from tillwise.models.listing_sales.cholesky import factorise
from tillwise.models.listing_sales.kernels import SHAPES, Kernel
from tillwise.models.listing_sales.settings import ListingSettings

_MOST_ROWS = 3000
_BLOCK = 600  # runs of about a window count as independent, so the cost is linear and drift is not fitted
_PRIOR = 0.5  # the pull of each logarithm to its start, which steadies a short warm-up
_PAPER_RIDGE = 1e-8  # only so that repeated rows can be solved


def choose_kernel(
    x: np.ndarray, y: np.ndarray, numbers: int, settings: ListingSettings
) -> tuple[Kernel, float]:
    """The kernel and λ for these warm-up rows."""
    if settings.variant == "paper":
        scales, ridge = _equal_scales(x.shape[1]), _PAPER_RIDGE
    else:
        rows = np.column_stack([x, y])[-_MOST_ROWS:]
        learned = _learn(settings.kernel, numbers, rows.tobytes(), len(rows))
        scales, ridge = learned[:-1], float(learned[-1]) * settings.ridge_factor
    return Kernel(settings.kernel, scales / settings.width_factor, numbers), ridge


def _equal_scales(features: int) -> np.ndarray:
    return np.ones(features) / np.sqrt(max(1, features))


@lru_cache(maxsize=len(SHAPES))
def _learn(name: str, numbers: int, content: bytes, count: int) -> np.ndarray:
    """The scales, then λ. The rows come as bytes so that the trials of a sweep share the answer."""
    rows = np.frombuffer(content).reshape(count, -1)
    blocks = np.array_split(rows, -(-count // _BLOCK))
    start = np.log([*(0.3 * _equal_scales(rows.shape[1] - 1)), 0.05])

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, ridge = Kernel(name, np.exp(logs[:-1]), numbers), np.exp(logs[-1])
        costs, slopes = zip(*(misfit(kernel, ridge, b[:, :-1], b[:, -1]) for b in blocks), strict=True)
        pull = _PRIOR * (logs - start)
        return sum(costs) + pull @ (logs - start) / 2, sum(slopes) + pull

    bounds = [(-10.0, 3.0)] * (len(start) - 1) + [(np.log(1e-4), np.log(100))]
    options = {"maxiter": 40, "ftol": 1e-5}
    # NumPy and SciPy each bring a BLAS, and here the idle one's threads would spin while the other works.
    with threadpool_limits(1, "blas"):
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.exp(found.x)


def misfit(kernel: Kernel, ridge: float, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """−log likelihood at the best overall variance, and its gradient in the logs of the scales and λ.

    With K = A + λI and β = K⁻¹(y − m), it is n/2 · log((y − m)ᵀβ) + ½ log|K|, up to a constant.
    """
    shape, distances = SHAPES[kernel.name], kernel.distances(x, x)
    likeness = shape.value(distances)
    factor = factorise(likeness + ridge * np.eye(len(y)))
    inverse = lapack.dpotri(factor.T, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    centred = y - y.mean()
    beta = inverse @ centred
    energy = centred @ beta + 1e-12  # sales that never vary have none
    by_entry = inverse - np.outer(beta, beta * len(y) / energy)  # twice the gradient in K
    by_distance = by_entry * shape.slope(distances, likeness)
    numbers, codes = x[:, : kernel.numbers], x[:, kernel.numbers :]
    by_number = 2 * (by_distance.sum(axis=1) @ numbers**2 - (by_distance @ numbers * numbers).sum(axis=0))
    by_category = [by_distance.sum(where=column[:, None] != column) for column in codes.T]
    gradient = np.append(kernel.scales**2 * [*by_number, *by_category], ridge * by_entry.trace() / 2)
    return len(y) / 2 * np.log(energy) + np.log(factor.diagonal()).sum(), gradient
