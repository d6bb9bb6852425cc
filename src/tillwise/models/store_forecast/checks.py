"""How much of a backtest's result is luck, and the forecaster's own additions to the gate.

Forecasts and outcomes are [series, origin, horizon], and an outcome that does not count is NaN.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tillwise.models.contract import Check
from tillwise.models.noise import BLOCKS, Replicates, Standing, margin, paired_margin, standing
from tillwise.models.store_forecast.spec import SIMPLE_BASELINES

LEAST_BLOCKS = 10
MAX_BIAS = 0.1
MANY_SERIES = 20  # fewer may truly sell alike


def block_sums(actual: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the values that count within each block.

    A block is a run of the periods forecast, because all forecasts of one period share its surprises. Only a
    test of very few periods is also cut across the series.
    """
    series, origin, ahead = np.nonzero(counted := ~np.isnan(actual))
    periods = actual.shape[1]
    groups = -(-LEAST_BLOCKS // periods)
    block = (origin + ahead) * min(periods, BLOCKS) // periods * groups + series % groups
    return np.bincount(block, values[counted])[np.bincount(block) > 0]


def rmse_replicates(actual: np.ndarray, forecast: np.ndarray) -> Replicates:
    """Give each block's RMSE, linearised about the whole test's so that their mean is that RMSE."""
    squares = block_sums(actual, np.square(forecast - actual, dtype=float))
    rows = block_sums(actual, np.ones_like(actual))
    mean_square = squares.sum() / max(1, rows.sum())
    if not mean_square:
        return {"rmse": [0.0] * len(rows)}
    return {"rmse": (mean_square**0.5 * (1 + (squares / mean_square - rows) / rows.mean() / 2)).tolist()}


@dataclass(frozen=True)
class Comparison:
    """The model and its baselines, block by block."""

    replicates: dict[str, Replicates]
    surplus: dict[str, np.ndarray]  # the units forecast beyond those sold
    sold: np.ndarray
    series: int  # how many were tested

    @classmethod
    def of(cls, actual: np.ndarray, forecasts: dict[str, np.ndarray]) -> Self:
        """Compare the forecasts of "model" and of each baseline."""
        return cls(
            {name: rmse_replicates(actual, forecast) for name, forecast in forecasts.items()},
            {name: block_sums(actual, forecast - actual) for name, forecast in forecasts.items()},
            block_sums(actual, actual),
            int((~np.isnan(actual)).any(axis=(1, 2)).sum()),
        )

    def standing(self, baseline: str, of: str = "model") -> Standing:
        return standing(self._rmse(baseline) - self._rmse(of), self._noise(baseline, of))

    def checks(self) -> list[Check]:
        return [self._bias(), *([self._tells_series_apart()] if self.series >= MANY_SERIES else [])]

    def _rmse(self, name: str) -> float:
        return float(np.mean(self.replicates[name]["rmse"]))

    def _noise(self, baseline: str, of: str = "model") -> float:
        return paired_margin(self.replicates[of], self.replicates[baseline], "rmse")

    def _bias(self) -> Check:
        """Bound the error of the total, allowing for a shift that took every simple baseline by surprise."""
        if (sold := self.sold.sum()) <= 0:
            return Check("bias", None, "Nothing was sold in the test periods, so bias cannot be measured.")
        bias = self.surplus["model"].sum() / sold
        noise = margin((self.surplus["model"] - bias * self.sold) / self.sold.mean())
        shift = max(0, min(np.sign(bias) * self.surplus[name].sum() / sold for name in SIMPLE_BASELINES))
        reason = (
            f"Total sales were forecast {abs(bias):.1%} {'high' if bias > 0 else 'low'}. "
            f"The limit is {MAX_BIAS:.0%}, plus {noise:.1%} for noise"
            + (f" and {shift:.1%} by which every simple baseline missed too." if shift else ".")
        )
        return Check("bias", bool(abs(bias) <= MAX_BIAS + noise + shift), reason)

    def _tells_series_apart(self) -> Check:
        passed = self.standing("pooled_mean") == "better"
        reason = (
            f"Its rmse of {self._rmse('model'):.4g} {'beats' if passed else 'does not beat'} the "
            f"{self._rmse('pooled_mean'):.4g} of one average for all {self.series:,} series by more than "
            f"the noise, {self._noise('pooled_mean'):.2g}."
        )
        return Check("tells series apart", passed, reason)
