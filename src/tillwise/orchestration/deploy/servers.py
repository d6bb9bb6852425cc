"""Runs the embedded stack, Airflow and MLflow on SQLite and loopback only."""

import json
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version

from filelock import Timeout

from tillwise import workspace
from tillwise.errors import InputError
from tillwise.orchestration.deploy.api import AirflowApi, answers
from tillwise.orchestration.deploy.environment import (
    START_SECONDS,
    declare_mlflow_app,
    embedded_environment,
    password_file,
)
from tillwise.orchestration.deploy.processes import LOOPBACK, Processes, check_free
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.pipeline.locks import local_lock


@dataclass(frozen=True)
class Stack:
    airflow: AirflowApi
    mlflow_url: str
    processes: Processes


@contextmanager
def embedded_stack(airflow_port: int, mlflow_port: int) -> Iterator[Stack]:
    if workspace.tracking_server():
        raise InputError("TILLWISE_TRACKING_URI names a team's servers. Unset it to start your own.")
    if airflow_port == mlflow_port:
        raise InputError(f"Airflow and MLflow cannot share port {airflow_port}.")
    check_free(airflow_port, "Airflow")
    check_free(mlflow_port, "MLflow")
    for model in model_names():
        load_config(model)
    airflow = AirflowApi(f"http://{LOOPBACK}:{airflow_port}", "admin", _admin_password())
    mlflow_url = f"http://{LOOPBACK}:{mlflow_port}"
    environment = embedded_environment(airflow_port, mlflow_url)
    with only_stack(), Processes(workspace.folder("logs")) as processes:
        migrated = workspace.folder("airflow") / f"migrated-{version('apache-airflow-core')}"
        if not migrated.exists():
            processes.start("airflow-migrate", _airflow("db migrate"), environment)
        app = declare_mlflow_app(workspace.folder("mlflow/app"), "tillwise", "tillwise.tracking.ui:app")
        processes.start("mlflow", _mlflow_command(mlflow_port), environment, cwd=app)
        if not migrated.exists():
            processes.finish("airflow-migrate")
            migrated.touch()
        scheduler = _airflow("scheduler --skip-serve-logs")
        processes.start("airflow-scheduler", scheduler, environment)
        # Not `airflow standalone`, whose log servers listen on every interface.
        for name in ("api-server", "dag-processor"):
            processes.start(f"airflow-{name}", _airflow(name), environment)
        processes.wait_until(lambda: answers(f"{mlflow_url}/health"), "MLflow", START_SECONDS)
        processes.wait_until(lambda: answers(f"{airflow.url}/api/v2/version"), "Airflow", START_SECONDS)
        wanted = {f"{model}_train" for model in model_names()}
        processes.wait_until(lambda: wanted <= airflow.dag_ids(), "Airflow to read the DAGs", START_SECONDS)
        yield Stack(airflow, mlflow_url, processes)


@contextmanager
def only_stack() -> Iterator[None]:
    try:
        held = local_lock("up").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Tillwise is already up on {workspace.home()}. Stop that one first.") from None
    with held:
        yield


def _command(words: str) -> list[str]:
    return [sys.executable, "-m", *words.split()]


def _airflow(words: str) -> list[str]:
    return _command(f"tillwise.orchestration.deploy.launch {words}")


def _mlflow_command(port: int) -> list[str]:
    from tillwise.tracking.database import artifact_root, embedded_uri

    return [
        *_command(f"mlflow server --host {LOOPBACK} --port {port} --workers 1 --no-serve-artifacts"),
        *("--app-name", "tillwise"),
        *("--backend-store-uri", embedded_uri(workspace.folder("mlflow"))),
        *("--default-artifact-root", artifact_root().as_uri()),
    ]


def _admin_password() -> str:
    """Made here, because the file that Airflow would make is readable by everyone."""
    path = password_file()
    if not path.exists() or not path.stat().st_size:
        path.touch(mode=0o600)
        path.write_text(json.dumps({"admin": secrets.token_hex(10)}), encoding="utf-8")
    return json.loads(path.read_bytes())["admin"]
