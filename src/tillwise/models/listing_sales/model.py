"""The fitted model, the learner that takes it along a stream, and its record of the rows already learned."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from tillwise.data.state import Stored
from tillwise.errors import InputError
from tillwise.models.contract import Metrics, Model, Tables
from tillwise.models.listing_sales.encoder import Attribute, Encoder, read
from tillwise.models.listing_sales.evaluation import accuracy
from tillwise.models.listing_sales.rbf import RBF, Kernel
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import KEYS

_RECENT = 500  # the errors that set a range
_LARGEST_LOG = 40.0  # exact interpolation can overshoot far enough to overflow


class Learner:
    """The RBF in units of sales, with ranges. It takes encoded rows, and changes as it learns them.

    An error is log1p(sales) less its prediction, over the predicted standard deviation. Each was made
    before its row was learned, so their quantiles give ranges that assume no distribution.
    """

    def __init__(
        self, settings: ListingSettings, encoder: Encoder, rbf: RBF, errors: Iterable[float] = ()
    ) -> None:
        self.settings, self.encoder, self.rbf = settings, encoder, rbf
        self.errors = deque(errors, maxlen=_RECENT)

    def predict(self, x: np.ndarray) -> pd.DataFrame:
        return _with_ranges(*self.rbf.predict(x), *np.quantile(self.errors, self._tails))

    def predict_one(self, x: np.ndarray) -> float:
        return float(to_units(self.rbf.predict_one(x)))

    def learn_one(self, x: np.ndarray, sales: float) -> None:
        self.check_room(1)
        y = math.log1p(sales)
        mean, variance = self.rbf.learn_one(x, y)
        self.errors.append((y - mean) / math.sqrt(variance))

    def learn(self, x: np.ndarray, sales: np.ndarray) -> None:
        """End as `replay` would, but predict only the rows whose errors are kept."""
        self.check_room(len(sales))
        if (early := len(sales) - _RECENT) > len(self.rbf.y):  # enough to pay for a fresh factor
            self.rbf.hold(np.vstack([self.rbf.x, x[:early]]), np.append(self.rbf.y, np.log1p(sales[:early])))
            x, sales = x[early:], sales[early:]
        self.replay(x, sales)

    def replay(self, x: np.ndarray, sales: np.ndarray) -> pd.DataFrame:
        """Predict each row and then learn it. The very first row has no errors before it, so no range."""
        self.check_room(len(sales))
        y = np.log1p(sales)
        mean, variance = self.rbf.learn(x, y)
        errors = np.concatenate([self.errors, (y - mean) / np.sqrt(variance)])
        before = pd.Series(errors).rolling(_RECENT, min_periods=1, closed="left")
        low, high = (before.quantile(tail).to_numpy()[len(self.errors) :] for tail in self._tails)
        self.errors = deque(errors[-_RECENT:].tolist(), maxlen=_RECENT)
        return _with_ranges(mean, variance, low, high)

    def check_room(self, rows: int) -> None:
        """Refuse more rows than incremental mode may hold."""
        total, most = len(self.rbf.y) + rows, self.settings.max_rows
        if self.settings.mode == "incremental" and total > most:
            raise InputError(
                f"mode=incremental would hold {total:,} rows, and max_rows is {most:,}. "
                "Train with mode=window, which takes any number, or with a larger max_rows."
            )

    @property
    def _tails(self) -> tuple[float, float]:
        return (1 - self.settings.interval) / 2, (1 + self.settings.interval) / 2


@dataclass(frozen=True)
class SeenRows:
    """The rows that were learned, at eight bytes a row, so that resuming learns none twice."""

    attributes: list[Attribute]
    keys: list[str]  # those of listing_id and observed_at that the stream has
    fingerprints: np.ndarray  # in the order learned

    @classmethod
    def empty(cls, attributes: list[Attribute], rows: pd.DataFrame) -> Self:
        keys = [key for key in KEYS if key in rows and rows[key].count()]
        return cls(attributes, keys, np.empty(0, np.uint64))

    def including(self, rows: pd.DataFrame) -> Self:
        return replace(self, fingerprints=np.concatenate([self.fingerprints, self._hash(rows)]))

    def is_new(self, rows: pd.DataFrame) -> np.ndarray:
        """Mark the rows not yet learned. They may be the whole stream, its latest part, or only new ones."""
        if absent := [name for name in (*self.keys, *(a.name for a in self.attributes)) if name not in rows]:
            raise InputError(
                f"listings has no column '{absent[0]}', which the champion was trained with. "
                "Add it, or train afresh without resume."
            )
        given, learned = self._hash(rows), self.fingerprints
        # A row that was learned twice accounts for two of its copies, and a third is new.
        copy_number = pd.Series(given).groupby(given).cumcount().to_numpy()
        new = copy_number >= pd.Series(learned).value_counts().reindex(given, fill_value=0).to_numpy()
        if self.keys or (~new).sum() == len(learned):
            return new
        # Without an id or a time, two listings can look the same. Only their order shows a true overlap.
        return np.arange(len(given)) >= _overlap(learned, given)

    def _hash(self, rows: pd.DataFrame) -> np.ndarray:
        # Single precision, so that a file saved again with fewer digits still matches.
        numbers = np.column_stack([read(self.attributes, rows), rows["sales"]]).astype(np.float32)
        # Bits are hashed, and NaN and zero each have more than one pattern.
        content = pd.DataFrame(np.where(np.isnan(numbers), np.inf, numbers + 0), rows.index)
        return pd.util.hash_pandas_object(content.join(rows[self.keys]), index=False).to_numpy()


@dataclass(frozen=True)
class ListingModel(Model):
    """A learner as it stood at one point of the stream."""

    settings: ListingSettings
    encoder: Annotated[Encoder, Stored(inline=True)]
    scales: np.ndarray
    ridge: float
    x: np.ndarray  # the rows that the RBF holds
    y: Annotated[np.ndarray, Stored("log_sales")]
    errors: np.ndarray
    seen: Annotated[SeenRows, Stored(inline=True)]
    drift: float = 0.0

    @classmethod
    def after_learning(cls, learner: Learner, seen: SeenRows, rows: pd.DataFrame) -> Self:
        """Have `learner`, which has learned `seen`, learn these rows too, and keep it as it then stands."""
        encoder, rbf = learner.encoder, learner.rbf
        learner.learn(encoder.encode(rows), rows["sales"].to_numpy())
        errors, seen = np.array(learner.errors), seen.including(rows)
        scales, drift = rbf.kernel.scales, rbf.kernel.drift
        return cls(learner.settings, encoder, scales, rbf.ridge, rbf.x, rbf.y, errors, seen, drift)

    def new_learner(self) -> Learner:
        """Make a learner that carries on from here, and leaves the model as it is."""
        kernel = Kernel(self.settings.kernel, self.scales, self.encoder.numbers, self.drift)
        rbf = RBF(kernel, self.ridge, self.settings.capacity)
        rbf.hold(self.x, self.y)
        return Learner(self.settings, self.encoder, rbf, self.errors.tolist())

    def needed_columns(self, table: str) -> list[str]:
        return list(dict.fromkeys(self.encoder.sources))

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        return self._learner.predict(self.encoder.encode(tables["listings"]))

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        """Measure against sales that came with the scored rows, or later under the same id and time."""
        scored, later = scored.reindex(columns=scored.columns.union(["sales"])), tables["listings"]
        keys = [key for key in KEYS if key in scored and key in later]
        if "listing_id" in keys and "sales" in later:
            outcomes = later.dropna(subset=[*keys, "sales"]).drop_duplicates(keys, keep=False)
            arrived = scored[keys].merge(outcomes, on=keys, how="left")["sales"].set_axis(scored.index)
            scored["sales"] = scored["sales"].fillna(arrived)
        known = scored.dropna(subset="sales")
        return accuracy(known) if len(known) else {}

    @cached_property
    def _learner(self) -> Learner:
        """A learner that only predicts, so that the rows are factorised once."""
        return self.new_learner()


def to_units(logs: Any) -> Any:
    """Turn log1p(sales) back into sales, which are never negative."""
    return np.expm1(np.minimum(np.maximum(logs, 0), _LARGEST_LOG))


def _with_ranges(mean: np.ndarray, variance: np.ndarray, low: Any, high: Any) -> pd.DataFrame:
    deviation = np.sqrt(np.maximum(variance, 0))
    lower, upper = mean + deviation * np.minimum(low, 0), mean + deviation * np.maximum(high, 0)
    return pd.DataFrame({"prediction": to_units(mean), "lower": to_units(lower), "upper": to_units(upper)})


def _overlap(learned: np.ndarray, given: np.ndarray) -> int:
    """Count the leading rows of `given` that repeat a stretch of `learned` to the end of either."""
    starts = np.flatnonzero(learned == given[0])
    lengths = np.minimum(len(learned) - starts, len(given))
    ends_agree = learned[starts + lengths - 1] == given[lengths - 1]
    for start, length in zip(starts[ends_agree], lengths[ends_agree], strict=True):
        if np.array_equal(learned[start : start + length], given[:length]):
            return int(length)
    return 0


MODEL = ListingModel
