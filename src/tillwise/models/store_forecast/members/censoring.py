"""Estimates the demand that stock-outs hid, by expectation-maximisation on censored counts.

Demand is Poisson at a rate that is gamma around the `Smoother`'s mean, so it is negative binomial. The part
of a period that had stock tells its rate. The rest is known only to have been at least what it sold.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import betainc, betaln, xlogy
from scipy.stats import nbinom

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.smoother import TINY, Smoother, whole_products
from tillwise.models.store_forecast.panel import Panel

ROUNDS = 12
OVERSHOOT = 1.6  # each round goes this far along its step, which halves the rounds that heavy censoring needs
PRIOR_PERIODS = 30  # a series' dispersion is drawn towards its product's, as if by this many
LEAST_DISPERSION, MOST_DISPERSION = 1e-3, 10.0  # the squared coefficient of variation of the rate
GRAINS = 1000  # units that are not whole, such as kilograms, are counted in this many parts of their mean
FAR_TAIL = 1e-12


@dataclass(frozen=True)
class Censored:
    """The demand of some periods: `certain`, plus a negative binomial count of at least `least` grains."""

    series: np.ndarray
    column: np.ndarray
    certain: np.ndarray
    least: np.ndarray
    grain: np.ndarray
    shape: np.ndarray
    mean: np.ndarray  # of the count, before it is known to reach `least`

    @classmethod
    def fit(cls, panel: Panel, encoding: Encoding, units: np.ndarray) -> Self:
        """Describe the stock-outs among the known `units`, which are the panel's up to some origin."""
        out = ran_out(panel, units)
        batches = whole_products(panel, out.sum(axis=1) > 0)
        parts = [vars(cls._fit(panel, encoding, series, units[series], out[series])) for series in batches]
        nothing = np.empty(0, int)
        return cls(*(np.concatenate([nothing, *(part[x.name] for part in parts)]) for x in fields(cls)))

    @classmethod
    def _fit(
        cls, panel: Panel, encoding: Encoding, series: np.ndarray, units: np.ndarray, out: np.ndarray
    ) -> Self:
        known, (row, column) = ~np.isnan(units), np.nonzero(out)
        demand, doubt = np.nan_to_num(units), np.zeros_like(units)
        typical = demand.sum(axis=1) / known.sum(axis=1).clip(1)
        grains = np.where((demand % 1).any(axis=1), typical / GRAINS, 1)
        share = panel.stockouts["share"][series[row], column].astype(float)
        within = np.minimum(panel.stockouts["sold"][series[row], column], demand[out], dtype=float)
        certain, grain = demand[out] - within, grains[row]
        smoother = Smoother(panel, encoding, series, known)
        # A shelf that was empty throughout says nothing, and would only hold the level where it started.
        telling = known.copy()
        telling[out] = (share < 1) | (within > 0)
        # A series that always ran out has no likeliest level, and would climb for ever on its own estimates.
        sold = demand * telling
        for _ in range(ROUNDS):
            mean = _with_peers(demand, smoother.step(demand, telling, anchor=sold), telling, smoother)
            excess = ((demand - mean) ** 2 + doubt - grains[:, None] * mean) * telling
            shape = 1 / _dispersion(excess, mean * telling, smoother)[row]
            posterior = shape + certain / grain
            rate = posterior / (shape * grain / (mean[out] + TINY) + 1 - share)
            found = cls(series[row], column, certain, within / grain, grain, posterior, share * rate)
            for values, moment in zip((demand, doubt), found.moments(), strict=True):
                values[out] = (values[out] + OVERSHOOT * (moment - values[out])).clip(0)
        return found

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and variance of demand.

        Both follow from the recurrence (x + 1) p(x + 1) = q (x + shape) p(x), summed from `least` up.
        """
        least, shape, tail = self.least, self.shape, self._tail()
        odds = self.mean / shape  # q / (1 - q)
        log_edge = xlogy(least, odds) - (least + shape) * np.log1p(odds) - betaln(least, shape)
        edge = np.exp(log_edge) * (1 + odds) / tail.clip(FAR_TAIL)  # least p(least) / (1 - q) / tail
        mean = np.where(tail > FAR_TAIL, self.mean + edge, least)
        variance = ((least - 1) * edge + odds * (shape + 1) * mean + mean - mean**2) * (tail > FAR_TAIL)
        return self.certain + self.grain * mean, self.grain**2 * variance.clip(0)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw demand. Unlike its mean, a draw has the spread that errors and quantiles must allow for."""
        tail = self._tail()
        chance = (1 - rng.random(len(tail))) * tail.clip(FAR_TAIL)
        count = nbinom.isf(chance, self.shape, self.shape / (self.shape + self.mean))
        return self.certain + self.grain * np.fmax(count * (tail > FAR_TAIL), self.least)

    def _tail(self) -> np.ndarray:
        """Give the chance that the count reaches `least`."""
        tail = betainc(self.least.clip(TINY), self.shape, self.mean / (self.shape + self.mean))
        return np.where(self.least > 0, tail, 1)


def ran_out(panel: Panel, units: np.ndarray) -> np.ndarray:
    """Mark the stock-outs among the known `units`."""
    return (panel.stockouts["share"][:, : units.shape[1]] > 0) & ~np.isnan(units)


def _with_peers(demand: np.ndarray, mean: np.ndarray, counted: np.ndarray, smoother: Smoother) -> np.ndarray:
    """Move each period with its product's other stores, as far as they usually move together."""
    by_product, product = smoother.by_product, smoother.product
    surprise, due = (demand - mean) * counted, mean * counted
    others = ((by_product @ surprise)[product] - surprise) / ((by_product @ due)[product] - due + mean + TINY)
    together, apart = (by_product @ (x * others).sum(axis=1) for x in (surprise, due * others))
    return mean * (1 + (together / (apart + TINY)).clip(0, 1)[product, None] * others).clip(0)


def _dispersion(excess: np.ndarray, mean: np.ndarray, smoother: Smoother) -> np.ndarray:
    """Estimate each series' variance beyond Poisson's, over its squared mean."""
    by_product, product = smoother.by_product, smoother.product
    own, periods = excess.sum(axis=1) / ((mean**2).sum(axis=1) + TINY), (mean > 0).sum(axis=1)
    own = own.clip(-1, MOST_DISPERSION)
    shared = (by_product @ (own * periods) / (by_product @ periods + TINY))[product]
    return ((own * periods + shared * PRIOR_PERIODS) / (periods + PRIOR_PERIODS)).clip(LEAST_DISPERSION)
