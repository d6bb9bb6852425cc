import json

import numpy as np
import pytest

from tests.support import SEGMENTS, as_options, cli, quick, runs, status, three_groups, train_segments


@pytest.fixture
def bundle(products, tmp_path):
    options = as_options(quick(SEGMENTS) | {"k": 3})
    cli("fit", SEGMENTS, "--input", f"products={products}", *options, "--out", tmp_path / "bundle")
    return tmp_path / "bundle"


def edit_json(path, change):
    written = json.loads(path.read_text())
    change(written)
    path.write_text(json.dumps(written))


def reasons_for_failing(version):
    state = status()
    assert (state["champion"], state["challenger"]) == (1, None)
    assert state["details"][str(version)]["gate"] == "failed"
    return state["details"][str(version)]["reasons"]


def test_worse_settings_lose_to_the_champions_on_the_same_split(champion, products, tmp_path):
    train_segments(products, "--out", tmp_path, k=4, promotion="auto")
    assert "version 1's settings on this split" in reasons_for_failing(2)
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["champion_settings"]["silhouette"] == status()["details"]["1"]["metrics"]["silhouette"]
    assert runs(**{"mlflow.runName": "champion_settings"})
    assert "This version failed the gate." in (tmp_path / "report.html").read_text()


def test_broken_data_falls_far_below_the_champions_record(champion, tmp_path):
    three_groups(spread=25).to_csv(tmp_path / "noise.csv", index=False)
    train_segments(tmp_path / "noise.csv", promotion="auto")
    assert "when it was tested" in reasons_for_failing(2)


def test_a_synthetic_champion_is_no_rival_to_real_data(tmp_path):
    train_segments(None, k=6)
    three_groups(spread=25).to_csv(tmp_path / "noise.csv", index=False)
    train_segments(tmp_path / "noise.csv")
    assert status()["champion"] == 2


def test_weights_that_changed_on_the_way_do_not_reproduce(champion, bundle):
    path = bundle / "model" / "predictor" / "arrays.npz"
    with np.load(path) as stored:
        arrays = {name: values[::-1] if values.ndim == 2 else values for name, values in stored.items()}
    np.savez(path, **arrays)
    cli("register", bundle)
    assert "Reloaded, it answers" in reasons_for_failing(2)


@pytest.mark.parametrize(("metrics", "reason"), [({}, "Not finite"), ({"silhouette": -0.9}, "does not beat")])
def test_an_undefined_or_trivial_score_fails(champion, bundle, metrics, reason):
    edit_json(bundle / "run.json", lambda record: record.update(metrics=metrics))
    cli("register", bundle)
    assert reason in reasons_for_failing(2)


def test_newer_formats_are_refused_and_register_nothing(champion, bundle):
    for name, key in [
        ("model/tillwise.json", "kind_format_version"),
        ("model/tillwise.json", "format_version"),
        ("run.json", "format_version"),
    ]:
        clean = (bundle / name).read_text()
        (bundle / name).write_text(json.dumps(json.loads(clean) | {key: 99}))
        assert "newer Tillwise, in format version 99" in cli("register", bundle, exits=2)
        (bundle / name).write_text(clean)
    assert status()["versions"] == [1]
