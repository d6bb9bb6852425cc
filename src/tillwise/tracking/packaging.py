"""Wraps a stored model in MLflow's model format, with its tasks, settings and requirements declared."""

import json
import warnings
from pathlib import Path

import mlflow.pyfunc

from tillwise.models.kinds import spec_of
from tillwise.models.spec import Task
from tillwise.models.stored import load_example, read_manifest
from tillwise.tracking import serving
from tillwise.tracking.request_rows import nest
from tillwise.tracking.requirements import add_wheel, requirements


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
            signature=serving.signature(manifest),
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


def _describe(task: Task) -> dict[str, dict[str, str]]:
    tables = {table.name: table.columns for table in task.tables} | {"outputs": task.outputs}
    return {
        name: {column.name: column.kind + ("?" if column.optional else "") for column in columns}
        for name, columns in tables.items()
    }
