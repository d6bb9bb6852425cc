"""The chance that anything in an order comes back, and whether it pays to act on the order."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tillwise.data.state import Stored
from tillwise.models.return_risk.delay import Delay
from tillwise.models.return_risk.settings import Costs

# Of the lines' features, those that say how this customer's returns fall among their orders.
CUSTOMER_FEATURES = ("customer_order_lift", "customer_lift", "customer_orders")


@dataclass(frozen=True)
class Baskets:
    """What the chances of its lines say of each basket."""

    independent: np.ndarray  # 1 − ∏(1 − p)
    least: np.ndarray  # the riskiest line's chance
    most: np.ndarray  # the sum of the chances, or 1
    features: np.ndarray

    @classmethod
    def of(cls, basket: np.ndarray, chances: np.ndarray, features: dict[str, np.ndarray]) -> Self:
        """Summarise lines by their `basket` numbers, which run from 0 with no gap."""
        size, least = np.bincount(basket), np.zeros(basket.max(initial=-1) + 1)
        np.maximum.at(least, basket, chances)
        hazard = np.bincount(basket, -np.log1p(-np.minimum(chances, 1 - 1e-9)))
        independent = np.clip(-np.expm1(-hazard), 1e-9, 1 - 1e-4)
        of_customer = [np.bincount(basket, np.nan_to_num(features[n])) / size for n in CUSTOMER_FEATURES]
        columns = [np.ones(len(size)), logit(independent), logit(least.clip(1e-9, 1 - 1e-4)), np.log(size)]
        most = np.minimum(np.bincount(basket, chances), 1)
        return cls(independent, least, most, np.column_stack([*columns, *of_customer]))


@dataclass(frozen=True)
class OrderModel:
    """A logistic regression that corrects 1 − ∏(1 − p), which is too high where lines come back together."""

    slopes: np.ndarray  # empty in a version of format 1
    delay: Annotated[Delay, Stored(prefix="delay_")]  # of an order's first return

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0), Delay(np.empty(0), np.ones(1)))

    def __bool__(self) -> bool:
        return len(self.slopes) > 0

    def probabilities(self, baskets: Baskets) -> np.ndarray:
        """Give each basket's chance, within the bounds that its lines set. Those of one line meet."""
        chance = expit(logit(baskets.independent) + baskets.features @ self.slopes)
        return chance.clip(baskets.least, baskets.most)


def expected_saving(chance: np.ndarray, costs: Costs) -> np.ndarray:
    """Give what acting on an order saves on average, after the cost of acting."""
    assert costs.return_cost is not None and costs.action_effect is not None and costs.action_cost is not None
    return chance * costs.return_cost * costs.action_effect - costs.action_cost


def replay(orders: pd.DataFrame, costs: Costs) -> pd.DataFrame:
    """Replay the rule, and acting on all and on none, on orders whose outcomes have had some time to come.

    `replayed` divides the returns so far by the share of them that was due, and `so_far` does not.
    """
    chance = orders["return_probability"].to_numpy()
    rules = {
        "The rule": expected_saving(chance, costs) > 0,
        "Act on all": chance >= 0,
        "Act on none": chance < 0,
    }
    rows = {}
    for name, chosen in rules.items():
        acted = orders[chosen]
        due = np.average(acted["share_due"], weights=chance[chosen]) if chosen.any() else 1.0
        returned = acted["returned"].to_numpy()
        outcomes = {"promised": chance[chosen], "replayed": returned / max(due, 1e-9), "so_far": returned}
        savings = {kind: expected_saving(values, costs).sum() for kind, values in outcomes.items()}
        rows[name] = {"orders": len(acted), "returned": returned.sum(), **savings}
    return pd.DataFrame(rows).T
