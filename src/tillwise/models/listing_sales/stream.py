"""Takes a learner along a stream of raw rows, and in auto mode refits it on the way."""

from typing import Any, Self

import numpy as np
import pandas as pd

from tillwise.models.listing_sales.encoder import choose_attributes
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.memory import Memory, refit_points
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.warmup import Hyperparameters

_WATCH = 100  # rows between looks at whether to refit early
_WORSE = 2.0  # times the earlier mean square, in the latest errors
_SHIFTED = 4.0  # standard errors, in their mean
_ALARMS = 2  # refits that errors may set off between two points, since no refit calms some streams


class Stream:
    """A learner whose transforms and scales stay as the warm-up left them: window and incremental mode."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.memory = learner, Memory()

    def replay(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Predict each row and then learn it."""
        return self.learner.replay(self.learner.encoder.encode(rows), rows["sales"].to_numpy())

    def learn(self, rows: pd.DataFrame) -> None:
        """End as `replay` would, but faster."""
        self.learner.learn(self.learner.encoder.encode(rows), rows["sales"].to_numpy())

    def learn_one(self, row: dict[str, Any], sales: float) -> None:
        """Do as `learn` would, without the cost of a frame."""
        self.learner.learn_one(self.learner.encoder.encode_one(row), sales)


class RefittingStream(Stream):
    """A learner that is fitted afresh from its memory at each of `refit_points`, and early if need be.

    So its state follows from its memory: the last such refit, and then the rows since.
    """

    def __init__(self, settings: ListingSettings, memory: Memory) -> None:
        self.settings = settings
        self._waiting: list[dict[str, Any]] = []  # learned one by one, and not yet in the memory
        self._rebuild(memory)

    @classmethod
    def of(cls, settings: ListingSettings, memory: Memory, rows: pd.DataFrame) -> Self:
        """Give the stream as it stands once `rows` have followed those in `memory`."""
        return cls(settings, memory.including(rows, settings.capacity))

    def replay(self, rows: pd.DataFrame) -> pd.DataFrame:
        answers = []
        self._remember_waiting()
        while len(rows):
            size = self._rows_until_look()
            answers.append(super().replay(rows[:size]))
            self._remember(rows[:size])
            rows = rows[size:]
        return pd.concat(answers, ignore_index=True)

    def learn(self, rows: pd.DataFrame) -> None:
        self._remember_waiting()
        if self.memory.count + len(rows) >= self._due:
            self.learner.encoder.encode(rows)  # refuses text among numbers, as a replay would
            self._rebuild(self.memory.including(rows, self.settings.capacity))
        elif len(rows):
            self.replay(rows)

    def learn_one(self, row: dict[str, Any], sales: float) -> None:
        super().learn_one(row, sales)
        self._waiting.append(row | {"sales": float(sales)})
        if len(self._waiting) == self._rows_until_look():
            self._remember_waiting()

    def _rows_until_look(self) -> int:
        return min(self._due - self.memory.count, _WATCH - self.memory.count % _WATCH)

    def _remember_waiting(self) -> None:
        if self._waiting:
            rows, self._waiting = pd.DataFrame(self._waiting), []
            self._remember(rows)

    def _remember(self, rows: pd.DataFrame) -> None:
        """Add rows that have just been learned to the memory, and refit if it is time."""
        self.memory = self.memory.including(rows, self.settings.capacity)
        if self.memory.count == self._due:
            self._rebuild(self.memory)
        elif self.memory.count % _WATCH == 0:
            if self._has_new_column():
                self._refit()
            elif self._alarms < _ALARMS and self._errors_jumped():
                self._alarms += 1
                self._refit()

    def _rebuild(self, memory: Memory) -> None:
        last, self._due = refit_points(memory.count, self.settings.capacity)
        self.memory, self._alarms = memory.before(last), 0
        self._refit()
        self.learn(memory.rows[memory.places >= last])

    def _refit(self) -> None:
        count, capacity = self.memory.count, self.settings.capacity
        coming = self._due - count
        room = capacity if count < capacity else capacity - coming
        self.learner = _fit_learner(self.settings, self.memory, room, coming)

    def _has_new_column(self) -> bool:
        """Say whether an unused column has begun to vary."""
        unused = self.memory.rows.drop(columns=self.learner.encoder.sources)
        return bool(choose_attributes(unused, self.settings)[0])

    def _errors_jumped(self) -> bool:
        earlier, latest = np.split(np.array(self.learner.errors), [-_WATCH])
        if len(earlier) < _WATCH or not self.memory.has_times:
            return False
        usual = np.square(earlier).mean()
        return np.square(latest).mean() > _WORSE * usual or _WATCH * latest.mean() ** 2 > _SHIFTED**2 * usual


def served_learner(settings: ListingSettings, memory: Memory) -> Learner:
    """Give the learner that auto mode serves once its stream has ended."""
    if memory.has_times:
        return RefittingStream(settings, memory).learner
    # Without times, the last rows are only those that were sorted last, so all are fitted together.
    return _fit_learner(settings, memory, settings.capacity)


def _fit_learner(settings: ListingSettings, memory: Memory, room: int, coming: int = 0) -> Learner:
    """Fit a learner afresh. It holds `room` rows: the latest if time matters, and otherwise a sample."""
    found = Hyperparameters.refit(memory, settings)
    held = (memory.latest(room) if found.drift else memory.sample(room)).rows
    learner = found.new_learner(settings)
    learner.rbf.reserve(len(held) + coming)
    learner.start_from(found.encoder.encode(held), np.log1p(held["sales"].to_numpy()))
    return learner
