"""A regression for each series on log units, around a drifting level.

Its slopes are drawn towards its product's, and those towards the chain's, each by as much as the data say
that they differ. Only those priors are stored. A series' own slopes are solved when it is forecast.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.members.drift import extrapolate, whiten
from tillwise.models.store_forecast.members.hierarchy import Evidence, fit_priors
from tillwise.models.store_forecast.members.history import Closures, History, known_mean, ratio, recency
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.members.terms import Terms

YEARS = {"daily": 3, "weekly": 6, "monthly": 10}  # of history that is read; the oldest weighs half
WALK = 0.3  # the variance that the level gains in the frequency's memory, over that of the noise
FITTED_SERIES = 1500
BATCH = 64
OUTLIER = 3.0  # in standard deviations
HEADROOM = 2.0  # no forecast is more than this many times the most that its series has sold
ROUNDS = 2
PRIOR_NOISE = 0.02  # a variance of log units, which counts as one period's
ROUNDING = 1e-4  # added to the diagonal, so that products of float32 stay positive definite


@dataclass(frozen=True)
class Regression(Member):
    """The priors from which each series' regression starts."""

    terms: Terms
    groups: list[str]  # the products that have a prior of their own
    slopes: np.ndarray  # [group, term], and last the chain's
    variance: np.ndarray  # of a series' slopes around its group's

    @classmethod
    def learn(cls, history: History, closures: Closures, fitting: Fitting) -> Self:
        rng = fitting.rng
        series = history.sample(FITTED_SERIES, rng)
        terms = Terms.fit(history, series)
        group, groups = pd.factorize(history.panel.keys["product_id"].iloc[series], sort=True)
        sizes = terms.design(history, np.arange(1), terms.of_calendar(history, history.length - 1))[1]
        found, shocks = [], []
        for problem in _problems(history, terms, series):
            _, evidence, errors = problem.solve(np.zeros(len(sizes)), sizes**2)
            found.append(evidence)
            shocks.append(errors)
        slopes, variance = fit_priors(Evidence.joined(found), group, sizes, np.vstack(shocks))
        return cls(closures, terms, groups.tolist(), slopes, variance)

    def expect(self, history: History) -> np.ndarray:
        prior = self.slopes[pd.Index(self.groups).get_indexer(history.panel.keys["product_id"])]
        horizon = history.encoding.horizon
        parts = []
        for problem in _problems(history, self.terms, np.arange(len(prior))):
            slopes = problem.solve(prior[problem.series], self.variance)[0]
            effect = _times(problem.design, slopes)
            parts.append((problem.logs - effect[:, :-horizon], effect, problem.offset))
        residuals, effect, offset = (np.concatenate(part) for part in zip(*parts, strict=True))
        seasonality = history.encoding.calendar.seasonality
        logs = extrapolate(residuals, seasonality, horizon) + effect[:, -horizon:]
        most = HEADROOM * np.nan_to_num(history.units).max(axis=1, keepdims=True)
        return offset * np.expm1(np.minimum(logs, np.log1p(most / offset)))


@dataclass(frozen=True)
class _Problem:
    """The least squares of a few series."""

    series: np.ndarray
    offset: np.ndarray  # [series, 1]: logs are of 1 + units / offset
    logs: np.ndarray  # [series, period]
    design: np.ndarray  # [series, period up to the horizon, term]
    x: np.ndarray  # the design's past, whitened and weighted
    y: np.ndarray  # the logs, likewise
    weight: np.ndarray

    def solve(self, mean: np.ndarray, typical: np.ndarray) -> tuple[np.ndarray, Evidence, np.ndarray]:
        """Give the slopes under a prior, the evidence for them, and the standardised errors.

        Each round measures the noise and the prior's width afresh, and pulls in errors far from the fit.
        """
        xt = self.x.transpose(0, 2, 1)
        gram, count = (xt @ self.x).astype(float), self.weight.sum(axis=1)
        gram *= 1 + ROUNDING * np.eye(gram.shape[1])
        y, variance = self.y, typical
        # At first, half of what the prior's mean leaves is taken for noise.
        noise = (((y - _times(self.x, mean)) ** 2).sum(axis=1) + PRIOR_NOISE) / (count + 1) / 2
        for _ in range(ROUNDS):
            evidence = Evidence(gram / noise[:, None, None], _times(xt, y) / noise[:, None])
            found = evidence.posterior(mean, variance)
            errors = self.y - _times(self.x, mean + found.mean)
            free = np.maximum(count - found.measured.sum(axis=1), 0)
            noise = ((errors**2).sum(axis=1) + PRIOR_NOISE) / (free + 1)
            limit = OUTLIER * np.sqrt(noise[:, None] * self.weight)
            y = self.y - errors + errors.clip(-limit, limit)
            variance = typical * found.relative(typical)
        return mean + found.mean, evidence, errors.clip(-limit, limit) / np.sqrt(noise[:, None])


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None].astype(np.float32))[..., 0]


def _problems(history: History, terms: Terms, series: np.ndarray) -> Iterator[_Problem]:
    calendar = history.encoding.calendar
    span = round(YEARS[calendar.frequency] * calendar.seasonality.year)
    start = max(0, history.length - span)
    dated = terms.of_calendar(history, start)
    for batch in np.array_split(series, -(-len(series) // BATCH)):
        units = history.units[batch, start:]
        known, offset = ~np.isnan(units), _offset(units)
        logs = np.log1p(units / offset)
        design = terms.design(history, batch, dated)[0]
        both = np.concatenate(
            [design[: units.shape[1]], np.nan_to_num(logs.T)[..., None]], 2, dtype=np.float32
        )
        whiten(both, known.T, WALK / calendar.seasonality.memory)
        weight = recency(units.shape[1], span).astype(np.float32)
        both *= np.sqrt(weight)[:, None, None]
        both = both.transpose(1, 0, 2)
        x, y = both[..., :-1], both[..., -1]
        yield _Problem(batch, offset, logs, design.transpose(1, 0, 2), x, y, known * weight)


def _offset(units: np.ndarray) -> np.ndarray:
    """Choose what is added before the logarithm: little for a steady seller, much for an erratic one."""
    mean = known_mean(units)
    roughness = np.nan_to_num(ratio(known_mean(np.abs(np.diff(units))), mean), nan=1)
    size = ratio(mean, known_mean(np.sign(units)))  # of a sale, which for a slow seller is far above its mean
    return (np.where(size > 0, size, 1) * (0.02 + roughness**2 / 2))[:, None]
