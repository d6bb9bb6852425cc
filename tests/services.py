"""Real servers for tests, each in a temporary folder and on a free loopback port."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import botocore.config
import botocore.exceptions
import botocore.session
import psycopg
import pytest

TOOLS = Path(__file__).parents[1] / "build" / "tools" / "bin"
HOST = "127.0.0.1"


@dataclass(frozen=True)
class Postgres:
    port: int
    user: str = "tillwise"
    password: str = "s3cr3t-pw"

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{quote(self.password, safe='')}@{HOST}:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        """Run and commit `sql`, and return its rows if it has any."""
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None


@dataclass(frozen=True)
class S3:
    endpoint: str
    bucket: str = "tillwise"
    key: str = "test-key"
    secret: str = "test-secret"

    @property
    def environment(self):
        """Points boto3, s3fs and MLflow at this server and at nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "MLFLOW_S3_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_SESSION_TOKEN": "",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": HOST,
        }

    def client(self):
        return botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            config=botocore.config.Config(retries={"max_attempts": 0}, proxies={}),
        )


@contextmanager
def postgres():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    programs = _program("initdb", "apt-get install postgresql", *installed).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    server = Postgres(*free_ports(1))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(server.password)
        if user:
            shutil.chown(folder, user)
        login = [f"--username={server.user}", "--pwfile=password", "--auth=scram-sha-256"]
        create = [programs / "initdb", "-D", "data", "--no-sync", "--encoding=UTF8", "--no-locale", *login]
        subprocess.run(create, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        serve = [programs / "postgres", "-D", "data", "-F", "-h", HOST, "-p", str(server.port), "-k", ""]
        with _running(serve, folder, lambda: server.execute("SELECT 1"), signal.SIGINT, user):
            yield server


@contextmanager
def s3():
    """SeaweedFS, with one empty bucket. A write in its first 15 seconds may wait for its volumes."""
    program = _program("weed", "micromamba create -p build/tools -c conda-forge seaweedfs", TOOLS)
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    server = S3(f"http://{HOST}:{ports['s3.port']}")
    client = server.client()

    def make_bucket():
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=server.bucket)
        client.put_object(Bucket=server.bucket, Key="ready", Body=b"1")
        client.delete_object(Bucket=server.bucket, Key="ready")

    with tempfile.TemporaryDirectory() as folder:
        credentials = [{"accessKey": server.key, "secretKey": server.secret}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = {
            **ports,
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        serve = [program, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        with _running(serve, folder, make_bucket, signal.SIGKILL):
            yield server


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _program(name, install, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed: {install}")
    return Path(found)


@contextmanager
def _running(command, folder, probe, stop, user=None):
    """Keep a server up, from the moment that `probe` first succeeds."""
    log = Path(folder, "server.log")
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, user=user, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                probe()
                break
            except (psycopg.Error, botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.2)
        yield
    finally:
        process.send_signal(stop)
        process.wait()
