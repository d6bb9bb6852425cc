"""The RBF in units of sales, with ranges and expected sales. It takes encoded rows, and learns them."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tillwise.errors import InputError
from tillwise.models.listing_sales.encoder import Encoder
from tillwise.models.listing_sales.rbf import RBF
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.smearing import smearing_factors
from tillwise.models.listing_sales.trend import Trend

_RECENT = 500  # the errors that set a range
_LEAST_HELD = 10  # a prediction from fewer rows says nothing of how later ones add up
_LARGEST_LOG = 40.0  # exact interpolation can overshoot far enough to overflow


class Learner:
    """Predicts log1p(sales) as the trend plus the RBF, which learns what the trend leaves.

    An error is log1p(sales) less its prediction, over the predicted standard deviation. Each was made
    without its own row, so their quantiles give ranges that assume no distribution. An outcome is such
    a prediction beside its row's log1p(sales) and category codes.
    """

    def __init__(
        self,
        settings: ListingSettings,
        encoder: Encoder,
        rbf: RBF,
        trend: Trend,
        errors: Iterable[float] = (),
        outcomes: ArrayLike = (),
    ) -> None:
        self.settings, self.encoder, self.rbf, self.trend = settings, encoder, rbf, trend
        self.errors = deque(errors, maxlen=_RECENT)
        self._kept = settings.capacity if settings.mode == "auto" else _RECENT
        self.outcomes = np.reshape(outcomes, (-1, 2 + len(encoder.sources) - encoder.numbers))

    def predict(self, x: np.ndarray) -> pd.DataFrame:
        mean, variance = self.rbf.predict(x)
        mean, outcomes = mean + self.trend(x), self.outcomes
        factors = smearing_factors(mean, self._codes(x), outcomes, np.array([len(outcomes)]), self._kept)
        return _answers(mean, variance, factors, *np.quantile(self.errors, self._tails))

    def predict_logs(self, x: np.ndarray) -> np.ndarray:
        return self.rbf.predict_mean(x) + self.trend(x)

    def predict_one(self, x: np.ndarray) -> float:
        return float(to_units(self.rbf.predict_one(x) + self.trend(x)))

    def start_from(self, x: np.ndarray, y: np.ndarray) -> None:
        """Learn the first rows and their log sales together, and take each one's error from the others."""
        trend = self.trend(x)
        forward = self.rbf.learn(x, y - trend)
        mean, variance = self.rbf.leave_one_out()
        self._keep(np.column_stack([mean + trend, y, self._codes(x)]))
        if self.rbf.kernel.drift:  # later rows would flatter a forecast
            (mean, variance), chosen = forward, np.arange(len(y))
        else:
            chosen = np.linspace(0, len(y) - 1, min(len(y), _RECENT), dtype=int)
        self.errors.extend(((y - trend - mean) / np.sqrt(variance))[chosen].tolist())

    def learn_one(self, x: np.ndarray, sales: float) -> None:
        self.check_room(1)
        y, trend, held = math.log1p(sales), self.trend(x), len(self.rbf.y)
        mean, variance = self.rbf.learn_one(x, y - trend)
        self.errors.append((y - trend - mean) / math.sqrt(variance))
        if held >= _LEAST_HELD:
            self._keep([[mean + trend, y, *self._codes(x)]])

    def learn(self, x: np.ndarray, sales: np.ndarray) -> None:
        """End as `replay` would, but predict only the rows whose errors and outcomes are kept."""
        self.check_room(len(sales))
        rbf, early = self.rbf, len(sales) - max(_RECENT, self._kept)
        if early > len(rbf.y):  # enough to pay for a fresh factor
            left = np.log1p(sales[:early]) - self.trend(x[:early])
            rbf.hold(np.vstack([rbf.x, x[:early]]), np.append(rbf.y, left))
            x, sales = x[early:], sales[early:]
        self.replay(x, sales)

    def replay(self, x: np.ndarray, sales: np.ndarray) -> pd.DataFrame:
        """Predict each row and then learn it. The very first row has no errors before it, so no range."""
        self.check_room(len(sales))
        y, trend = np.log1p(sales), self.trend(x)
        counted = len(self.rbf.y) + np.arange(len(y)) >= _LEAST_HELD
        mean, variance = self.rbf.learn(x, y - trend)
        mean = mean + trend

        errors = np.concatenate([self.errors, (y - mean) / np.sqrt(variance)])
        before = pd.Series(errors).rolling(_RECENT, min_periods=1, closed="left")
        low, high = (before.quantile(tail).to_numpy()[len(self.errors) :] for tail in self._tails)
        self.errors = deque(errors[-_RECENT:].tolist(), maxlen=_RECENT)

        new = np.column_stack([mean, y, self._codes(x)])[counted]
        known = len(self.outcomes) + counted.cumsum() - counted
        factors = smearing_factors(mean, self._codes(x), np.vstack([self.outcomes, new]), known, self._kept)
        self._keep(new)
        return _answers(mean, variance, factors, low, high)

    def check_room(self, rows: int) -> None:
        """Refuse more rows than incremental mode may hold."""
        total, most = len(self.rbf.y) + rows, self.settings.capacity
        if self.settings.mode == "incremental" and total > most:
            raise InputError(
                f"mode=incremental would hold {total:,} rows, and max_rows is {most:,}. "
                "Train with mode=auto, which takes any number, or with a larger max_rows."
            )

    def _codes(self, x: np.ndarray) -> np.ndarray:
        return x[..., self.encoder.numbers :]

    def _keep(self, outcomes: ArrayLike) -> None:
        self.outcomes = np.concatenate([self.outcomes, outcomes])[-self._kept :]

    @property
    def _tails(self) -> tuple[float, float]:
        return (1 - self.settings.interval) / 2, (1 + self.settings.interval) / 2


def to_units(logs: Any) -> Any:
    """Turn log1p(sales) back into sales, which are never negative."""
    return np.expm1(np.minimum(np.maximum(logs, 0), _LARGEST_LOG))


def _answers(
    mean: np.ndarray, variance: np.ndarray, factors: np.ndarray, low: Any, high: Any
) -> pd.DataFrame:
    deviation = np.sqrt(np.maximum(variance, 0))
    logs = {
        "prediction": mean,
        "lower": mean + deviation * np.minimum(low, 0),
        "upper": mean + deviation * np.maximum(high, 0),
        "expected_sales": np.maximum(mean, 0) + np.log(factors),
    }
    return pd.DataFrame({name: to_units(values) for name, values in logs.items()})
