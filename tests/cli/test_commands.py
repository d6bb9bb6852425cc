import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import SEGMENTS, as_options, cli, quick, status, three_groups
from tillwise.models.kinds import kinds, spec_of


@pytest.fixture
def models(tmp_path, monkeypatch):
    cli("init", tmp_path / "models")
    monkeypatch.setenv("TILLWISE_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run product_segment", "Did you mean 'product_segments'?"),
        ("run product_segments --set particels=3", "Did you mean 'particles'?"),
        ("run product_segments --set k=many", "Setting k"),
        ("run product_segments --set k", "as KEY=VALUE"),
        ("run product_segments --trials -1", "from 0 to"),
        ("run product_segments --input product=a.csv", "Did you mean 'products'?"),
        ("run product_segments --input products=nowhere.csv", "nowhere.csv"),
        ("run product_segments --column product_id=SKU", "TABLE.product_id=SKU"),
        ("run product_segments --column products.product_id=SKU", "no table is given"),
        ("score product_segments --out b.csv --column products.product_id=SKU", "no table is given"),
        ("run return_risk --input customers=a.csv", "--input orders=FILE"),
        ("score product_segments --out b.csv --input products=a.csv", "has no champion"),
        ("score product_segments --out a.csv --set k=3", "There is no setting 'k'"),
        ("run product_segments --input products:postgresql://me:secret@db", "'products:postgresql://…' as"),
        ("register nowhere", "is not a bundle"),
    ],
)
def test_a_mistake_exits_2_with_its_fix(arguments, message):
    assert message in cli(*arguments.split(), exits=2)


@pytest.mark.parametrize("kind", kinds())
def test_broken_files_are_refused_before_anything_is_logged(kind, tmp_path, home):
    tables = [table for table in spec_of(kind).tables if not table.optional] or spec_of(kind).tables[:1]
    for content in ("", "{header}\n", "{header}\n{ones}\n", "{header}\n{ones}\n{infinities}\n", "PAR1\0\0\1"):
        options = []
        for table in tables:
            names = [column.name for column in table.columns if not column.optional]
            rows = {"header": names, "ones": ["1"] * len(names), "infinities": ["inf"] * len(names)}
            path = tmp_path / f"{table.name}.csv"
            path.write_text(content.format(**{key: ",".join(cells) for key, cells in rows.items()}))
            options += ["--input", f"{table.name}={path}"]
        cli("run", kind, *options, exits=2)
    assert not (home / "mlflow").exists()


def test_check_lists_the_problems_of_every_table(tmp_path):
    (tmp_path / "orders.csv").write_text("customers,product_id,ordered_at,price\n1,2,soon,cheap\n")
    (tmp_path / "products.csv").write_text("product_id,brand\n2,a\n2,b\n")
    inputs = [
        word for name in ("orders", "products") for word in ("--input", f"{name}={tmp_path}/{name}.csv")
    ]
    printed = cli("check", "return_risk", *inputs, exits=2)
    assert all(clue in printed for clue in ("'customers'", "soon", "cheap", "products.csv"))


def test_check_counts_the_rows_of_a_good_file(products):
    printed = cli("check", SEGMENTS, "--input", f"products={products}")
    assert "240" in printed and "No problems found." in printed


def test_a_copied_folder_is_a_model_of_its_own_and_set_wins_over_yaml(champion, models):
    north = shutil.copytree(models / SEGMENTS, models / "north")
    three_groups().to_csv(north / "mine.csv", index=False)
    config = {
        "kind": SEGMENTS,
        "inputs": {"products": "mine.csv"},
        "trials": 0,
        "settings": quick(SEGMENTS) | {"k": 5},
    }
    (north / "config.yaml").write_text(json.dumps(config))
    cli("run", "north", "--set", "k=3", "--out", north / "out")
    assert pd.read_parquet(north / "out" / "predictions.parquet")["segment"].nunique() == 3
    assert not status("north")["details"]["1"]["synthetic"]
    assert status("north")["versions"] == status(SEGMENTS)["versions"] == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: product_segments\ninput: {}", "Did you mean 'inputs'?"),
        ("kind: product_segments\nsettings: {partikles: 1}", "Did you mean 'particles'?"),
        ("kind: segments", "There is no kind of model"),
        ("kind: product_segments\ninputs: [postgresql://me:secret@db", "line 2"),
        ("", "key: value"),
    ],
)
def test_a_mistake_in_config_names_the_file(models, text, message):
    (models / SEGMENTS / "config.yaml").write_text(text)
    printed = cli("run", SEGMENTS, exits=2)
    assert "config.yaml" in printed and message in printed and "secret" not in printed


def test_init_keeps_what_was_edited(models):
    (models / SEGMENTS / "config.yaml").write_text("mine")
    cli("init", models)
    assert (models / SEGMENTS / "config.yaml").read_text() == "mine"


def test_fit_takes_over_from_a_killed_one_and_register_refuses_a_cut_copy(tmp_path):
    (tmp_path / "bundle" / ".part-1").mkdir(parents=True)
    cli("fit", SEGMENTS, *as_options(quick(SEGMENTS)), "--out", tmp_path / "bundle")
    (tmp_path / "bundle" / "features" / "arrays.npz").write_bytes(b"PK")
    assert "is incomplete" in cli("register", tmp_path / "bundle", exits=2)


def test_fit_does_not_write_among_other_files(tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "holds other files" in cli("fit", SEGMENTS, "--out", tmp_path, exits=2)


def run_without(modules, *arguments):
    code = f"import sys; sys.modules.update(dict.fromkeys({modules})); from tillwise.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_fit_needs_no_airflow_mlflow_or_optuna(tmp_path):
    options = as_options(quick(SEGMENTS))
    done = run_without(
        ["airflow", "mlflow", "optuna"], "fit", SEGMENTS, *options, "--out", tmp_path / "bundle"
    )
    assert done.returncode == 0, done.stderr
    assert "random_partition" in done.stdout


def test_help_imports_nothing_heavy():
    assert "rollback" in run_without(["numpy", "pydantic", "rich", "airflow", "mlflow"], "--help").stdout
