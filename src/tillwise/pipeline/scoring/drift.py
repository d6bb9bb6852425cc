"""Compares scoring inputs with the profile of the training tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tillwise.data.state import State
from tillwise.models.contract import Tables
from tillwise.pipeline.config.options import MonitorOptions
from tillwise.pipeline.training.profile import shares

# Chance alone gives a stability index of about 10 / rows, so fewer rows raise no alarm.
LEAST_ROWS = 200


@dataclass(frozen=True)
class Drift:
    table: str
    column: str
    measure: str  # shift, unknown or missing
    value: float
    usual: float
    alarm: bool

    def __str__(self) -> str:
        place = f"{self.table}.{self.column}"
        if self.measure == "shift":
            return f"{place} is distributed unlike the training data (stability index {self.value:.2f})."
        what = "ids that training never saw" if self.measure == "unknown" else "blanks"
        return f"{place} has {self.value:.0%} {what}, where about {self.usual:.0%} is usual."


def compare(trained: State, tables: Tables, options: MonitorOptions, outcome: str | None) -> list[Drift]:
    """Measure how each column differs from the training profile.

    The outcome is left out: rows to be scored usually lack it.
    """
    found = []
    for name, frame in tables.items():
        for column in frame.columns.drop(outcome, errors="ignore"):
            for measure, (value, usual) in _measures(trained, name, frame[column]).items():
                limit = options.drift_shift if measure == "shift" else options.drift_share
                rows = len(frame) if measure == "missing" else frame[column].count()
                alarm = bool(rows >= LEAST_ROWS and value - usual > limit)
                found.append(Drift(name, column, measure, value, usual, alarm))
    return found


def too_few(table: str, rows: int) -> str | None:
    """Say so if a table is too short to raise any alarm, since silence would read as no drift."""
    if rows >= LEAST_ROWS:
        return None
    return f"{table} has {rows:,} of the {LEAST_ROWS} rows needed: too few to check for drift."


def _measures(trained: State, table: str, values: pd.Series) -> dict[str, tuple[float, float]]:
    measures, filled = {}, values.dropna()
    summary = trained.facts["columns"].get(table, {}).get(values.name)
    if summary:
        measures["missing"] = (float(values.isna().mean()), summary["missing"])
    if filled.empty:
        return measures
    if (ids := trained.frames.get(f"ids_{values.name}")) is not None:
        unknown = pd.Index(ids["id"]).get_indexer(filled) < 0
        measures["unknown"] = (float(unknown.mean()), trained.facts["novelty"][values.name])
    elif summary and "shares" in summary and ("levels" in summary) == (values.dtype.kind != "f"):
        now, then = shares(filled, summary), np.array(summary["shares"])
        measures["shift"] = (float(np.sum((now - then) * np.log(now / then))), 0.0)
    return measures
