"""The analyst's baseline: each product's click rate in the training sessions, smoothed by empirical Bayes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from tillwise.models.slate_policy.fitted.log import MAX_POSITIONS, Choices

PRIOR_CLICKS = np.geomspace(0.25, 1024, 25)  # the strengths of prior that are tried


@dataclass(frozen=True)
class ClickRates:
    """The last entry by product is for those that training never saw."""

    by_position: np.ndarray
    ranking: np.ndarray  # by product: its click rate, against the average
    lift: np.ndarray  # by product: its clicks, against those expected at its positions

    @classmethod
    def of(cls, offers: Choices, products: int, rivals: int | None) -> Self:
        """Count clicks. A log of views has no impressions, so there each view had `rivals` at random."""
        clicks = np.bincount(offers.product, offers.clicked, products + 1)
        if rivals:
            popularity = smoothed(clicks, np.append(np.full(products, clicks.sum() / products), 0))
            return cls(np.full(MAX_POSITIONS, 1 / (1 + rivals)), popularity, popularity)
        rate = offers.clicked.mean()
        hits, shown = (np.bincount(offers.position, each, MAX_POSITIONS) for each in (offers.clicked, None))
        by_position = rate * smoothed(hits, rate * shown)
        plain = rate * np.bincount(offers.product, minlength=products + 1)
        placed = np.bincount(offers.product, by_position[offers.position], products + 1)
        return cls(by_position, smoothed(clicks, plain), smoothed(clicks, placed))

    def score(self, product: np.ndarray) -> np.ndarray:
        return self.ranking.take(product, mode="clip")

    def chance(self, product: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Predict a click by product and position."""
        return np.minimum(self.by_position[position] * self.lift.take(product, mode="clip"), 0.95)


def smoothed(clicks: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Give clicks over expected clicks, under the gamma prior of highest marginal likelihood."""

    def evidence(prior: float) -> float:
        fitted = gammaln(clicks + prior) - (clicks + prior) * np.log(expected + prior)
        return np.sum(fitted - gammaln(prior) + prior * np.log(prior))

    prior = max(PRIOR_CLICKS, key=evidence)
    return (clicks + prior) / (expected + prior)
