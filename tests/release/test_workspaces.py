"""A release's workspace opens whole. Never replace a file in workspaces/: add to them."""

import json
import re
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import tillwise
from tests.release.keep_workspace import KEPT, SWEEP, finished_trials, scoring, training
from tests.support import SEGMENTS, cli, runs, status
from tillwise.models.kinds import BUILT_IN
from tillwise.models.stored import difference
from tillwise.tracking.registry import Registry
from tillwise.tracking.runs import Run


@pytest.fixture(params=sorted(KEPT.iterdir()), ids=lambda path: path.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    """Unpacks so that its `home` is this test's workspace, far from where it was made."""
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_it_records_no_machine(tmp_path):
    telling = re.compile(rb"/home/(?!mlflow|store)\w|/root\b|/Users/|site-packages|\.venv|@ file:|password")
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and telling.search(path.read_bytes())
    ] == []


def test_its_versions_and_history_are_as_they_were():
    then = json.loads(Path("status.json").read_text())
    for details in (details for model in then.values() for details in model["details"].values()):
        details |= {"held": "", "failed_tasks": []} | details
    assert json.loads(cli("status", "--json")) == {name: then[name] | {"damaged": {}} for name in then}


@pytest.mark.filterwarnings("ignore:.*sample shop")
@pytest.mark.parametrize("kind", BUILT_IN)
def test_each_model_scores_the_same_and_retrains(kind):
    requests = sorted(Path("requests", kind).iterdir())
    assert requests
    for request in requests:
        cli(*scoring(request, "scores.parquet"))
        expected = pd.read_parquet(f"answers/{kind}-{request.name}.parquet")
        assert len(expected)
        assert difference(pd.read_parquet("scores.parquet").filter(expected.columns), expected, 1e-4) is None
    assert tillwise.load(f"{kind}@1").kind == kind

    before = status(kind)
    cli(*training(kind))
    after = status(kind)
    assert after["versions"] == [*before["versions"], len(before["versions"]) + 1]
    assert f"of version {before['champion']}" in "".join(
        path.read_text() for path in Path("home/store/jobs", latest(after)["run_id"]).glob("judged*/run.json")
    )


def test_its_served_model_reads_keys_that_its_signature_lacks():
    line = {"Order ID": "1", "Customer ID": "a", "Product ID": "b", "Price": 9.0}
    rows = pd.DataFrame([line | {"Quantity": quantity} for quantity in (1, -1)])
    with Run.get(Registry("return_risk").version(1).run_id).open("model") as folder:
        answer = mlflow.pyfunc.load_model(str(folder)).predict(rows, params={"task": "lines"})
    assert answer["return_probability"].isna().tolist() == [False, True]  # a return has no risk


def latest(state):
    return state["details"][str(state["versions"][-1])]


def test_its_half_finished_sweep_runs_only_the_remaining_trials(home):
    done, earlier = finished_trials(home), runs(role="model")
    assert 3 <= done < 9
    assert f"{done} of 9" in cli(*SWEEP)
    assert finished_trials(home) == 9
    assert [run.info.run_id for run in runs(role="model")] == [run.info.run_id for run in earlier]
    assert latest(status())["run_id"] == earlier[-1].info.run_id
    assert sorted(int(trial.data.params["k"]) for trial in runs(role="trial")) == list(range(2, 11))


def test_its_listing_champion_resumes():
    cli(
        "run",
        "listing_sales",
        "--input",
        "listings=inputs/outcomes.parquet",
        "--trials",
        0,
        "--set",
        "resume=champion",
        "--out",
        "out",
    )
    assert len(pd.read_parquet("out/predictions.parquet")) == 40


def test_its_waiting_scores_meet_their_outcomes():
    waiting = runs("listing_sales_score")[-1].info.run_id
    cli("score", "listing_sales", "--input", "listings=inputs/outcomes.parquet", "--out", "scores.csv")
    (run,) = [run for run in runs("listing_sales_score") if run.info.run_id == waiting]
    sales, scores = pd.read_parquet("inputs/outcomes.parquet")["sales"], pd.read_csv("answers/waiting.csv")
    errors = np.log1p(sales.to_numpy()) - np.log1p(scores["prediction"].to_numpy())
    assert run.data.metrics["live_rmsle"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_it_promotes_and_rolls_back_through_its_history():
    assert (status()["champion"], status()["challenger"]) == (2, 4)
    cli("promote", SEGMENTS, 4)
    assert [cli("rollback", SEGMENTS).split()[1] for _ in range(2)] == ["2", "1"]
    assert "no earlier champion" in cli("rollback", SEGMENTS, exits=2)
