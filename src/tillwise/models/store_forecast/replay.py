"""Replays the ordering rule on the test periods, beside a moving average with normal safety stock.

At each origin a series is stocked up to its level, and meets the demand of its cover from that alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import norm

from tillwise.models.contract import Metrics
from tillwise.models.store_forecast.members.history import known_mean
from tillwise.models.store_forecast.panel import Panel

CHARTED = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99]
SAFETY_FACTORS = np.linspace(-1, 8, 46)  # wide, as the rule's service may fall far short of its aim


@dataclass(frozen=True)
class SafetyStock:
    """The textbook level: the mean of recent periods over the cover, plus z deviations times its root."""

    periods: int
    mean: np.ndarray  # of the cover's demand, in each case replayed
    deviation: np.ndarray
    whole: bool

    def stock(self, z: float) -> np.ndarray:
        units = (self.mean + z * self.deviation).clip(0)
        return units.round() if self.whole else units


@dataclass(frozen=True)
class Replay:
    """Each array has a row for each series and origin whose whole cover was seen."""

    cover: int
    service_level: float
    demand: np.ndarray
    stock: np.ndarray  # [case, level], at `levels(service_level)`
    rule: SafetyStock

    @staticmethod
    def levels(service_level: float) -> list[float]:
        return [service_level, *CHARTED]

    @classmethod
    def of(
        cls,
        panel: Panel,
        origins: Sequence[int],
        sold: np.ndarray,
        stock: np.ndarray,
        service_level: float,
        lengths: list[int],
    ) -> Self:
        """Replay `stock` [series, origin, level] against what was `sold` [series, origin, period covered].

        The rule gets whichever of `lengths` did best on these very periods.
        """
        cover, demand = sold.shape[2], sold.clip(0).sum(axis=2)
        seen, whole = ~np.isnan(demand), not (stock % 1).any()

        def rule(periods: int) -> SafetyStock:
            means, squares = (
                np.column_stack(
                    [
                        known_mean(panel.units[:, max(0, o + 1 - periods) : o + 1].astype(float) ** power)
                        for o in origins
                    ]
                )
                for power in (1, 2)
            )
            variance = (squares - means**2).clip(0) * periods / (periods - 1)
            mean, variance = (
                np.nan_to_num(cover * x * panel.is_open(origins))[seen] for x in (means, variance)
            )
            return SafetyStock(periods, mean, np.sqrt(variance), whole)

        replays = [cls(cover, service_level, demand[seen], stock[seen], rule(n)) for n in reversed(lengths)]
        return min(replays, key=lambda replay: np.nan_to_num(replay.saving(), nan=1))

    def ours(self, cases: np.ndarray | slice = slice(None)) -> Metrics:
        return outcomes(self.stock[cases, 0], self.demand[cases], self.service_level)

    def theirs(self, cases: np.ndarray | slice = slice(None)) -> Metrics:
        stock = self.rule.stock(norm.ppf(self.service_level))
        return outcomes(stock[cases], self.demand[cases], self.service_level)

    def curves(self) -> tuple[np.ndarray, np.ndarray]:
        """Give our service and leftover at rising levels, [2, level], and the rule's."""

        def curve(stocks: list[np.ndarray]) -> np.ndarray:
            found = [outcomes(stock, self.demand, self.service_level) for stock in stocks]
            return np.array([[each[name] for each in found] for name in ("service", "leftover")])

        return curve(list(self.stock[:, 1:].T)), curve([self.rule.stock(z) for z in SAFETY_FACTORS])

    def saving(self) -> float:
        """Give the share of the rule's leftover that we save at equal service. NaN if it cannot match it."""
        if not (ours := self.ours()):
            return np.nan
        service, leftover = self.curves()[1]
        theirs = np.interp(ours["service"], service, leftover, left=np.nan, right=np.nan)
        return float(1 - ours["leftover"] / theirs) if theirs > 0 else np.nan

    def by_speed(self) -> dict[str, np.ndarray]:
        """Split the cases in thirds, by how much their series had been selling."""
        thirds = np.array_split(np.argsort(self.rule.mean, kind="stable"), 3)
        return dict(zip(("Slow", "Middling", "Fast"), thirds, strict=True))


def outcomes(stock: np.ndarray, demand: np.ndarray, service_level: float) -> Metrics:
    """Measure how often the stock was enough, the units left over, and its quantile loss."""
    if not len(demand):
        return {}
    left, short = (stock - demand).clip(0).mean(), (demand - stock).clip(0).mean()
    loss = (1 - service_level) * left + service_level * short
    return {"service": float((stock >= demand).mean()), "leftover": float(left), "order_loss": float(loss)}
