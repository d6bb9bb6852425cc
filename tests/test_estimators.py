"""The Python API, on the quickest model. tests/models/test_contract.py runs it on every kind."""

import inspect
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import tillwise
from tests.support import SEGMENTS, as_options, cli, quick, status, three_groups
from tillwise import InputError, ProductSegments
from tillwise.models.kinds import trainer_class

SETTINGS = quick(SEGMENTS)


@pytest.fixture(scope="module")
def model():
    return ProductSegments(**SETTINGS).fit(products=three_groups())


@pytest.fixture(scope="module")
def result():
    return ProductSegments(**SETTINGS).evaluate(products=three_groups())


def test_evaluate_gives_what_the_command_gives(result, products, tmp_path):
    cli("fit", SEGMENTS, "--input", f"products={products}", *as_options(SETTINGS), "--out", tmp_path / "out")
    scores = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert {"model": result.metrics, **result.baselines} == scores
    assert result.predictions.equals(pd.read_parquet(tmp_path / "out" / "predictions.parquet"))


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.set_index("product_id"),
        lambda rows: rows.set_axis(np.arange(len(rows))[::-1] // 2),
        lambda rows: rows.astype({"product_id": "category"}),
        lambda rows: rows.astype(object),
        lambda rows: rows.rename_axis("row"),
        lambda rows: rows.astype({"dwell": pd.SparseDtype(float)}),
        lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
        lambda rows: rows.astype(str).rename(columns={"product_id": "Product ID"}),
    ],
)
def test_any_form_of_frame_gives_the_same_answer_and_is_left_alone(model, change):
    rows = change(three_groups())
    answer = ProductSegments(**SETTINGS).fit(products=rows).predict(products=rows)
    assert answer["segment"].tolist() == model.predict(products=three_groups())["segment"].tolist()
    assert answer.index.equals(rows.index)
    assert answer.reset_index()["product_id"].tolist() == three_groups()["product_id"].tolist()
    assert rows.equals(change(three_groups()))


def test_paths_mappings_and_reader_settings(model, tmp_path):
    rows = three_groups().rename(columns={"product_id": "SKU"})
    rows.to_csv(path := tmp_path / "export.csv", sep=";", decimal=",", index=False, encoding="big5")
    mapped = ProductSegments(**SETTINGS, encoding="big5", columns={"products": {"product_id": "SKU"}})
    expected = model.predict(products=three_groups()).assign(SKU=rows["SKU"])
    assert mapped.fit(products=path).predict(products=rows).equals(expected)
    assert model.predict(products=path, columns=mapped.columns, decimal_mark="comma").equals(expected)


def test_only_a_column_that_was_learned_from_can_stop_scoring():
    rows = three_groups().assign(launched="2024-01-31", cost=np.arange(240))
    model = ProductSegments(**SETTINGS, metrics=["visitors", "dwell"]).fit(products=rows)
    written = {"launched": ["03/04/2024", "05/06/2024"], "cost": ["$5", "€5"]}
    answer = model.predict(products=rows[:2].assign(**written))
    assert answer[list(written)].to_dict("list") == written
    assert answer["segment"].equals(model.predict(products=rows[:2])["segment"])
    with pytest.raises(InputError, match=r"'dwell'.*one currency"):
        model.predict(products=rows[:2].assign(dwell=written["cost"]))


def test_notes_say_what_was_left_out():
    rows = three_groups().assign(colour="red").reindex(range(241))
    notes = " ".join(ProductSegments(**SETTINGS).fit(products=rows).notes)
    assert "left out 1: the row is empty" in notes and "'colour'" in notes


def test_fit_neither_tests_nor_touches_the_workspace(home, monkeypatch):
    for name in ("test", "evaluate", "validate"):
        monkeypatch.setattr(trainer_class(SEGMENTS), name, None)
    assert "Synthetic" in ProductSegments(**SETTINGS, sample_scale=0.1).fit().notes[0]
    assert not home.exists()


