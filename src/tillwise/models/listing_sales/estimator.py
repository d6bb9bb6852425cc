"""The model as a Python class, for a live stream or a notebook. river takes it as one of its regressors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tillwise.errors import InputError
from tillwise.models.listing_sales.encoder import not_a_number
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.settings import LEAST_WARMUP, ListingSettings

try:
    from river.base import Regressor
except ModuleNotFoundError:  # only river's own tools need their base class
    Regressor = object  # type: ignore[assignment, misc]


class OnlineRBF(Regressor):
    """Takes raw attributes and sales in units. `settings` are those of `listing_sales`.

    The first `warmup` rows fit the transforms, which are then frozen. So that it is of use from the first
    row, the model is also fitted afresh each time that the rows double on the way there.
    """

    def __init__(self, warmup: int = 500, **settings: Any) -> None:
        if warmup < LEAST_WARMUP:
            raise InputError(f"warmup must be a number of rows from {LEAST_WARMUP} up, not {warmup}.")
        self.warmup, self.settings = warmup, settings
        self._settings = ListingSettings(warmup=warmup, **settings)
        self._learner: Learner | None = None
        self._early: list[tuple[dict[str, Any], float]] = []
        self._warming = True

    @property
    def notes(self) -> list[str]:
        """Which columns are not used, and why."""
        return self._fitted.encoder.notes

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        if self._learner is None:
            return 0.0
        return self._learner.predict_one(self._learner.encoder.encode_one(_named(x)))

    def learn_one(self, x: Mapping[Any, Any], y: float) -> None:
        _check_sales(y, y)
        if self._warming:
            self._warm_up([(_named(x), y)])
        else:
            self._fitted.learn_one(self._fitted.encoder.encode_one(_named(x)), y)

    def predict(self, x: pd.DataFrame | ArrayLike) -> np.ndarray:
        return self.predict_interval(x)["prediction"].to_numpy()

    def predict_interval(self, x: pd.DataFrame | ArrayLike) -> pd.DataFrame:
        """The columns prediction, lower and upper."""
        rows = _frame(x)
        return self._fitted.predict(self._fitted.encoder.encode(rows)).set_axis(rows.index)

    def learn_many(self, x: pd.DataFrame | ArrayLike, y: ArrayLike) -> None:
        """The same as `learn_one` on each row in turn, but faster."""
        rows, sales = _frame(x), np.asarray(y, dtype=float)
        if sales.shape != (len(rows),):
            raise InputError(f"There are {len(rows):,} rows but {sales.size:,} sales. Give one for each row.")
        if not len(rows):
            return
        _check_sales(sales.min(), sales.max())
        if self._warming:
            room = self.warmup - len(self._early)
            self._warm_up(list(zip(map(_named, rows[:room].to_dict("records")), sales[:room], strict=True)))
            rows, sales = rows[room:], sales[room:]
        self._fitted.learn(self._fitted.encoder.encode(rows), sales)

    def _warm_up(self, arrivals: list[tuple[dict[str, Any], float]]) -> None:
        for row, _ in arrivals:  # a bad row, once kept, would spoil every later fit
            for name, value in row.items():
                if isinstance(value, float | np.floating) and math.isinf(value):
                    raise not_a_number(name, value)
        early = self._early + arrivals
        due = self.warmup if len(early) == self.warmup else 2 ** int(math.log2(len(early)))
        if due > len(self._early):
            rows, sales = [row for row, _ in early], np.array([sold for _, sold in early])
            learner = Learner.shaped_by(pd.DataFrame(rows[:due]), sales[:due], self._settings)
            learner.learn(learner.encoder.encode(pd.DataFrame(rows)), sales)
            self._learner = learner
        else:
            for row, sold in arrivals:
                self._fitted.learn_one(self._fitted.encoder.encode_one(row), sold)
        self._warming = len(early) < self.warmup
        self._early = early if self._warming else []

    @property
    def _fitted(self) -> Learner:
        if self._learner is None:
            raise InputError("The model has learned nothing yet. Call learn_one or learn_many first.")
        return self._learner


def _named(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in row.items()}


def _frame(rows: pd.DataFrame | ArrayLike) -> pd.DataFrame:
    return pd.DataFrame(rows).rename(columns=str)


def _check_sales(least: float, most: float) -> None:
    if not 0 <= least <= most < math.inf:
        raise InputError(
            f"Sales must be finite and not negative, but one is {most if least >= 0 else least}."
        )
