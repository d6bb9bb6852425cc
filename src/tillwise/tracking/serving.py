"""A stored model as an MLflow pyfunc, for `mlflow models serve` and `mlflow.pyfunc.load_model`.

Registered versions name this module as their loader, so it must stay where it is.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from tillwise.errors import InputError, suggest
from tillwise.models.stored import StoredModel
from tillwise.tracking.request_rows import as_frame, from_csv, unnest


@dataclass(frozen=True)
class Served:
    model: StoredModel
    names_inputs: bool = False  # whether its signature does, so that MLflow drops all other columns

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        tasks = {task.name: task for task in self.model.spec.tasks}
        name = (params or {}).get("task") or next(iter(tasks))
        with _refusing():
            if name not in tasks:
                raise InputError(f"There is no task '{name}'. {suggest(name, tasks)}")
            task, rows = tasks[name], as_frame(rows)
            if self.names_inputs and rows.columns.empty:
                names = ", ".join(column.name for column in task.tables[0].columns)
                raise InputError(
                    f"The request has no column that this version knows. Spell them as: {names}."
                )
            tables = unnest(task, rows, self.model.manifest.headers(task.tables[0]))
            answer = self.model.with_settings(params or {}).score(tables)
        # MLflow would write NaN, which is not JSON.
        for column in answer.columns[answer.isna().any()]:
            answer[column] = answer[column].astype(object).where(answer[column].notna(), None)
        return answer


@contextmanager
def _refusing() -> Iterator[None]:
    """Answer bad input with status 400."""
    try:
        yield
    except InputError as error:
        raise MlflowException.invalid_parameter_value(str(error)) from None


def _keep_csv_as_text() -> None:
    """In MLflow's scoring server, replace the CSV parser, whose guess at types turns the id 007 into 7.

    MLflow has no setting for this. A model is not told that a request was CSV, so it could not even refuse.
    """
    if not (server := sys.modules.get("mlflow.pyfunc.scoring_server")):
        return

    def parse_csv_input(csv_input: IO[str] | str, schema: object = None) -> pd.DataFrame:
        # `mlflow models predict` gives a path.
        body = Path(csv_input).read_bytes() if isinstance(csv_input, str) else csv_input.read().encode()
        with _refusing():
            return from_csv(body)

    vars(server)["parse_csv_input"] = parse_csv_input


def _load_pyfunc(path: str) -> Served:
    _keep_csv_as_text()
    packaged = Model.load(Path(path).parents[1])
    return Served(StoredModel.load(Path(path)), packaged.get_input_schema() is not None)
