"""Runs `tillwise up` or `tillwise demo` as a user would, and checks how it leaves the machine."""

import os
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import psutil

from tests.services import free_ports
from tillwise.orchestration.deploy.api import AirflowApi

ENDED = ("success", "failed", "skipped", "upstream_failed")


@dataclass
class Stack:
    process: subprocess.Popen
    environment: dict
    output: Path
    airflow: AirflowApi = None
    mlflow_url: str = ""

    def until(self, probe, seconds=900, pause=0.25):
        deadline = time.monotonic() + seconds
        while not (found := probe()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output.read_text()
            time.sleep(pause)
        return found

    def printed(self, pattern):
        return self.until(lambda: re.search(pattern, self.output.read_text()))

    def tasks(self, run):
        return {
            task["task_id"]: task
            for task in self.airflow.call("GET", f"{run}/taskInstances")["task_instances"]
        }

    def reach(self, run, task, state):
        def arrived():
            now = self.airflow.call("GET", f"{run}/taskInstances/{task}")["state"]
            assert now == state or now not in ENDED, self.logs(run)[-6000:]
            return now == state

        self.until(arrived)

    def finish(self, run, expected="success"):
        state = self.until(lambda: {self.airflow.state(run)} & {"success", "failed"})
        assert state == {expected}, self.logs(run)[-6000:]

    def logs(self, run, task="*"):
        _, dag, _, run_id = map(unquote, run.split("/"))
        folder = Path(
            self.environment["TILLWISE_HOME"], "airflow", "logs", f"dag_id={dag}", f"run_id={run_id}"
        )
        return "".join(
            path.read_text()
            for path in sorted(folder.rglob(f"task_id={task}/**/*.log"), key=os.path.getmtime)
        )

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def running(command, folder, stop, settings=None):
    airflow_port, mlflow_port = free_ports(2)
    environment = os.environ | {
        "TILLWISE_HOME": str(folder / "home"),
        "TILLWISE_MODELS": str(folder / "models"),
        "TILLWISE_AIRFLOW_PORT": str(airflow_port),
        "TILLWISE_MLFLOW_PORT": str(mlflow_port),
        **(settings or {}),
    }
    with (folder / "output.txt").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    stack, family = Stack(process, environment, folder / "output.txt"), []
    try:
        stack.airflow = AirflowApi(*stack.printed(r"Airflow +(\S+) +user: (\S+) +password: (\S+)\n").groups())
        stack.mlflow_url = stack.printed(r"MLflow +(http://[\d.:]+)/")[1]
        yield stack
        family = stack.family()
    finally:
        process.send_signal(stop)
        assert process.wait(120) == 0, stack.output.read_text()
    assert family
    for member in family:
        with suppress(psutil.NoSuchProcess):
            assert not member.is_running() or member.status() == psutil.STATUS_ZOMBIE, member
