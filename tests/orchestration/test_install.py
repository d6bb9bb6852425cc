"""The package works away from its checkout."""

import shutil
import signal
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.orchestration.stack import running
from tests.support import SEGMENTS
from tillwise.models.kinds import kinds

pytestmark = pytest.mark.servers


def test_an_install_from_git_runs_the_demo_and_stops_on_sigterm(tmp_path, pytestconfig):
    repository = tmp_path / "repository"
    for name in ("src", "dags", "models"):
        shutil.copytree(
            pytestconfig.rootpath / name, repository / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(pytestconfig.rootpath / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init --quiet", "add .", "commit --quiet --message=test"):
        subprocess.run([*git, *command.split()], check=True)

    # The new environment borrows the libraries of this one, but has its own Tillwise, built as a wheel.
    uv, environment = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "environment"
    subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--python", environment, "--no-deps", f"git+{repository.as_uri()}"],
        check=True,
    )
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(
        site.getsitepackages()[0]
    )
    shutil.rmtree(repository)

    tillwise = environment / "bin" / "tillwise"
    subprocess.run([tillwise, "init", tmp_path / "shipped"], check=True)
    assert sorted(path.name for path in (tmp_path / "shipped").iterdir()) == kinds()
    shutil.copytree(tmp_path / "shipped" / SEGMENTS, tmp_path / "models" / SEGMENTS)
    with running([tillwise, "demo"], tmp_path, signal.SIGTERM) as stack:
        stack.printed("Press Ctrl-C")
        assert f"{SEGMENTS}: report at {stack.mlflow_url}" in stack.output.read_text()
        (dag,) = stack.airflow.call("GET", f"dags?dag_id_pattern={SEGMENTS}_train")["dags"]
        assert Path(dag["fileloc"]).is_relative_to(environment)
