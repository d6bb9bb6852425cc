"""The RBF in units of sales, with ranges that are set by its own recent errors."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.listing_sales.encoder import Encoder
from tillwise.models.listing_sales.rbf import RBF
from tillwise.models.listing_sales.scales import choose_kernel
from tillwise.models.listing_sales.settings import ListingSettings

RECENT = 500  # the errors that set a range
_LARGEST_LOG = 40.0  # exact interpolation can overshoot far enough to overflow


def units(logs: Any) -> Any:
    return np.expm1(np.minimum(np.maximum(logs, 0), _LARGEST_LOG))


class Learner:
    """Takes rows as its encoder gives them, and sales in units.

    An error is log1p(sales) less its prediction, over the predicted standard deviation. Each was made
    before its row was learned, so their quantiles give ranges that assume no distribution.
    """

    def __init__(
        self, settings: ListingSettings, encoder: Encoder, rbf: RBF, errors: Iterable[float] = ()
    ) -> None:
        self.settings, self.encoder, self.rbf = settings, encoder, rbf
        self.errors = deque(errors, maxlen=RECENT)

    @classmethod
    def shaped_by(cls, rows: pd.DataFrame, sales: np.ndarray, settings: ListingSettings) -> Self:
        """With transforms and scales that are fitted on these rows. It has not learned them yet."""
        encoder = Encoder.fit(rows, settings)
        kernel, ridge = choose_kernel(encoder.encode(rows), np.log1p(sales), encoder.numbers, settings)
        return cls(settings, encoder, RBF(kernel, ridge, settings.capacity))

    def copy(self) -> "Learner":
        rbf = RBF(self.rbf.kernel, self.rbf.ridge, self.rbf.capacity)
        rbf.hold(self.rbf.x, self.rbf.y)
        return Learner(self.settings, self.encoder, rbf, self.errors)

    def predict(self, x: np.ndarray) -> pd.DataFrame:
        return _answer(*self.rbf.predict(x), *np.quantile(self.errors, self._tails))

    def predict_one(self, x: np.ndarray) -> float:
        return float(units(self.rbf.predict_one(x)))

    def learn_one(self, x: np.ndarray, sales: float) -> None:
        self.check_room(1)
        y = math.log1p(sales)
        mean, variance = self.rbf.learn_one(x, y)
        self.errors.append((y - mean) / math.sqrt(variance))

    def learn(self, x: np.ndarray, sales: np.ndarray) -> None:
        """End as `replay` would, but predict only the rows whose errors are kept."""
        self.check_room(len(sales))
        if (early := len(sales) - RECENT) > len(self.rbf.y):  # enough to pay for a fresh factor
            self.rbf.hold(np.vstack([self.rbf.x, x[:early]]), np.append(self.rbf.y, np.log1p(sales[:early])))
            x, sales = x[early:], sales[early:]
        self.replay(x, sales)

    def replay(self, x: np.ndarray, sales: np.ndarray) -> pd.DataFrame:
        """Predict each row and then learn it. The very first row has no errors before it, so no range."""
        self.check_room(len(sales))
        y = np.log1p(sales)
        mean, variance = self.rbf.learn(x, y)
        errors = np.concatenate([self.errors, (y - mean) / np.sqrt(variance)])
        before = pd.Series(errors).rolling(RECENT, min_periods=1, closed="left")
        low, high = (before.quantile(tail).to_numpy()[len(self.errors) :] for tail in self._tails)
        self.errors = deque(errors[-RECENT:].tolist(), maxlen=RECENT)
        return _answer(mean, variance, low, high)

    def check_room(self, rows: int) -> None:
        total, most = len(self.rbf.y) + rows, self.settings.max_rows
        if self.settings.mode == "incremental" and total > most:
            raise InputError(
                f"mode=incremental would hold {total:,} rows, and max_rows is {most:,}. "
                "Train with mode=window, which takes any number, or with a larger max_rows."
            )

    @property
    def _tails(self) -> tuple[float, float]:
        return (1 - self.settings.interval) / 2, (1 + self.settings.interval) / 2


def _answer(mean: np.ndarray, variance: np.ndarray, low: Any, high: Any) -> pd.DataFrame:
    deviation = np.sqrt(np.maximum(variance, 0))
    lower, upper = mean + deviation * np.minimum(low, 0), mean + deviation * np.maximum(high, 0)
    return pd.DataFrame({"prediction": units(mean), "lower": units(lower), "upper": units(upper)})
