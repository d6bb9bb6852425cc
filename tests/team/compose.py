"""Reads docker/compose.yaml as Docker would."""

import json
import os
import subprocess
from pathlib import Path

from tests.services import TOOLS

DOCKER = Path(__file__).parents[2] / "docker"


def make_secrets(env_file, **choices):
    """A first start's .env file, and its values."""
    with env_file.open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in choices.items())
    subprocess.run([DOCKER / "make-secrets", env_file], check=True)
    return dict(line.split("=", 1) for line in env_file.read_text().splitlines())


def compose(env_file, *arguments, files=("compose.yaml",)):
    options = [word for name in files for word in ("--file", DOCKER / name)]
    command = [TOOLS / "docker-compose", *options, "--env-file", env_file, "--profile", "*", *arguments]
    return subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)


def project(env_file, files=("compose.yaml",)):
    """Every service, with its variables filled in."""
    done = compose(env_file, "config", "--format", "json", files=files)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))
