"""A stored model as an MLflow pyfunc, for `mlflow models serve` and `mlflow.pyfunc.load_model`.

Registered versions name this module as their loader, so it must stay where it is.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from tillwise.data.schema import Table
from tillwise.errors import InputError, suggest
from tillwise.models.contract import Tables
from tillwise.models.spec import Task
from tillwise.models.stored import StoredModel


@dataclass(frozen=True)
class Served:
    model: StoredModel

    def predict(self, rows: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        tasks = {task.name: task for task in self.model.spec.tasks}
        name = (params or {}).get("task") or next(iter(tasks))
        try:
            if name not in tasks:
                raise InputError(f"There is no task '{name}'. {suggest(name, tasks)}")
            answer = self.model.with_settings(params or {}).score(unnest(tasks[name], rows))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        # MLflow would write NaN, which is not JSON.
        for column in answer.columns[answer.isna().any()]:
            answer[column] = answer[column].astype(object).where(answer[column].notna(), None)
        return answer


def unnest(task: Task, rows: pd.DataFrame) -> Tables:
    """Split a request into the task's tables.

    A request is one frame, so each further table is an array of records in a column of its name.

    Its records belong to the row that holds them: they take that row's key, where the table has one.
    """
    nested = [table for table in task.tables[1:] if table.name in rows]
    tables = {task.tables[0].name: rows.drop(columns=[table.name for table in nested])}
    for table in nested:
        inherited = _inherited(task, table, rows)
        records = {}
        for position, cell in enumerate(rows[table.name]):
            if not isinstance(cell, list | np.ndarray):
                if pd.isna(cell):
                    continue
                raise InputError(f"Row {position + 1}: {table.name} must be an array of objects.")
            key = {name: rows[name].iloc[position] for name in inherited}
            # Rows may each repeat a record that they share. Within one row, a repeat is meant.
            repeats: dict[str, int] = {}
            for record in cell:
                text = json.dumps(key | record, sort_keys=True, default=str)
                repeats[text] = repeats.get(text, 0) + 1
                records[text, repeats[text]] = key | record
        if records:
            tables[table.name] = pd.DataFrame(list(records.values()))
    return tables


def nest(task: Task, tables: Tables) -> list[dict[str, Any]]:
    """Return the records of a request for `tables`, as `unnest` reads them."""
    first, *others = (table for table in task.tables if table.name in tables)
    rows = _records(tables[first.name])
    for table in others:
        inherited = _inherited(task, table, tables[first.name])
        holders = {tuple(row[name] for name in inherited): row for row in reversed(rows)}
        for record in _records(tables[table.name]):
            owners = [
                row
                for key, row in holders.items()
                if all(record.get(name) in (None, value) for name, value in zip(inherited, key, strict=True))
            ]
            for row in owners or rows[: table.ledger]:  # any customer's lines add to a product's record
                row.setdefault(table.name, []).append(record)
    return rows


def _inherited(task: Task, table: Table, rows: pd.DataFrame) -> list[str]:
    # A ledger's records are of other orders than the one that holds them.
    columns = [column for column in table.columns if not (table.ledger and column.optional)]
    return [column.name for column in columns if column.name in task.key and column.name in rows]


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))


def _load_pyfunc(path: str) -> Served:
    return Served(StoredModel.load(Path(path)))
