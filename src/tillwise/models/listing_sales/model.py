"""The fitted model: a learner as it stood, and all that is needed to carry on from there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.state import State, Stored
from tillwise.models.contract import Metrics, Model, Tables
from tillwise.models.listing_sales.encoder import Encoder
from tillwise.models.listing_sales.evaluation import accuracy
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.memory import Memory
from tillwise.models.listing_sales.rbf import RBF, Kernel
from tillwise.models.listing_sales.seen import SeenRows
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import KEYS
from tillwise.models.listing_sales.stream import RefittingStream, Stream, served_learner
from tillwise.models.listing_sales.trend import Trend

_MIGRATED_ROWS = 2000  # bounds the time that it takes to load a version of format 1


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
    outcomes: np.ndarray
    trend: Annotated[Trend, Stored(prefix="trend_")]
    memory: Annotated[Memory, Stored(prefix="memory_")]
    seen: SeenRows
    drift: float = 0.0

    @classmethod
    def migrate(cls, state: State) -> State:
        """Format 1 has no trend, memory or outcomes. The last are worked out from the rows that it holds."""
        trend = {f"trend_{name}": array for name, array in vars(Trend.none()).items()}
        arrays = state.arrays | trend | {"outcomes": np.empty((0, 2)), "memory_places": Memory().places}
        facts = state.facts | {"seen": {name: state.facts[name] for name in ("attributes", "keys")}}
        state = replace(state, arrays=arrays, facts=facts, frames={"memory_rows": Memory().rows})
        model = state.build(cls)
        rbf = model.new_learner().rbf
        rbf.hold(model.x[-_MIGRATED_ROWS:], model.y[-_MIGRATED_ROWS:])
        outcomes = np.column_stack([rbf.leave_one_out()[0], rbf.y, rbf.x[:, model.encoder.numbers :]])
        return replace(state, arrays=arrays | {"outcomes": outcomes})

    @classmethod
    def of(cls, learner: Learner, memory: Memory, seen: SeenRows) -> Self:
        rbf, trend = learner.rbf, learner.trend
        return cls(
            settings=learner.settings,
            encoder=learner.encoder,
            scales=rbf.kernel.scales,
            ridge=rbf.ridge,
            x=rbf.x,
            y=rbf.y + trend(rbf.x),
            errors=np.array(learner.errors),
            outcomes=learner.outcomes,
            trend=trend,
            memory=memory,
            seen=seen,
            drift=rbf.kernel.drift,
        )

    def after_learning(self, rows: pd.DataFrame) -> Self:
        """Give the model to serve once it has learned these rows too."""
        return self.of(*self.learn(rows), self.seen.including(rows))

    def learn(self, rows: pd.DataFrame) -> tuple[Learner, Memory]:
        """Give the learner and the memory of `after_learning`."""
        if self.settings.mode == "auto":
            memory = self.memory.including(rows, self.settings.capacity)
            return served_learner(self.settings, memory), memory
        stream = self.new_stream()
        stream.learn(rows)
        return stream.learner, stream.memory

    def new_learner(self) -> Learner:
        """Make a learner that answers as the model does, and leaves the model as it is."""
        kernel = Kernel(self.settings.kernel, self.scales, self.encoder.numbers, self.drift)
        rbf = RBF(kernel, self.ridge, self.settings.capacity)
        rbf.hold(self.x, self.y - self.trend(self.x))
        return Learner(self.settings, self.encoder, rbf, self.trend, self.errors.tolist(), self.outcomes)

    def new_stream(self) -> Stream:
        """Take up the stream where the model left it."""
        if self.settings.mode == "auto":
            return RefittingStream(self.settings, self.memory)
        return Stream(self.new_learner())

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


MODEL = ListingModel
