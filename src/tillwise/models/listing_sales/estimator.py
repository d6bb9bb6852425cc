"""The model as a Python class for a live stream, which river and scikit-learn both take as a regressor."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from tillwise.errors import InputError
from tillwise.models.listing_sales.encoder import leaks_among, not_a_number
from tillwise.models.listing_sales.leaks import Leaks, leak_notes
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.memory import Memory
from tillwise.models.listing_sales.settings import LEAST_WARMUP, ListingSettings
from tillwise.models.listing_sales.stream import RefittingStream, Stream
from tillwise.models.listing_sales.warmup import Hyperparameters

try:
    from river.base import Regressor
except ModuleNotFoundError:  # only river's own tools need their base class
    Regressor = type("Regressor", (), {})  # type: ignore[assignment, misc]


class OnlineRBF(Regressor, RegressorMixin, BaseEstimator):
    """Predicts sales in units from raw attributes, and learns as rows arrive.

    `settings` are those of `listing_sales`. The first `warmup` rows settle which columns give sales away,
    and so are left out. With a `window` they also fit the transforms, and each row then costs the same.
    To be of use from the first row, the model is fitted afresh each time that the rows double on the way.

    >>> model = OnlineRBF(warmup=20, window=100)
    >>> for price in range(1, 60):
    ...     model.learn_one({"price": price}, 600 / price)
    >>> round(model.predict_one({"price": 30}))
    20
    """

    def __init__(self, warmup: int = 500, **settings: Any) -> None:
        self._start(warmup, settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give every setting, those left at their defaults too."""
        return self._settings.model_dump() | self.settings | {"warmup": self.warmup}

    def set_params(self, **params: Any) -> Self:
        """Change settings, and forget all that was learned under the old ones."""
        if params:
            self._start(params.pop("warmup", self.warmup), self.settings | params)
        return self

    def fit(self, X: pd.DataFrame | ArrayLike, y: ArrayLike) -> Self:  # noqa: N803 (scikit-learn's name)
        """Forget all that was learned, and learn these rows in order."""
        self._start(self.warmup, self.settings)
        self.learn_many(X, y)
        return self

    @property
    def notes(self) -> list[str]:
        """Which columns are not used, and why."""
        return leak_notes(self._leaks, self._settings.trust) + self._fitted.encoder.notes

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        if self._stream is None:
            return 0.0
        return self._fitted.predict_one(self._fitted.encoder.encode_one(_named(x)))

    def learn_one(self, x: Mapping[Any, Any], y: float) -> None:
        _check_sales(y, y)
        if self._warming:
            self._warm_up([(_named(x), y)])
        else:
            self._started.learn_one(_named(x), y)

    def predict(self, x: pd.DataFrame | ArrayLike) -> np.ndarray:
        return self.predict_interval(x)["prediction"].to_numpy()

    def predict_interval(self, x: pd.DataFrame | ArrayLike) -> pd.DataFrame:
        """Give the columns prediction, lower, upper and expected_sales."""
        rows = _frame(x)
        if lacking := [name for name in self._fitted.encoder.sources if name not in rows]:
            raise InputError(f"The rows lack '{lacking[0]}', which the model learned from. It may be blank.")
        return self._fitted.predict(self._fitted.encoder.encode(rows)).set_axis(rows.index)

    def learn_many(self, x: pd.DataFrame | ArrayLike, y: ArrayLike) -> None:
        """Do as `learn_one` would on each row in turn, but faster."""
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
        self._started.learn(rows.assign(sales=sales))

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.positive_only = True
        return tags

    def _start(self, warmup: int, settings: dict[str, Any]) -> None:
        if warmup < LEAST_WARMUP:
            raise InputError(f"warmup must be a number of rows from {LEAST_WARMUP} up, not {warmup}.")
        self._settings = ListingSettings(warmup=warmup, **settings)
        self.warmup, self.settings = warmup, settings
        self._stream: Stream | None = None
        self._early: list[tuple[dict[str, Any], float]] = []
        self._leaks: Leaks = {}
        self._warming = True

    def _warm_up(self, arrivals: list[tuple[dict[str, Any], float]]) -> None:
        for row, _ in arrivals:  # a bad row, once kept, would spoil every later fit
            for name, value in row.items():
                if isinstance(value, float | np.floating) and math.isinf(value):
                    raise not_a_number(name, value)
        early = self._early + arrivals
        due = self.warmup if len(early) == self.warmup else 2 ** int(math.log2(len(early)))
        if due > len(self._early):
            rows = pd.DataFrame([row | {"sales": float(sold)} for row, sold in early])
            self._stream = self._new_stream(rows, due)
        else:
            for row, sold in arrivals:
                self._started.learn_one(row, sold)
        self._warming = len(early) < self.warmup
        self._early = early if self._warming else []

    def _new_stream(self, rows: pd.DataFrame, fitted: int) -> Stream:
        """Learn `rows`, with the columns that the first `fitted` of them choose."""
        settings, first = self._settings, rows[:fitted].infer_objects()
        sales = first["sales"].to_numpy()
        honest = settings.without(self._find_leaks(first, sales))
        if settings.mode == "auto":
            return RefittingStream.of(settings, Memory.for_columns(first, honest), rows)
        stream = Stream(Hyperparameters.fit(first, sales, honest).new_learner(settings))
        stream.learn(rows)
        return stream

    def _find_leaks(self, rows: pd.DataFrame, sales: np.ndarray) -> Leaks:
        # The columns of a bare array were picked one by one, and are not a whole export.
        named = rows[[name for name in rows if not name.isdigit()]]
        known, self._leaks = self._leaks, leaks_among(named, sales, self._settings)
        for name in self._leaks.keys() - {*known, *self._settings.trust}:
            warnings.warn(leak_notes({name: self._leaks[name]}, ())[0], stacklevel=5)
        return self._leaks

    @property
    def _fitted(self) -> Learner:
        return self._started.learner

    @property
    def _started(self) -> Stream:
        if self._stream is None:
            raise InputError("The model has learned nothing yet. Call fit, learn_one or learn_many first.")
        return self._stream


def _named(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in row.items()}


def _frame(rows: pd.DataFrame | ArrayLike) -> pd.DataFrame:
    return pd.DataFrame(rows).rename(columns=str)


def _check_sales(least: float, most: float) -> None:
    if not 0 <= least <= most < math.inf:
        raise InputError(
            f"Sales must be finite and not negative, but one is {most if least >= 0 else least}."
        )
