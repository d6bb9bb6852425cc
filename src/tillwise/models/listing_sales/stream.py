"""Takes a learner along a stream of raw rows, and in auto mode refits it on the way."""

from typing import Self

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


class RefittingStream(Stream):
    """A learner that is fitted afresh from its memory at each of `refit_points`, and early if need be.

    So its state follows from its memory: the last such refit, and then the rows since.
    """

    def __init__(self, settings: ListingSettings, memory: Memory) -> None:
        self.settings = settings
        self._rebuild(memory)

    @classmethod
    def of(cls, settings: ListingSettings, memory: Memory, rows: pd.DataFrame) -> Self:
        """Give the stream as it stands once `rows` have followed those in `memory`."""
        return cls(settings, memory.including(rows, settings.capacity))

    def replay(self, rows: pd.DataFrame) -> pd.DataFrame:
        answers, capacity = [], self.settings.capacity
        while len(rows):
            count = self.memory.count
            _, due = refit_points(count, capacity)
            size = min(due - count, _WATCH - count % _WATCH)
            answers.append(super().replay(rows[:size]))
            self.memory, rows = self.memory.including(rows[:size], capacity), rows[size:]
            if self.memory.count == due or (self.memory.count % _WATCH == 0 and self._is_outdated()):
                self._refit()
        return pd.concat(answers, ignore_index=True)

    def learn(self, rows: pd.DataFrame) -> None:
        _, due = refit_points(self.memory.count, self.settings.capacity)
        if self.memory.count + len(rows) >= due:
            self.learner.encoder.encode(rows)  # refuses text among numbers, as a replay would
            self._rebuild(self.memory.including(rows, self.settings.capacity))
        elif len(rows):
            self.replay(rows)

    def _rebuild(self, memory: Memory) -> None:
        last, _ = refit_points(memory.count, self.settings.capacity)
        self.memory = memory.before(last)
        self._refit()
        self.learn(memory.rows[memory.places >= last])

    def _refit(self) -> None:
        count, capacity = self.memory.count, self.settings.capacity
        _, due = refit_points(count, capacity)
        room = capacity if count < capacity else capacity - (due - count)
        self.learner = fit_learner(self.settings, self.memory, room)

    def _is_outdated(self) -> bool:
        """Say whether an unused column has begun to vary, or the times have changed."""
        unused = self.memory.rows.drop(columns=self.learner.encoder.sources)
        if choose_attributes(unused, self.settings)[0]:
            return True
        earlier, latest = np.split(np.array(self.learner.errors), [-_WATCH])
        if len(earlier) < _WATCH or not self.memory.has_times:
            return False
        usual = np.square(earlier).mean()
        return np.square(latest).mean() > _WORSE * usual or _WATCH * latest.mean() ** 2 > _SHIFTED**2 * usual


def fit_learner(settings: ListingSettings, memory: Memory, room: int) -> Learner:
    """Fit a learner afresh. It holds `room` rows: the latest if time matters, and otherwise a sample."""
    found = Hyperparameters.refit(memory, settings)
    held = (memory.latest(room) if found.drift else memory.sample(room)).rows
    learner = found.new_learner(settings)
    learner.start_from(found.encoder.encode(held), np.log1p(held["sales"].to_numpy()))
    return learner
