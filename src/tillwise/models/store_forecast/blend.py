"""The weights of a blend: those that erred least in the backtest, drawn towards equal.

Absolute error is steadier than squared error, but favours whichever member forecasts low. So the members are
first scaled to one total, and their bias is penalised apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.members.history import ratio, volatility
from tillwise.models.store_forecast.periods import Seasonality

FITTED_ROWS = 50_000
# Giving one member everything must save about this share of the error, and more where the backtest is small.
PULL, PULL_ROWS = 0.005, 20
EVENNESS = 0.7  # at 1 every series would count alike, and at 0 every unit
LATER = 3  # the weight of the later half of the origins, whose members were more like the final ones


@dataclass(frozen=True)
class Blend:
    weights: dict[str, float]  # by member; they sum to one

    @classmethod
    def fit(cls, backtest: Backtest, seasonality: Seasonality) -> Self:
        """Weigh the members, with each series' errors measured against how much it had moved before."""
        forecasts, actual = np.stack(list(backtest.forecasts.values()), -1), backtest.actual.clip(0)
        scale = volatility(backtest.panel.units.clip(0), seasonality.memory)[:, backtest.origins]
        series, origin, _ = rows = np.nonzero(~np.isnan(actual) & (scale > 0)[..., None] & forecasts.any(-1))
        worth = scale[series, origin] ** -EVENNESS * np.where(origin < len(backtest.origins) / 2, 1, LATER)
        forecasts, actual = forecasts[rows].astype(float), actual[rows].astype(float)
        bias, totals = np.nan_to_num(ratio(forecasts.sum(axis=0), actual.sum()) - 1), worth @ forecasts
        errors = (forecasts * np.nan_to_num(ratio(totals.mean(), totals)) - actual[:, None]) * worth[:, None]
        errors = errors[np.random.default_rng(0).permutation(len(errors))[:FITTED_ROWS]]
        return cls(dict(zip(backtest.forecasts, _weights(errors, bias).tolist(), strict=True)))

    def mean(self, forecasts: Mapping[str, np.ndarray]) -> np.ndarray:
        """Blend the members' forecasts, of any one shape."""
        return np.sum([weight * forecasts[name] for name, weight in self.weights.items()], axis=0)


def _weights(errors: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Solve for the weights, given errors [row, member]. A bias of 10% costs as much as 1% more error."""
    rows, members = errors.shape
    equal = np.full(members, 1 / members)
    if members == 1 or not errors.any():
        return equal
    errors = errors / (np.abs(errors).mean(axis=0).min() + 1e-9)
    pull = PULL + PULL_ROWS / rows

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        error, departure, total = errors @ weights, weights - equal, bias @ weights
        size = np.hypot(error, 0.01)  # rounded at zero, for the solver's sake
        gradient = (error / size) @ errors / rows + 2 * (pull * departure + total * bias)
        return size.mean() + pull * departure @ departure + total**2, gradient

    whole = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    found = minimize(loss, equal, jac=True, method="SLSQP", bounds=[(0, 1)] * members, constraints=whole).x
    return found.clip(0) / found.clip(0).sum()
