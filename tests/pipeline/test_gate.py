import json

import numpy as np
import pytest

import tillwise
from tests.support import SEGMENTS, as_options, cli, quick, runs, status, three_groups, train_segments
from tillwise.data.sample.catalog import listings
from tillwise.data.sample.shop import Shop
from tillwise.tracking.registry import Registry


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


def retrain(rows, tmp_path, **settings):
    rows.to_csv(tmp_path / "new.csv", index=False)
    return train_segments(tmp_path / "new.csv", "--out", tmp_path, **{"promotion": "auto"} | settings)


def test_worse_settings_lose_to_the_champions_on_the_same_split(tmp_path):
    listings(Shop(scale=0.4)).to_csv(tmp_path / "listings.csv", index=False)
    run = ["run", "listing_sales", "--input", f"listings={tmp_path / 'listings.csv'}", "--trials", 0]
    cli(*run)
    cli(*run, "--set", "window=20", "--out", tmp_path)
    state = status("listing_sales")
    assert state["challenger"] is None
    assert "of version 1's settings on this split. Up to 2% is allowed." in state["details"]["2"]["reasons"]
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["champion_settings"]["rmsle"] == state["details"]["1"]["metrics"]["rmsle"]
    assert runs("listing_sales", **{"mlflow.runName": "champion_settings"})
    assert "This version failed the gate." in (tmp_path / "report.html").read_text()


def test_another_k_is_not_held_to_the_champions_silhouette(champion, tmp_path):
    printed = retrain(three_groups(), tmp_path, k=6, promotion="approve")
    assert "cannot be compared with the champion, version 1 (it has k=6, and version 1 has k=3)" in printed
    assert status()["challenger"] == 2
    assert (tmp_path / "report.html").read_text().count("not run") == 2


def test_a_run_that_drops_a_column_is_not_held_to_the_record_made_with_it(tmp_path):
    rows = three_groups(spread=12).assign(giveaway=np.arange(240) % 3 * 100.0)
    retrain(rows, tmp_path)
    printed = retrain(rows.drop(columns="giveaway"), tmp_path)
    details = status()["details"]
    assert details["2"]["metrics"]["silhouette"] < 0.7 * details["1"]["metrics"]["silhouette"]
    assert details["2"]["gate"] == "passed"
    assert "version 1 also learned from giveaway" in details["2"]["reasons"]
    assert "Column 'giveaway' of products is empty or absent" in printed


def test_settings_that_cannot_be_fitted_are_reported_as_not_run(tmp_path):
    listings(Shop(scale=0.2)).to_csv(tmp_path / "few.csv", index=False)
    listings(Shop(scale=0.4)).to_csv(tmp_path / "more.csv", index=False)
    run = ["run", "listing_sales", "--trials", 0, "--out", tmp_path, "--input"]
    cli(*run, f"listings={tmp_path / 'few.csv'}", *as_options({"mode": "incremental", "max_rows": 700}))
    cli(*run, f"listings={tmp_path / 'more.csv'}")
    assert "its settings cannot be fitted" in status("listing_sales")["details"]["2"]["reasons"]
    assert "not run" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda rows: rows[:24], "products has 24 rows, against the champion's 240."),
        (lambda rows: rows.assign(order_value=rows["order_value"] * 100), "'order_value' of products is typ"),
    ],
)
def test_a_damaged_export_waits_for_a_person_even_under_auto(champion, tmp_path, damage, words):
    printed = retrain(damage(three_groups()), tmp_path)
    assert (status()["champion"], status()["challenger"]) == (1, 2)
    assert words in printed and words in status()["details"]["2"]["held"]
    assert "keep the champion until" in printed and "tillwise promote" in printed
    assert "passed; held" in cli("status", SEGMENTS)


def test_the_advice_and_both_versions_data_are_told(champion, tmp_path):
    printed = retrain(three_groups(rows=300, seed=1), tmp_path, promotion="approve")
    assert "This version is level with the champion, version 1 (" in printed and "promote it" in printed
    report = (tmp_path / "report.html").read_text()
    assert all(text in report for text in ("version 1 (champion)", "products.csv", ">240<", ">300<"))


@pytest.mark.parametrize(
    ("lag", "noise", "passes"), [(0.01, 0.0, True), (0.05, 0.0, False), (0.05, 0.3, True), (0.3, 0.3, False)]
)
def test_it_may_trail_a_simple_baseline_by_the_tolerance_or_the_noise(tmp_path, lag, noise, passes):
    def trail(record):
        ours = record["metrics"]["rmsle"]
        record["baselines"]["online_linear"]["rmsle"] = ours / (1 + lag)
        luck = noise * ours * np.resize([1, -1], 20)
        record["replicates"]["online_linear"]["rmsle"] = list(record["replicates"]["model"]["rmsle"] + luck)

    cli("fit", "listing_sales", "--set", "sample_scale=0.2", "--out", tmp_path / "bundle")
    edit_json(tmp_path / "bundle" / "run.json", trail)
    cli("register", tmp_path / "bundle")
    assert (status("listing_sales")["champion"] == 1) is passes


def test_weak_lists_do_not_block_good_lines_and_scoring_them_says_so(tmp_path):
    kind = "return_risk"
    cli("fit", kind, *as_options(quick(kind) | {"sample_scale": 0.2}), "--out", tmp_path / "bundle")
    edit_json(tmp_path / "bundle" / "run.json", lambda record: record["metrics"].update(ndcg_at_15=0.0))
    assert "It failed the gate for lists and similar_customers" in cli("register", tmp_path / "bundle")
    assert status(kind)["champion"] == 1
    assert "failed the gate for lists" in cli("score", kind, "--out", tmp_path / "lists.csv")
    assert not Registry(kind).version(1).caveats("lines")


def test_scoring_with_a_failed_version_says_so(champion, bundle, products, tmp_path):
    edit_json(bundle / "run.json", lambda record: record.update(metrics={"silhouette": -0.9}))
    cli("register", bundle)
    score = ["score", SEGMENTS, "--input", f"products={products}", "--out", tmp_path / "scores.csv"]
    assert "failed the gate" not in cli(*score)
    assert "Version 2 failed the gate. Its silhouette" in cli(*score, "--version", 2)
    with pytest.warns(UserWarning, match="Version 2 failed the gate"):
        tillwise.load(f"{SEGMENTS}@2").predict(products=products)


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
