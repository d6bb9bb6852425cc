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
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from tillwise.errors import InputError, suggest
from tillwise.models.kinds import spec_of
from tillwise.models.spec import Spec
from tillwise.models.stored import Manifest, StoredModel
from tillwise.settings import pick
from tillwise.tracking.request_rows import as_frame, from_csv, unnest

_PARAM_TYPES = {"number": "double", "integer": "long", "string": "string", "boolean": "boolean"}


@dataclass(frozen=True)
class Served:
    model: StoredModel

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        tasks = {task.name: task for task in self.model.spec.tasks}
        name = (params or {}).get("task") or next(iter(tasks))
        with _refusing():
            if name not in tasks:
                raise InputError(f"There is no task '{name}'. {suggest(name, tasks)}")
            task, rows = tasks[name], as_frame(rows)
            tables = unnest(task, rows, self.model.manifest.headers(task.tables[0]))
            answer = self.model.with_settings(params or {}).score(tables)
        # MLflow would write NaN, which is not JSON.
        for column in answer.columns[answer.isna().any()]:
            answer[column] = answer[column].astype(object).where(answer[column].notna(), None)
        return answer


def signature(manifest: Manifest) -> ModelSignature:
    """Declare no inputs, and leave them to our reader.

    MLflow would silently drop any column that was not named in just that spelling, and refuse 17850 as an id.
    """
    spec = spec_of(manifest.kind)
    task = ParamSpec("task", "string", spec.tasks[0].name)
    return ModelSignature(params=ParamSchema([task, *_params(spec, manifest)]))


def _params(spec: Spec, manifest: Manifest) -> Iterator[ParamSpec]:
    """Declare the settings that a request may change, with training's values as their defaults."""
    schemas = spec.scoring_settings.model_json_schema()["properties"]
    for name, value in pick(spec.scoring_settings, manifest.settings):
        schema = schemas[name].get("anyOf", [schemas[name]])[0]
        shape = (-1,) if schema["type"] == "array" else None
        yield ParamSpec(name, _PARAM_TYPES[schema.get("items", schema)["type"]], value, shape)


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
    model = StoredModel.load(Path(path))
    # The signature that release 0.1.0 stored names the inputs and no settings, so MLflow would drop the rest
    # of a request in silence. It has no hook for this, and so we reach into its `load_model`.
    if Model.load(Path(path).parents[1]).get_input_schema() is not None:
        sys._getframe(1).f_locals["model_meta"].signature = signature(model.manifest)
    return Served(model)
