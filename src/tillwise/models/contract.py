"""The working half of the model contract: tables become a `Dataset`, and its `Trainer` fits a `Model`.

Datasets and models are dataclasses, which `tillwise.data.state` stores by their fields' types.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.sample.shop import Shop
from tillwise.data.state import State
from tillwise.errors import InputError, refuse_newer
from tillwise.models.noise import Replicates
from tillwise.report.blocks import Section
from tillwise.settings import Settings

Tables = Mapping[str, pd.DataFrame]
Metrics = dict[str, float]
Combiner = Callable[[pd.DataFrame, Remarks], pd.DataFrame]
AGGREGATES = "aggregates"  # the table in which `Model.predict` gets the partial aggregates


class Migrating:
    """Loads from any format up to its kind's `Spec.format_version`."""

    @classmethod
    def migrate(cls, state: State) -> State:
        """Rewrite a state from its own format version to the next. Override when stored fields change."""
        return state

    @classmethod
    def from_state(cls, state: State, format_version: int) -> Self:
        refuse_newer("model", state.version, format_version)
        for version in range(state.version, format_version):
            state = replace(cls.migrate(state), version=version + 1)
        return state.build(cls)


@dataclass(frozen=True)
class Dataset(Migrating, ABC):
    """The tables, checked, typed and split: all that training knows of the data."""

    remarks: Remarks = field(default_factory=Remarks, kw_only=True)

    @classmethod
    @abstractmethod
    def from_tables(cls, tables: Tables, settings: Any) -> Self:
        """Check, split and transform the reader's tables, under the spec's `data_settings`."""

    @abstractmethod
    def examples(self) -> dict[str, Tables]:
        """Give a few raw rows for each task, with which a stored version is checked and documented."""

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        """Make the sample shop's tables for this model, for a run that is given none."""
        raise InputError("This model has no sample data. Give it its tables, as in --input TABLE=FILE.")


class Model(Migrating, ABC):
    """A fitted model, whole: it holds its transforms and id maps, and predicts from raw typed rows."""

    device: str = "cpu"  # where it was trained

    @abstractmethod
    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        """Give the task's output columns for one chunk. The answer must not depend on how chunks were cut.

        The first table has a fresh index, and the others come whole. A row-for-row task returns one row
        for each input row, in order.
        """

    @property
    def training_notes(self) -> list[str]:
        """Tell how the fit went, for a user who asked for no report."""
        return []

    def with_settings(self, changed: Mapping[str, Any]) -> Self:
        """Give a twin whose `settings` have other values of `Spec.scoring_settings`. It shares all else."""
        twin = copy.copy(self)
        vars(twin)["settings"] = vars(self)["settings"].model_copy(update=changed)
        return twin

    def needed_columns(self, table: str) -> list[str]:
        """List the attributes of `table` without which it cannot score. A table that lacks one is refused."""
        return []

    def learned_columns(self, table: str) -> list[str]:
        """List the attributes of `table` that it learned from, whether or not scoring needs them."""
        return self.needed_columns(table)

    def partial_aggregate(self, task: str, tables: Tables) -> pd.DataFrame | None:
        """Summarise one chunk, for a model that needs to know something of the whole input.

        The summaries of all chunks are stacked, and reach `predict` as the table `AGGREGATES`.
        """
        return None

    def combiner(self, task: str, tables: Tables) -> Combiner | None:
        """Give a last step over the stacked answers of all chunks, if one is needed, as for totals.

        `tables` are those of `notes`. The step runs in one process, on Spark too, and may add remarks.
        """
        return None

    def notes(self, task: str, tables: Tables) -> list[str]:
        """Tell the user how their input is used, from `AGGREGATES` and every table but the first."""
        return []

    def shows_outcomes(self, tables: Tables) -> bool:
        """Tell whether `tables` hold outcomes in another form than the column `Spec.outcome`."""
        return False

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        """Measure this or an earlier scoring of `task` against any outcomes that `tables` now hold."""
        return {}


def _ignore(*_: Any) -> None:
    return None


