"""The manual's examples run as they are written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tillwise
from tests.support import cli, status

DOCS = Path(__file__).parents[1] / "docs"


def code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def follow(page):
    names = {}
    for language, code in code_blocks(page):
        if language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                cli(*shlex.split(line)[1:])
    return names


def test_the_ordering_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("ordering.md")["orders"]["order_quantity"].sum() > 0
    assert 300 - 6 < pd.read_csv("short.csv")["allocation"].sum() <= 300
    assert pd.read_csv("towns.csv")["forecast"].sum() == pytest.approx(
        pd.read_csv("chain.csv")["forecast"].sum()
    )
    assert pd.read_csv("what-if.csv")["change"].max() > 0


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = follow("python.md")
    assert status("store_forecast")["champion"] == 1
    assert names["result"].headline in (tmp_path / "report.html").read_text()


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """The page's package, built and installed into a folder of its own."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    (source / "delivery_time").mkdir()
    for language, code in code_blocks("plugins.md"):
        if language != "sh":
            name, _, text = code.partition("\n")
            (source / name.removeprefix("# ")).write_text(text)
    lines = [line for path in source.rglob("*.*") for line in path.read_text().splitlines() if line]
    assert len(lines) < 100
    install = ["pip", "install", "--python", sys.executable, "--target", site, source]
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *install], check=True)
    return site


USE_PLUGIN = """
import mlflow, pandas as pd, tillwise
from tillwise.tracking.database import client

parcels = pd.read_csv("parcels.csv")
expected = pd.read_csv("days.csv")["expected_days"].round(9).tolist()

class DeliveryTime(tillwise.Estimator, kind="delivery_time"): ...

client()
served = mlflow.pyfunc.load_model("models:/delivery_time@champion")
loaded = tillwise.load("delivery_time@champion")
fitted = DeliveryTime(prior=loaded.prior).fit(deliveries="deliveries.csv")
for answer in (served.predict(parcels), loaded.predict(parcels=parcels), fitted.predict(parcels=parcels)):
    assert answer["expected_days"].round(9).tolist() == expected

from tillwise.orchestration.airflow.dags import all_dags

dags = {dag.dag_id: dag for dag in all_dags()}
assert {"prior", "input_deliveries"} <= set(dags["delivery_time_train"].params)
assert "input_parcels" in dags["delivery_time_score"].params
"""


@pytest.mark.xdist_group("plugin")
def test_the_plugin_page(plugin, home, tmp_path):
    rng = np.random.default_rng(0)
    carrier = rng.integers(3, size=300)
    deliveries = pd.DataFrame({"carrier": carrier, "days": rng.poisson(2 + 4 * carrier)})
    deliveries.to_csv(tmp_path / "deliveries.csv", index=False)
    (tmp_path / "parcels.csv").write_text("carrier\n0\n2\nnew\n")
    environment = os.environ | {"PYTHONPATH": str(plugin), "AIRFLOW_HOME": str(tmp_path / "airflow")}

    def python(*words):
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    train, score = code_blocks("plugins.md")[-1][1].splitlines()[1:]
    assert "Version 1 is the champion." in python("-m", *shlex.split(train))
    python("-m", *shlex.split(score))
    assert pd.read_csv(tmp_path / "days.csv")["expected_days"].tolist() == pytest.approx([2, 10, 6], abs=0.7)
    python("-c", USE_PLUGIN)
    assert "delivery-time @ file:" in next(home.rglob("requirements.txt")).read_text()


@pytest.mark.xdist_group("plugin")
def test_a_broken_plugin_takes_no_other_dag_away(plugin, tmp_path):
    (tmp_path / "delivery_time.py").write_text("raise RuntimeError('half installed')")
    code = "from tillwise.orchestration.airflow.dags import *\n"
    code += "print({dag.dag_id: dag.description for dag in all_dags()})"
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path}:{plugin}",
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
    }
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert "half installed" in printed and "return_risk_score" in printed


def test_a_forecaster_of_ones_own_is_blended_stored_and_scored(tmp_path, monkeypatch):
    blocks = dict(code_blocks("../models/store_forecast/method.md"))
    (tmp_path / "recent_mean.py").write_text(blocks["python"])
    (info := tmp_path / "recent_mean-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: recent-mean\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        blocks["toml"].replace("project.entry-points.", "").replace('"', "")
    )
    monkeypatch.syspath_prepend(tmp_path)

    sales = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=60), "units": np.arange(60.0)})
    tillwise.StoreForecast(method="recent_mean").fit(sales=sales).save(tmp_path / "alone")
    assert tillwise.load(tmp_path / "alone").predict(sales=sales[-3:])["forecast"].tolist() == [55.5] * 4
    assert (
        "recent_mean"
        in tillwise.StoreForecast(members=["seasonal", "recent_mean"]).evaluate(sales=sales).baselines
    )
