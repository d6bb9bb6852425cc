"""Runs the embedded stack, Airflow and MLflow on SQLite and loopback only, and the demo on it."""

import json
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import Timeout

from tillwise import workspace
from tillwise.errors import InputError
from tillwise.models.kinds import BUILT_IN
from tillwise.orchestration.airflow.page import PLUGINS_FOLDER
from tillwise.orchestration.deploy.api import AirflowApi, answers
from tillwise.orchestration.deploy.processes import LOOPBACK, Processes, check_free
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.pipeline.locks import local_lock
from tillwise.progress import Progress
from tillwise.tracking import QUIET_MLFLOW

START_SECONDS = 300
# Nobody is there to approve a second demo, and a synthetic version never displaces a real one.
DEMO_CONF = {"sample_shop": True, "promotion": "auto", "sample_scale": 0.5}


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
    environment = _environment(airflow_port, mlflow_url)
    with only_stack(), Processes(workspace.folder("logs")) as processes:
        migrated = workspace.folder("airflow") / f"migrated-{version('apache-airflow-core')}"
        if not migrated.exists():
            processes.start("airflow-migrate", _airflow("db migrate"), environment)
        processes.start("mlflow", _mlflow_command(mlflow_port), environment, cwd=_declare_mlflow_app())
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


def _declare_mlflow_app() -> Path:
    """Write the entry point by which `--app-name` finds our app. Returns the folder to run MLflow from."""
    declared = workspace.folder("mlflow/app/tillwise_mlflow_app-0.dist-info")
    (declared / "METADATA").write_text("Name: tillwise-mlflow-app\nVersion: 0\n", encoding="utf-8")
    entry_point = "[mlflow.app]\ntillwise = tillwise.tracking.ui:app\n"
    (declared / "entry_points.txt").write_text(entry_point, encoding="utf-8")
    return declared.parent


def _password_file() -> Path:
    return workspace.folder("airflow") / "passwords.json"


def _admin_password() -> str:
    """Made here, because the file that Airflow would make is readable by everyone."""
    path = _password_file()
    if not path.exists() or not path.stat().st_size:
        path.touch(mode=0o600)
        path.write_text(json.dumps({"admin": secrets.token_hex(10)}), encoding="utf-8")
    return json.loads(path.read_bytes())["admin"]


def loopback() -> str:
    return LOOPBACK


def _environment(airflow_port: int, mlflow_url: str) -> dict[str, str]:
    home, threads = workspace.folder("airflow"), str(max(1, (os.cpu_count() or 1) // 2))
    adjustable = {
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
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
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(_password_file()),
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


def train_samples(stack: Stack, progress: Progress) -> dict[str, tuple[bool, str]]:
    """Run the training DAGs but those of plugins and extras. Tell if each succeeded, and where to look."""
    airflow = stack.airflow
    configs = {model: load_config(model) for model in model_names()}
    models = [model for model, each in configs.items() if each.kind in BUILT_IN and not each.spec.extra]
    runs = {model: airflow.trigger(f"{model}_train", DEMO_CONF) for model in models}
    ended: dict[str, bool] = {}

    def all_ended() -> bool:
        for model in runs.keys() - ended.keys():
            if (state := airflow.state(runs[model])) in ("success", "failed"):
                ended[model] = state == "success"
        progress("Training the models on the sample shop", len(ended), len(runs))
        return len(ended) == len(runs)

    stack.processes.wait_until(all_ended, "the DAGs", pause=2)
    outcomes = {}
    for model, run in runs.items():
        if ended[model]:
            outcomes[model] = (
                True,
                airflow.call("GET", f"{run}/taskInstances/register/links")["extra_links"]["Report"],
            )
        else:
            outcomes[model] = False, f"{airflow.url}/{run.replace('dagRuns', 'runs')}"
    return outcomes
