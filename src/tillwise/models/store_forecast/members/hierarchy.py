"""Empirical Bayes for slopes that vary by series within a group, and by group within the chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

ROUNDS = 4
PRIOR_COUNT = 4.0  # the expected sizes count as this many well-measured slopes
SERIES_SHARE, GROUP_SHARE = 0.5, 0.5  # of a term's expected size, before any data are seen


@dataclass(frozen=True)
class Departures:
    """How far each unit's slopes are from its parent's. Each array is [unit, term]."""

    mean: np.ndarray
    measured: np.ndarray  # the share of each that the data decided, and not the prior

    def typical(self, expected: np.ndarray, relative: np.ndarray | float = 1.0) -> np.ndarray:
        """Estimate each term's variance over the units, by MacKay's update."""
        squares = (self.mean**2 / relative).sum(axis=0)
        return (squares + PRIOR_COUNT * expected) / (self.measured.sum(axis=0) + PRIOR_COUNT)

    def relative(self, typical: np.ndarray) -> np.ndarray:
        """Estimate each unit's variance over the typical one, as toys vary more than milk: [unit, 1]."""
        squares = (self.mean**2 / typical).sum(axis=1, keepdims=True)
        return (squares + PRIOR_COUNT) / (self.measured.sum(axis=1, keepdims=True) + PRIOR_COUNT)


@dataclass(frozen=True)
class Evidence:
    """Gaussian likelihoods of several vectors of slopes, in information form."""

    information: np.ndarray  # [unit, term, term]
    score: np.ndarray  # [unit, term]: the gradient at zero

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([p.information for p in parts]), np.concatenate([p.score for p in parts]))

    def of_parent(self, variance: np.ndarray) -> Self:
        """Give what each unit says of the mean around which its slopes vary by `variance`."""
        damping = np.linalg.inv(self.information * variance[..., None, :] + np.eye(self.score.shape[1]))
        return type(self)(damping @ self.information, np.matvec(damping, self.score))

    def posterior(self, parents: np.ndarray, variance: np.ndarray) -> Departures:
        """Give `of_parent(variance).departures(parents, variance)`, in under half the time."""
        width = np.broadcast_to(np.sqrt(variance), self.score.shape)
        precision = self.information * width[:, None] * width[..., None] + np.eye(width.shape[1])
        # The covariance is this times its transpose.
        root = np.array([lapack.dtrtri(factor.T)[0] for factor in np.linalg.cholesky(precision)])
        gradient = width * (self.score - np.matvec(self.information, parents))
        measured = 1 - np.vecdot(root, root)
        return Departures(width * np.matvec(root, np.vecmat(gradient, root)), measured.clip(0, 1))

    def departures(self, parents: np.ndarray, variance: np.ndarray) -> Departures:
        """Give the posterior of the units whose evidence of their `parents` this is."""
        gradient = self.score - np.matvec(self.information, parents)
        return Departures(gradient * variance, (self.information.diagonal(0, 1, 2) * variance).clip(0, 1))

    def pooled(self, group: np.ndarray, groups: int, correlation: float) -> Self:
        """Sum by group. Units whose errors are correlated count as fewer."""
        weight = 1 / (1 + (np.bincount(group)[group] - 1) * correlation)
        total = sparse.csr_array((weight, (group, np.arange(len(group)))), shape=(groups, len(group)))
        information = total @ self.information.reshape(len(group), -1)
        return type(self)(information.reshape(groups, *self.information.shape[1:]), total @ self.score)


def fit_priors(
    series: Evidence, group: np.ndarray, sizes: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each group's slopes and last the chain's, and the variance of a series' around its group's."""
    groups = group.max() + 1
    within, between = _correlations(errors, group)
    of_series, of_groups = (SERIES_SHARE * sizes) ** 2, (GROUP_SHARE * sizes) ** 2
    by_group, by_chain = np.ones((groups, 1)), np.ones((1, 1))
    for _ in range(ROUNDS):
        from_series = series.of_parent(of_series)
        from_groups = from_series.pooled(group, groups, within).of_parent(of_groups * by_group)
        from_chain = from_groups.pooled(np.zeros(groups, int), 1, between).of_parent(sizes**2 * by_chain)
        chain = from_chain.departures(np.zeros(len(sizes)), sizes**2 * by_chain)
        grouped = from_groups.departures(chain.mean, of_groups * by_group)
        slopes = chain.mean + grouped.mean
        of_series = from_series.departures(slopes[group], of_series).typical((SERIES_SHARE * sizes) ** 2)
        of_groups = grouped.typical((GROUP_SHARE * sizes) ** 2, by_group)
        by_group, by_chain = grouped.relative(of_groups), chain.relative(sizes**2)
    return np.vstack([slopes, chain.mean]), of_series


def _correlations(errors: np.ndarray, group: np.ndarray) -> tuple[float, float]:
    """Measure the mean correlation of errors [series, period] within a group, and between groups."""

    def among(rows: np.ndarray, group: np.ndarray) -> tuple[float, np.ndarray]:
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
        sums = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group))))) @ rows
        counts = np.bincount(group)
        pairs = max(counts @ (counts - 1), 1)
        return float(np.clip(((sums**2).sum() - (rows**2).sum()) / pairs, 0, 1)), sums

    within, sums = among(errors, group)
    return within, among(sums, np.zeros(len(sums), int))[0]
