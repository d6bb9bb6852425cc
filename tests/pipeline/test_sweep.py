import json

from tests.support import as_options, cli, quick, runs, train_segments
from tillwise.models.kinds import spec_of
from tillwise.tracking.database import client


def test_trials_and_baselines_are_nested_runs_with_the_models_metric_names(champion, products, tmp_path):
    train_segments(products, "--out", tmp_path, trials=50)
    parent = runs(role="model")[-1]
    nested = {"mlflow.parentRunId": parent.info.run_id}
    trials, baselines = runs(role="trial", **nested), runs(role="baseline", **nested)

    assert sorted(int(trial.data.params["k"]) for trial in trials) == list(range(2, 11))  # each just once
    assert parent.data.params["k"] == "3"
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
