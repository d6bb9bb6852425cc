"""Wraps a stored model in MLflow's model format, with its tasks, settings and requirements declared."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from tillwise.models.kinds import spec_of
from tillwise.models.spec import Spec, Task
from tillwise.models.stored import Manifest, load_example, read_manifest
from tillwise.settings import pick
from tillwise.tracking import serving
from tillwise.tracking.request_rows import nest
from tillwise.tracking.requirements import add_wheel, requirements

_PARAM_TYPES = {"number": "double", "integer": "long", "string": "string", "boolean": "boolean"}


def save_pyfunc(model: Path, target: Path) -> None:
    manifest = read_manifest(model)
    spec = spec_of(manifest.kind)
    examples = {task.name: load_example(model, task)[0] for task in spec.tasks}
    # We write a request for each task below, where MLflow's own example has room for one.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    with requirements(manifest.kind) as lines:
        mlflow.pyfunc.save_model(
            str(target),
            loader_module=serving.__name__,
            data_path=str(model),
            signature=_signature(spec, manifest),
            pip_requirements=lines,
            metadata={"tasks": {task.name: _describe(task) for task in spec.tasks}},
        )
    add_wheel(target)
    for task in spec.tasks:
        request = {
            "dataframe_records": nest(task, examples[task.name]),
            "params": {"task": task.name},
        }
        (target / f"request_{task.name}.json").write_text(json.dumps(request), encoding="utf-8")


def _signature(spec: Spec, manifest: Manifest) -> ModelSignature:
    """Declare no inputs, and leave them to our reader.

    MLflow would silently drop any column that was not named in just that spelling, and refuse 17850 as an id.
    """
    task = ParamSpec("task", "string", spec.tasks[0].name)
    return ModelSignature(params=ParamSchema([task, *_params(spec, manifest)]))


def _params(spec: Spec, manifest: Manifest) -> Iterator[ParamSpec]:
    """Declare the settings that a request may change, with training's values as their defaults."""
    schemas = spec.scoring_settings.model_json_schema()["properties"]
    for name, value in pick(spec.scoring_settings, manifest.settings):
        schema = schemas[name].get("anyOf", [schemas[name]])[0]
        shape = (-1,) if schema["type"] == "array" else None
        yield ParamSpec(name, _PARAM_TYPES[schema.get("items", schema)["type"]], value, shape)


def _describe(task: Task) -> dict[str, dict[str, str]]:
    tables = {table.name: table.columns for table in task.tables} | {"outputs": task.outputs}
    return {
        name: {column.name: column.kind + ("?" if column.optional else "") for column in columns}
        for name, columns in tables.items()
    }
