"""The settings that Airflow and MLflow are started with."""

import os
import sys
from pathlib import Path

from tillwise import workspace
from tillwise.orchestration.airflow.page import PLUGINS_FOLDER
from tillwise.orchestration.deploy.processes import LOOPBACK
from tillwise.tracking import QUIET_MLFLOW

START_SECONDS = 300


def password_file() -> Path:
    return workspace.folder("airflow") / "passwords.json"


def loopback() -> str:
    return LOOPBACK


def embedded_environment(airflow_port: int, mlflow_url: str) -> dict[str, str]:
    home, threads = workspace.folder("airflow"), str(max(1, (os.cpu_count() or 1) // 2))
    adjustable = {
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0",  # our executor does the idling
        # Tasks share the cores with the servers and each other, and starved threads wait on one another.
        "OMP_NUM_THREADS": threads,
        "NUMBA_NUM_THREADS": threads,
    }
    # These win over the user's own Airflow variables. Paths are given each time, so the workspace can move.
    fixed = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW_CONFIG": str(home / "airflow.cfg"),
        "AIRFLOW__API__HOST": LOOPBACK,
        "AIRFLOW__API__PORT": str(airflow_port),
        "AIRFLOW__API__BASE_URL": f"http://{LOOPBACK}:{airflow_port}",
        "AIRFLOW__CORE__EXECUTOR": "tillwise.orchestration.deploy.executor.Executor",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": f"{__name__}.loopback",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(password_file()),
        # Airflow's processes wait for each other's writes, which on a busy machine take over SQLite's 5 s.
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": workspace.sqlite_url(home / "airflow.db") + "?timeout=60",
        "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(home / "logs"),
        "AIRFLOW__LOGGING__DAG_PROCESSOR_CHILD_PROCESS_LOG_DIRECTORY": str(home / "logs" / "dag_processor"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "TILLWISE_HOME": str(workspace.home()),
        "TILLWISE_MLFLOW_URL": mlflow_url,
        "TILLWISE_MODELS": str(workspace.models_folder()),
        "no_proxy": ",".join(
            filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), LOOPBACK])
        ),
    }
    return adjustable | dict(os.environ) | common_environment() | fixed


def common_environment() -> dict[str, str]:
    """Return what Airflow and MLflow need of their environment, embedded or in a team."""
    return {
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__DAGS_FOLDER": str(workspace.shipped("dags")),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(PLUGINS_FOLDER),
        # One file makes every DAG. With 50 models on a busy machine, reading it outlasts Airflow's 50 s.
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": str(START_SECONDS),
        "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": str(START_SECONDS),
        # A task hears that it was stopped at its next heartbeat, by default up to 5 s later.
        # The second value keeps its patience with the API as it was.
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
        "AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS": "15",
        # Without these two, the MLflow server takes 2.6 GB in place of 440 MB.
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        **QUIET_MLFLOW,
    }


def declare_mlflow_app(folder: Path, name: str, app: str) -> Path:
    """Write the entry point by which `--app-name` finds an app, once `folder` is on Python's path."""
    (declared := folder / "tillwise_mlflow_app-0.dist-info").mkdir(parents=True, exist_ok=True)
    (declared / "METADATA").write_text("Name: tillwise-mlflow-app\nVersion: 0\n", encoding="utf-8")
    (declared / "entry_points.txt").write_text(f"[mlflow.app]\n{name} = {app}\n", encoding="utf-8")
    return folder