def test_it_imports_no_server_library(products, tmp_path):
    code = f"""
import sys, tillwise
assert "pandas" not in sys.modules
model = tillwise.ProductSegments(**{SETTINGS}).fit(products="{products}")
assert "matplotlib" not in sys.modules
model.evaluate(products="{products}").save("{tmp_path}/saved")
tillwise.load("{tmp_path}/saved").predict(products="{products}")
assert not {{"airflow", "mlflow", "optuna"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_settings_are_keywords_with_help_and_survive_cloning(model):
    assert inspect.signature(ProductSegments).parameters["k"].annotation is int
    assert "k=3: The number of segments" in ProductSegments.__doc__
    copy = clone(model).set_params(k=np.int64(4), metrics=("visitors", "dwell"))
    assert (model.k, copy.k, copy.particles) == (3, 4, SETTINGS["particles"])
    assert repr(ProductSegments(k=5)) == "ProductSegments(k=5)"
    with pytest.raises(InputError, match="Call fit first"):
        copy.predict(products=three_groups())
    assert copy.fit(products=three_groups()).predict(products=three_groups())["segment"].nunique() == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: ProductSegments(particle=3), "Did you mean 'particles'"),
        (lambda _: ProductSegments(k=1), "Setting k"),
        (lambda _: ProductSegments().fit(product=three_groups()), "Did you mean 'products'"),
        (lambda _: ProductSegments().fit(products=None), "products is None"),
        (lambda _: ProductSegments().fit(products=[1, 2]), "products is a list"),
        (lambda _: ProductSegments().fit(products=three_groups(), k=4), r"ProductSegments\(k="),
        (lambda _: ProductSegments().fit(products=three_groups()[:0]), "no rows"),
        (lambda _: ProductSegments().fit(products=three_groups(), columns={"product_id": "x"}), "by table"),
        (lambda _: ProductSegments().fit(products=three_groups().assign(product_id="a")), "row 2"),
        (lambda model: model.predict(), "Give products"),
        (lambda model: model.predict(products=three_groups().drop(columns="dwell")), "no column 'dwell'"),
        (lambda model: model.predict(products=three_groups(), k=2), r"ProductSegments\(k="),
        (lambda model: model.save("s3://bucket/model"), "local folder"),
        (lambda _: tillwise.load("nowhere"), "no saved model"),
        (lambda _: tillwise.load("product_segments@champion"), "No model called"),
    ],
)
def test_bad_input_gets_a_clear_error(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


def test_a_report_shows_in_a_notebook_with_its_text_as_text():
    rows = three_groups().rename(columns={"dwell": '"><script>x</script>'})
    result = ProductSegments(**SETTINGS).evaluate(products=rows)
    shown = result._repr_html_()
    assert shown.startswith("<iframe sandbox") and shown.count("<") == 2
    assert result.report.lower().startswith("<!doctype html") and "<script>" not in result.report


def test_saving_replaces_a_bundle_whole_and_nothing_else(model, result, tmp_path):
    result.save(folder := tmp_path / "saved")
    (folder / "mine.txt").write_text("kept")
    tillwise.load(folder).save(folder)
    model.save(folder)
    assert {path.name for path in folder.iterdir()} == {"job.json", "model", "features", "mine.txt"}
    assert tillwise.load(folder).get_params() == model.get_params()

    (other := tmp_path / "other" / "model").mkdir(parents=True)
    (other.parent / "run.json").write_text("{}")
    with pytest.raises(InputError, match="holds other files"):
        model.save(other.parent)
    assert other.exists()
    (folder / "model" / "predictor" / "arrays.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match="is incomplete"):
        tillwise.load(folder)


def test_a_saved_model_and_a_result_go_through_the_gate(model, result, tmp_path):
    model.save(tmp_path / "fitted")
    assert "Version 1 is the champion." in cli("register", tmp_path / "fitted")
    result.save(tmp_path / "evaluated")
    assert "is the challenger" in cli("register", tmp_path / "evaluated")
    ProductSegments(**SETTINGS, seed=6).fit(products=three_groups(spread=25)).save(tmp_path / "worse")
    assert "failed the gate" in cli("register", tmp_path / "worse")

    details = status()["details"]
    assert details["1"]["metrics"] == details["2"]["metrics"] == {"silhouette": result.metrics["silhouette"]}
    rows = three_groups(seed=1)
    assert tillwise.load(f"{SEGMENTS}@champion").predict(products=rows).equals(model.predict(products=rows))
    assert tillwise.load(f"{SEGMENTS}@3").seed == 6
    with pytest.raises(InputError, match="Did you mean 'champion'"):
        tillwise.load(f"{SEGMENTS}@champ")
    for place in ("3", "challenger"):
        tillwise.load(f"{SEGMENTS}@{place}").save(tmp_path / "copy")
    assert tillwise.load(tmp_path / "copy").k == 3
    assert "not a bundle" in cli("register", tmp_path / "copy", exits=2)


def test_a_bundle_registers_under_another_name(result, tmp_path, monkeypatch):
    cli("init", tmp_path / "models")
    shutil.copytree(tmp_path / "models" / SEGMENTS, tmp_path / "models" / "north")
    monkeypatch.setenv("TILLWISE_MODELS", str(tmp_path / "models"))
    result.save(tmp_path / "saved")
    cli("register", tmp_path / "saved", "--model", "north")
    assert (status("north")["champion"], status()["champion"]) == (1, None)
    assert "another kind" in cli("register", tmp_path / "saved", "--model", "return_risk", exits=2)


def test_loading_a_synthetic_version_warns():
    cli("run", SEGMENTS, "--trials", 0, *as_options(SETTINGS | {"sample_scale": 0.1}))
    with pytest.warns(UserWarning, match="sample shop"):
        tillwise.load(f"{SEGMENTS}@champion")
