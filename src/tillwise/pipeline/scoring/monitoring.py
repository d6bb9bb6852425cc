"""Monitors a scoring run: drift in its inputs, and the accuracy of scores whose outcomes have arrived."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from tillwise.data.state import State
from tillwise.errors import DamagedError, reading_stored
from tillwise.models.contract import Metrics, Tables
from tillwise.models.spec import Task
from tillwise.models.stored import StoredModel
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.options import MonitorOptions
from tillwise.pipeline.scoring.drift import Drift, compare
from tillwise.pipeline.training.trials import finite
from tillwise.tracking.runs import Run, find_runs

LOOK_BACK = 10  # earlier scoring runs whose outcomes are looked for


@dataclass(frozen=True)
class Findings:
    alarms: list[str]
    live: dict[str, Metrics]  # by the name of the scoring run that they judge
    retrain: bool


def monitor(
    name: str,
    run: Run,
    model: StoredModel,
    profile: State,
    task: Task,
    tables: Tables,
    answer: pd.DataFrame | None,
    options: MonitorOptions,
) -> Findings:
    """Log drift and live accuracy. With no `answer`, `tables` may be a sample, which shows only drift."""
    outcome = model.spec.outcome
    drifts = compare(profile, _watched(model, task, tables), options, outcome)
    alarms = [str(drift) for drift in drifts if drift.alarm]
    run.log({}, {_metric_name(drift): drift.value for drift in drifts} | {"drift_alarms": len(alarms)})
    run.tag({"drift": bool(alarms)} | ({"drift.reasons": " ".join(alarms)} if alarms else {}))
    live = {}
    if outcome and answer is not None:
        store = ArtifactStore()
        store.make(_entry(run), lambda folder: answer.to_parquet(folder / "scored.parquet"))
        filled = any(outcome in frame and frame[outcome].notna().any() for frame in tables.values())
        if filled or model.model.shows_outcomes(tables):
            live = _live_accuracy(name, run, model, tables, store)
    return Findings(alarms, live, retrain=bool(alarms) and options.drift_retrain)


def _watched(model: StoredModel, task: Task, tables: Tables) -> Tables:
    """Leave out a ledger's unused columns. Many, such as a delivery date, are blank until later."""
    watched = dict(tables)
    for table in (table for table in task.tables if table.ledger and table.name in tables):
        used = [*(column.name for column in table.columns), *model.model.learned_columns(table.name)]
        watched[table.name] = tables[table.name].filter(used)
    return watched


def _live_accuracy(
    name: str, run: Run, model: StoredModel, tables: Tables, store: ArtifactStore
) -> dict[str, Metrics]:
    """Judge recent scores, and log on the runs that made them, beside the version that earned it."""
    alike = find_runs(f"{name}_score", {"synthetic": run.tags["synthetic"]})
    found = {}
    for scoring in islice((each for each in alike if store.has(_entry(each))), LOOK_BACK + 1):
        try:
            with store.open(_entry(scoring)) as folder, reading_stored():
                scored = pd.read_parquet(Path(folder, "scored.parquet"))
        except DamagedError:  # only a copy, and it cannot be made again
            scoring.tag({"live_accuracy": "Not measured: the copy of these scores was damaged."})
            store.remove(_entry(scoring))
            continue
        if metrics := finite(model.model.live_accuracy(scoring.tags["task"], scored, tables)):
            scoring.log({}, {f"live_{metric}": value for metric, value in metrics.items()})
            found[scoring.tags["mlflow.runName"]] = metrics
    return found


def _entry(run: Run) -> str:
    return f"scores/{run.id}"


def _metric_name(drift: Drift) -> str:
    return f"drift_{drift.measure}/{drift.table}." + re.sub(r"\W", "_", drift.column)[:120]
