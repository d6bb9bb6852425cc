"""What is installed: the build of torch, and how little `fit` and the Python API can do with."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tillwise.tracking.requirements import installed_versions

ROOT = Path(__file__).parents[1]
SCRIPT = """
import importlib, importlib.util, pkgutil, sys
import tillwise, tillwise.models
from tillwise.cli import main
from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import store_sales

assert not any(map(importlib.util.find_spec, ["airflow", "mlflow", "optuna", "python_calamine"]))
for module in pkgutil.walk_packages(tillwise.models.__path__, "tillwise.models."):
    if not module.name.endswith("simulation.environment"):  # for those who bring Gymnasium
        importlib.import_module(module.name)
store_sales(Shop(scale=0.1)).to_parquet("sales.parquet")
model = tillwise.StoreForecast(method="seasonal").fit(sales="sales.parquet")
assert len(model.predict(sales="sales.parquet"))
main()
"""


def test_a_checkout_fits_with_only_the_light_libraries_and_parquet_needs_no_other_reader(tmp_path):
    light = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["light"]
    (site := tmp_path / "site").mkdir()
    for name in installed_versions(*light).keys() - {"duckdb"}:
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {
            "..",
            *(path.name for path in site.iterdir()),
        }:
            (site / top).symlink_to(installed.locate_file(top))
    arguments = (
        "fit store_forecast --input sales=sales.parquet --set epochs=1 --set test_periods=4 --out bundle"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", SCRIPT, *arguments.split()],
        env=os.environ | {"PYTHONPATH": f"{ROOT / 'src'}:{site}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "bundle" / "report.html").exists()


@pytest.mark.parametrize(
    ("gpus", "build", "wheel", "options"),
    [
        ("", "auto", "", "--torch-backend=cpu"),
        ("570.86.10, 9.0", "auto", "", "--torch-backend=cpu"),
        ("580.65.06, 7.0", "auto", "", "--torch-backend=cpu"),
        ("580.65.06, 12.0", "auto", "", ""),
        ("580.65.06, 9.0", "cpu", "", "--torch-backend=cpu"),
        ("", "auto", "torch-2.13.0+cpu-cp311-cp311-linux_x86_64.whl", "--find-links=wheels"),
        ("", "cuda", "torch-2.13.0+cpu-cp311-cp311-linux_x86_64.whl", ""),
        ("", "auto", "other-1.0-py3-none-any.whl", "--find-links=wheels --torch-backend=cpu"),
    ],
)
def test_the_cuda_build_is_installed_only_beside_a_gpu_that_can_run_it(tmp_path, gpus, build, wheel, options):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpus}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "wheels").mkdir()
    (tmp_path / "wheels" / wheel).touch()
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PIP_FIND_LINKS": "wheels" if wheel else ""}
    command = [ROOT / "docker" / "torch-options", build]
    printed = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
    assert printed.split() == options.split()
