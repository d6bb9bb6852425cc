"""The working half of the model contract: a recipe that trains, and the predictor that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import pandas as pd

from tillwise.data.parts import Parts
from tillwise.data.sample.shop import Shop
from tillwise.report.blocks import Section
from tillwise.settings import Settings

Tables = Mapping[str, pd.DataFrame]
Metrics = dict[str, float]


class Predictor(ABC):
    """A fitted model, whole: it holds its settings, transforms and id maps, and takes raw typed rows."""

    device: str = "cpu"  # where it was trained

    @abstractmethod
    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        """The task's output columns for one chunk. The answer must not depend on how chunks were cut.

        The first table has a fresh index, and the others come whole. A row-for-row task returns one row
        for each input row, in order.
        """

    def needed_columns(self, table: str) -> list[str]:
        """The attributes of `table` that it learned from. Scoring refuses a table that lacks one."""
        return []

    def survey(self, task: str, rows: pd.DataFrame) -> pd.DataFrame | None:
        """A small summary of one chunk, for a model that needs to know something of the whole input.

        The summaries of all chunks are stacked, and reach `predict` as the table `survey`.
        """
        return None

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        """How this or an earlier scoring of `task` did against any outcomes that `tables` now hold."""
        return {}

    @abstractmethod
    def to_parts(self) -> Parts: ...

    @classmethod
    @abstractmethod
    def from_parts(cls, parts: Parts) -> Self: ...


def _ignore(*_: Any) -> None:
    return None


@dataclass(frozen=True)
class Context:
    """A recipe's line to whatever runs it. `Context()` does nothing, which suits a notebook."""

    progress: Callable[[str, int, int], None] = _ignore  # label, done, total
    curve: Callable[[int, Metrics], None] = _ignore  # step, and values such as losses
    # Step, and the validation objective so far. In a sweep this raises to prune a bad trial.
    checkpoint: Callable[[int, float], None] = _ignore
    champion: Callable[[], Predictor | None] = _ignore


@dataclass
class Features(Parts):
    """All that later steps know of the data, the split included."""

    notes: list[str] = field(default_factory=list)  # such as columns ignored or values imputed
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # table -> reason -> rows


D = TypeVar("D", bound=Settings)
S = TypeVar("S", bound=Settings)
P = TypeVar("P", bound=Predictor)


@dataclass(frozen=True)
class Trained(Generic[S, P]):
    settings: S
    held_out: P  # from `fit`: it has not seen the test rows
    final: P  # from `refit`: the version to register
    trials: pd.DataFrame  # a row for each finished trial: its swept settings and validation metrics
    study: pd.DataFrame  # the rows of every study case


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics  # with `<objective>_margin`, a smaller gap to a baseline is reported as a tie
    baselines: dict[str, Metrics]  # same split, same metric names
    predictions: pd.DataFrame  # from which `metrics` can be recomputed
    headline: str  # the answer, in a merchandiser's words; the report opens with it
    sections: list[Section]


class Recipe(ABC, Generic[D, S, P]):
    """Each method may run in a process of its own, so state passes only through its arguments."""

    @abstractmethod
    def sample(self, shop: Shop) -> Tables:
        """The sample shop's tables for this model."""

    @abstractmethod
    def features(self, tables: Tables, settings: D) -> Features:
        """Check, split and transform the tables."""

    @abstractmethod
    def validate(self, features: Features, settings: S, objective: str, context: Context) -> Metrics:
        """One trial: metrics on validation rows, `objective` among them. Never touches test rows."""

    @abstractmethod
    def fit(self, features: Features, settings: S, context: Context) -> P:
        """Fit without the test rows."""

    @abstractmethod
    def refit(self, features: Features, settings: S, held_out: P, context: Context) -> P:
        """The version to register, fitted on everything. Leaves `held_out` as it is."""

    @abstractmethod
    def test(self, features: Features, settings: S, held_out: P, context: Context) -> Metrics:
        """The test metrics alone. The gate uses it to measure the champion's settings on this split."""

    @abstractmethod
    def evaluate(self, features: Features, trained: Trained[S, P], context: Context) -> Evaluation:
        """The test metrics, baselines, predictions and figures."""

    @abstractmethod
    def examples(self, features: Features) -> dict[str, Tables]:
        """A few raw rows for each task, with which a stored version is checked and documented."""

    def study_cases(self, settings: S) -> list[dict[str, Any]]:
        """Independent side experiments for the report, as small JSON values."""
        return []

    def study(self, features: Features, settings: S, held_out: P, case: dict[str, Any]) -> pd.DataFrame:
        """The result rows of one of `study_cases`."""
        raise NotImplementedError
