"""What tests of the pipeline, the CLI and the DAGs share."""

import json
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from tillwise.cli import tillwise

SEGMENTS = "product_segments"
TILLWISE = [sys.executable, "-m", "tillwise"]


def cli(*arguments, exits=0):
    result = CliRunner().invoke(tillwise, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.output


def quick(kind):
    """Settings with which a whole run of that kind takes a few seconds."""
    return yaml.safe_load((Path(__file__).parent / "models" / kind / "quick.yaml").read_text())


def as_options(settings):
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return [word for key, text in texts.items() for word in ("--set", f"{key}={text}")]


def three_groups(rows=240, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.array([[20, 20, 60], [60, 20, 20], [20, 60, 40]])[np.arange(rows) % 3]
    frame = pd.DataFrame(rng.normal(centres, spread).round(2), columns=["visitors", "dwell", "order_value"])
    return frame.assign(product_id=[f"{number:04d}" for number in range(rows)])


def segments_command(source, *more, trials=0, **settings):
    inputs = ["--input", f"products={source}"] if source else []
    settings = quick(SEGMENTS) | ({} if trials else {"k": 3}) | settings
    return ["run", SEGMENTS, *inputs, "--trials", str(trials), *as_options(settings), *map(str, more)]


def train_segments(source, *more, **settings):
    return cli(*segments_command(source, *more, **settings))


def status(model=SEGMENTS):
    return json.loads(cli("status", model, "--json"))[model]


def runs(experiment=SEGMENTS, **tags):
    """The experiment's MLflow runs that carry these tags, oldest first."""
    from tillwise.tracking.database import client

    found = client().search_runs([client().get_experiment_by_name(experiment).experiment_id])
    return [run for run in reversed(found) if tags.items() <= run.data.tags.items()]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser
