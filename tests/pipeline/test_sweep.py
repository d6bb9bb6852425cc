import json
import math

import optuna

from tests.support import SEGMENTS, as_options, cli, quick, runs, train_segments
from tillwise.errors import InputError
from tillwise.models.kinds import spec_of, trainer_class
from tillwise.tracking.database import client


def test_trials_and_baselines_are_nested_runs_with_the_models_metric_names(champion, products, tmp_path):
    train_segments(products, "--out", tmp_path, trials=50)
    parent = runs(role="model")[-1]
    nested = {"mlflow.parentRunId": parent.info.run_id}
    trials, baselines = runs(role="trial", **nested), runs(role="baseline", **nested)

    assert sorted(int(trial.data.params["k"]) for trial in trials) == list(range(2, 11))  # each just once
    assert parent.data.params["k"] == "3"
    (best,) = runs(best="true", **nested)
    assert best.data.params["k"] == "3" and best.info.run_name.startswith("best: trial ")
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert {run.info.run_name: run.data.metrics for run in baselines} | {"model": scores["model"]} == scores
    assert parent.data.metrics.items() >= scores["model"].items()
    assert all("silhouette" in trial.data.metrics for trial in trials)
    assert {"data_fingerprint", "code_version", "device"} <= set(parent.data.tags)
    assert [entry.dataset.name for entry in parent.inputs.dataset_inputs] == ["products"]
    assert {"report.html", "figures", "sweep", "model"} <= {
        artifact.path for artifact in client().list_artifacts(parent.info.run_id)
    }


def test_defaults_come_first_and_a_set_value_is_never_swept():
    kind = "listing_sales"
    settings = quick(kind) | {"sample_scale": 0.2, "kernel": "gaussian"}
    cli("run", kind, "--trials", 3, *as_options(settings))
    trials, defaults = runs(kind, role="trial"), spec_of(kind).settings()
    assert len(trials) == 3
    assert trials[0].data.params
    assert all(value == str(getattr(defaults, name)) for name, value in trials[0].data.params.items())
    assert not any(trial.data.params.keys() & settings.keys() for trial in trials)
    assert runs(kind, role="model")[0].data.params["kernel"] == "gaussian"


def test_pruned_and_refused_trials_are_recorded_and_never_win(products, home, tmp_path, monkeypatch):
    trainer, tried = trainer_class(SEGMENTS), []
    real = trainer.validate

    def scripted(self, settings, objective, callbacks):
        tried.append(settings.k)
        if len(tried) == 3:
            raise InputError("Too few products.")
        if len(tried) == 4:
            return {objective: math.nan}
        for step in range(3):  # the fifth starts far below the median, though it would end best
            callbacks.checkpoint(step, -1 if len(tried) == 5 else 0.5)
        return {objective: 9} if len(tried) == 5 else real(self, settings, objective, callbacks)

    monkeypatch.setattr(trainer, "validate", scripted)
    train_segments(products, "--out", tmp_path, trials=6)

    tags = [trial.data.tags for trial in runs(role="trial")]
    assert [each["outcome"] for each in tags] == [*["complete"] * 2, *["refused"] * 2, "pruned", "complete"]
    assert tags[2]["error"] == "Too few products." and "undefined" in tags[3]["error"]
    storage = f"sqlite:///{home}/optuna.db"
    study = optuna.load_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage)
    assert [trial.state.name for trial in study.trials][2:5] == ["FAIL", "FAIL", "PRUNED"]
    assert runs(role="model")[0].data.params["k"] == "3"
    assert "3 of them pruned or refused" in (tmp_path / "report.html").read_text()


def test_the_champions_settings_are_tried_after_the_defaults(products):
    train_segments(products, k=7)
    train_segments(products, trials=2)
    assert [trial.data.params["k"] for trial in runs(role="trial")] == ["3", "7"]
