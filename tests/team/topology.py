"""Runs the services of docker/compose.yaml as native processes.

Commands, settings, configuration files, start order and health checks all come from that file. Only places
change: each host and port becomes a free one on loopback, and each container gets a folder of its own.
PostgreSQL alone is started another way, since its image's script is what makes the cluster.
"""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

import tillwise
from tests import services
from tests.services import HOST
from tests.team.compose import make_secrets, project
from tillwise.orchestration.deploy.api import AirflowApi
from tillwise.orchestration.deploy.processes import Processes

PATIENCE = 600
_PORTS = ("6379", "8333", "5000", "8080", "8974", "no log server")
_S3_INNER_PORTS = [
    "s3.port.grpc",
    *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
]


class Topology:
    def __init__(self, folder, postgres, ports, processes, choices):
        self.folder, self.processes = folder, processes
        self.secrets = make_secrets(folder / ".env", **choices)
        self.project = project(folder / ".env")
        password = self.project["services"]["postgres"]["environment"]["POSTGRES_PASSWORD"]
        postgres.execute(f"ALTER USER {postgres.user} PASSWORD '{password}'")
        self.postgres = services.Postgres(postgres.port, postgres.user, password)
        self.ports = ports | {"5432": postgres.port}
        self.started = {"postgres"}
        self.admin_password = self.secrets["TILLWISE_ADMIN_PASSWORD"]
        self.airflow = AirflowApi(f"http://{HOST}:{self.ports['8080']}", "admin", self.admin_password)
        self.mlflow_url = f"http://{HOST}:{self.ports['5000']}"
        self.s3 = services.S3(
            f"http://{HOST}:{self.ports['8333']}", key="tillwise", secret=self.secrets["TILLWISE_S3_KEY"]
        )

    def up(self, *names):
        """As `docker compose up` would: each starts once those that it depends on are ready."""
        waiting = self._with_dependencies(names) - self.started

        def start_what_can():
            for service in sorted(waiting):
                if all(self._ready(*need) for need in self._needs(service).items()):
                    for container in self.containers(service):
                        self.start(service, container)
                    if self.project["services"][service].get("restart") == "no":
                        self.processes.finish(service)
                    waiting.remove(service)
                    self.started.add(service)
            return not waiting

        self.until(start_what_can, f"{names} to start")

    def until(self, probe, what, pause=0.5):
        """Fails as soon as a server stops."""
        self.processes.wait_until(probe, what, PATIENCE, pause)

    def containers(self, service):
        replicas = self.project["services"][service].get("deploy", {}).get("replicas")
        return [f"{service}-{number + 1}" for number in range(replicas)] if replicas else [service]

    def start(self, service, container):
        described = self.project["services"][service]
        for config in described.get("configs", []):
            file = Path(self._native(config["target"], service, container))
            file.parent.mkdir(parents=True, exist_ok=True)
            content = self.project["configs"][config["source"]]["content"]
            file.write_text(self._native(content, service, container))
        command = self._command(service, container, described["command"])
        # What a container's own network and name would have kept apart.
        if service == "s3":
            command += [f"-{name}={self.ports[name]}" for name in _S3_INNER_PORTS]
        if "celery" in command:
            command += ["--celery-hostname", container]
        self.processes.start(container, command, self.environment(service, container), self.home(container))

    def run(self, *command, service="cli", cwd=None):
        """As `docker compose run` would."""
        return subprocess.run(
            self._command(service, service, []) + list(map(str, command)),
            env=self.environment(service, service),
            cwd=cwd or self.home(service),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def healthy(self, service, container=None):
        container = container or service
        how, *words = self.project["services"][service]["healthcheck"]["test"]
        command = [self._native(word, service, container) for word in words]
        command = ["sh", "-c", *command] if how == "CMD-SHELL" else command
        environment = self.environment(service, container)
        return not subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE).returncode

    def family(self, container):
        root = psutil.Process(self.processes.running[container].pid)
        return [root, *root.children(recursive=True)]

    def freeze(self, container):
        """Returns its processes. Any that were born while their parents were being stopped are among them."""
        frozen = []
        while moving := [process for process in self.family(container) if process not in frozen]:
            for process in moving:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            frozen += moving
        return frozen

    def kill(self, container):
        """As if its machine had lost power."""
        for process in self.freeze(container):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.processes.running.pop(container).wait()

    def home(self, container):
        (home := self.folder / container).mkdir(exist_ok=True)
        return home

    def environment(self, service, container):
        (scratch := self.home(container) / "tmp").mkdir(exist_ok=True)
        described = self.project["services"][service].get("environment", {})
        return {name: self._native(value, service, container) for name, value in described.items()} | {
            "PATH": os.pathsep.join(
                [str(Path(sys.executable).parent), str(services.TOOLS), os.environ["PATH"]]
            ),
            "HOME": str(self.home(container)),
            "TMPDIR": str(scratch),
            "LANG": "C.UTF-8",
            "HOSTNAME": container,
            "TILLWISE_WORKER": container,
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(Path(tillwise.__file__).parents[1]),  # the code under test, wherever it is
            # For a log that is not in the bucket, Airflow asks the task's host.
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "tillwise.orchestration.deploy.environment.loopback",
            "AIRFLOW__LOGGING__WORKER_LOG_SERVER_PORT": str(self.ports["no log server"]),
        }

    def _command(self, service, container, words):
        entrypoint = self.project["services"][service]["entrypoint"] or []
        return [self._native(word, service, container) for word in (*entrypoint, *words)]

    def _native(self, text, service, container):
        described = self.project["services"][service]
        places = {
            config["target"]: self.home(container) / Path(config["target"]).name
            for config in described.get("configs", [])
        }
        for volume in described.get("volumes", []):
            bound = volume["type"] == "bind"
            places[volume["target"]] = volume["source"] if bound else self.home(container)
        hosts = "|".join(map(re.escape, self.project["services"]))
        text = re.sub(rf"\b(?:{hosts})(?=:\d{{4}}\b)|0\.0\.0\.0", HOST, text)
        text = re.sub(r"(?<![\w-])\d{4}\b", lambda port: str(self.ports.get(port[0], port[0])), text)
        return re.sub(r"(?<![^\s=])/[\w/.]+", lambda path: str(places.get(path[0], path[0])), text)

    def _needs(self, service):
        needs = self.project["services"][service].get("depends_on", {})
        return {name: need["condition"] for name, need in needs.items()}

    def _with_dependencies(self, names):
        return set(names).union(*(self._with_dependencies(self._needs(name)) for name in names))

    def _ready(self, service, condition):
        return service in self.started and (condition != "service_healthy" or self.healthy(service))


@contextmanager
def _reserved_port():
    """Bound but not listening: our server can take it a minute from now, and nobody else is handed it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


@contextmanager
def topology(folder, models, **choices):
    """Only PostgreSQL is up at first. `models` maps names to the contents of their config.yaml."""
    for name, config in models.items():
        (folder / "models" / name).mkdir(parents=True)
        (folder / "models" / name / "config.yaml").write_text(json.dumps(config))
    (folder / "logs").mkdir()
    with ExitStack() as stack:
        postgres = stack.enter_context(services.postgres())
        ports = {name: stack.enter_context(_reserved_port()) for name in (*_PORTS, *_S3_INNER_PORTS)}
        processes = stack.enter_context(Processes(folder / "logs"))
        yield Topology(folder, postgres, ports, processes, choices | {"TILLWISE_MODELS": folder / "models"})
