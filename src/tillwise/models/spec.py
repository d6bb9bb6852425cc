"""The light half of the model contract: what a model takes, tunes and returns.

DAG parsing and the CLI read every model's spec, so a spec module imports no pandas, numba or torch.
"""

from dataclasses import dataclass, field
from typing import Literal

from tillwise.data.schema import Column, Table
from tillwise.settings import Options, Settings


@dataclass(frozen=True)
class Measure:
    """A metric as a report shows it."""

    metric: str
    words: str
    format: str | None = None  # such as `.1%`


@dataclass(frozen=True)
class Objective:
    """A metric that the sweep optimises and the gate checks."""

    metric: str
    better: Literal["higher", "lower"]
    trivial_baseline: str  # it knows nothing, and a version must beat it
    # What an analyst would do, which a version must not trail. No ablation, and none that is told the answer.
    simple_baselines: tuple[str, ...] = ()
    # Settings that change what the metric means. Scores are compared only where they are equal.
    compared_at: tuple[str, ...] = ()
    # The tasks that alone rest on it, if the version may serve its others when this objective fails.
    only_for: tuple[str, ...] = ()
    # The three or four that a report leads with, this objective's first.
    measures: tuple[Measure, ...] = ()

    @property
    def shown(self) -> tuple[Measure, ...]:
        return self.measures or (Measure(self.metric, self.metric),)

    def lead(self, ours: float, theirs: float) -> float:
        """Measure how far `ours` is ahead of `theirs`; negative when behind."""
        return ours - theirs if self.better == "higher" else theirs - ours


@dataclass(frozen=True)
class Task:
    """One way to score. The tables given choose the task, and the first of them is cut into chunks."""

    name: str
    tables: tuple[Table, ...]
    outputs: tuple[Column, ...]
    # Rows that agree on these columns stay in one chunk. All rows agree on one that the input lacks.
    key: tuple[str, ...] = ()
    # The answer is the input's rows, in order, with `outputs` added. Otherwise it is `outputs` alone.
    row_for_row: bool = False


@dataclass(frozen=True)
class Spec:
    title: str
    question: str
    tables: tuple[Table, ...]
    # The settings that shape the dataset and its split. They key its cache and are never swept.
    data_settings: type[Settings]
    settings: type[Settings]  # a subclass of `data_settings`
    objectives: tuple[Objective, ...]  # swept in this order; the first is the primary metric
    tasks: tuple[Task, ...]
    trials: int  # the default, shared among the objectives
    # Those of `settings` that only `Model.predict` reads, so that they can be changed with no retrain.
    # Each is a number, a text or a list of either, as these are what an HTTP request can carry.
    scoring_settings: type[Options] = Options
    outcome: str | None = None  # the column that, once it arrives, shows how earlier scores did
    # Optional tables that hold better evidence, each with the objectives of a run that is given it.
    objectives_with: dict[str, tuple[Objective, ...]] = field(default_factory=dict, hash=False)
    baselines: dict[str, str] = field(default_factory=dict, hash=False)  # plain words for each, by name
    format_version: int = 1  # of the stored `Dataset` and `Model`; see `Migrating`
    has_study: bool = False  # whether `Trainer.study_cases` gives work to fan out
    extra: str | None = None  # the optional install that the model needs; the demo skips such models