@dataclass(frozen=True)
class Callbacks:
    """A trainer's line to whatever runs it. `Callbacks()` does nothing."""

    progress: Callable[[str, int, int], None] = _ignore  # label, done, total
    curve: Callable[[int, Metrics], None] = _ignore  # step, and values such as losses
    # Step, and the validation objective so far. In a sweep this raises to prune a bad trial.
    checkpoint: Callable[[int, float], None] = _ignore
    champion: Callable[[], Model | None] = _ignore


D = TypeVar("D", bound=Dataset)
S = TypeVar("S", bound=Settings)
M = TypeVar("M", bound=Model)


@dataclass(frozen=True)
class Trained(Generic[S, M]):
    """What training made, for `Trainer.evaluate`."""

    settings: S
    held_out: M  # from `fit`: it has not seen the test rows
    final: M  # from `refit`: the version to register
    study: pd.DataFrame = field(default_factory=pd.DataFrame)  # the rows of every study case


@dataclass(frozen=True)
class Check:
    """One test that a version must pass before it serves."""

    name: str
    passed: bool | None  # None if it could not be run
    reason: str  # a sentence, with the figures
    only_for: tuple[str, ...] = ()  # as in `Objective`


class Scores(NamedTuple):
    """How one side did on the test rows."""

    metrics: Metrics
    replicates: Replicates  # of the objectives, on the same blocks as `Evaluation.replicates`


@dataclass(frozen=True)
class Evaluation:
    """How a model did on the test rows, and its own part of the report."""

    metrics: Metrics
    baselines: dict[str, Metrics]  # same split, same metric names
    predictions: pd.DataFrame  # from which `metrics` can be recomputed
    headline: str  # the answer, in a merchandiser's words; the report opens with it
    sections: list[Section] = field(default_factory=list)
    # Of "model" and each baseline; see `noise`. Without them, any gap counts as real.
    replicates: dict[str, Replicates] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)  # the model's own additions to the gate
    # The baselines that are parts of the model, not rivals.
    ablations: list[str] = field(default_factory=list)
    sheets: dict[str, pd.DataFrame] = field(default_factory=dict)  # of a workbook among the run's artifacts


class Trainer(ABC, Generic[D, S, M]):
    """Fits and tests models on one dataset, which it must not change.

    A process makes one trainer, which may cache what its calls share. Any call may be its first, because
    each step of a DAG is a process of its own.
    """

    def __init__(self, dataset: D) -> None:
        self.dataset = dataset

    @abstractmethod
    def validate(self, settings: S, objective: str, callbacks: Callbacks) -> Metrics:
        """Run one trial: metrics on validation rows, `objective` among them. Never touches test rows.

        A metric called `preference`, higher for better, ranks trials ahead of the objective.
        """

    @abstractmethod
    def fit(self, settings: S, callbacks: Callbacks) -> M:
        """Fit without the test rows."""

    @abstractmethod
    def refit(self, settings: S, held_out: M, callbacks: Callbacks) -> M:
        """Fit the version to register, on all rows. Leaves `held_out` as it is."""

    def fit_all(self, settings: S, callbacks: Callbacks) -> M:
        """Give what `refit` gives, when nothing will be tested. Override if that needs no `held_out`."""
        return self.refit(settings, self.fit(settings, callbacks), callbacks)

    @abstractmethod
    def test(self, settings: S, held_out: M, callbacks: Callbacks) -> Scores:
        """Give the test scores alone. The gate measures the champion's settings on this split with it."""

    @abstractmethod
    def evaluate(self, trained: Trained[S, M], callbacks: Callbacks) -> Evaluation:
        """Give the test metrics, baselines, predictions and figures."""

    def study_cases(self, settings: S) -> list[dict[str, Any]]:
        """List independent side experiments for the report, as small JSON values."""
        return []

    def study(self, settings: S, held_out: M, case: dict[str, Any]) -> pd.DataFrame:
        """Run one of `study_cases`, and give its result rows."""
        raise NotImplementedError
