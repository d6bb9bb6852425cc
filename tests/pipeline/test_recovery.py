"""Damaged files, full disks, odd workspaces and cleaning at the wrong moment."""

import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from tests.support import SEGMENTS, TILLWISE, as_options, cli, quick, segments_command, status, train_segments
from tillwise.pipeline import runs
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.request import Overrides, score_request
from tillwise.pipeline.maintenance import clean
from tillwise.pipeline.scoring.score import score_tables
from tillwise.tracking.registry import Registry

DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": Path.unlink,
}


def files_of(version):
    with Registry(SEGMENTS).files(version) as folder:
        return folder


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_intermediates_are_made_again(champion, home, products, damage):
    for pattern in ("features/*/arrays.npz", "tables/*/rows.parquet"):
        DAMAGE[damage](next((home / "store").glob(pattern)))
    train_segments(products)
    assert status()["details"]["2"]["gate"] == "passed"


def test_a_damaged_copy_of_scores_stops_no_later_scoring(home):
    cli("run", "listing_sales", "--trials", 0, *as_options(quick("listing_sales") | {"sample_scale": 0.2}))
    with Registry("listing_sales").files(1) as folder:
        listings = pd.read_parquet(folder / "examples" / "sales" / "listings.parquet").assign(sales=3.0)
    request = score_request("listing_sales", Overrides({"listings": listings}), None, 1)
    score_tables(request, "a", lambda *_: None)
    next(home.glob("store/scores/*/scored.parquet")).write_bytes(b"")
    assert len(score_tables(request, "b", lambda *_: None).findings.live) == 1


@pytest.mark.parametrize("damage", [*DAMAGE, "gone"])
def test_a_damaged_champion_is_shown_and_can_be_replaced(champion, products, tmp_path, damage):
    if damage == "gone":
        shutil.rmtree(files_of(1).parents[2])
    else:
        DAMAGE[damage](files_of(1) / "predictor" / "arrays.npz")
    assert "champion (DAMAGED)" in cli("status")
    scoring = ("score", SEGMENTS, "--input", f"products={products}", "--out", tmp_path / "s.csv")
    assert f"Version 1 of {SEGMENTS} is damaged" in cli(*scoring, exits=2)

    assert "is damaged and cannot score: promote this version" in train_segments(products, trials=2)
    cli("promote", SEGMENTS, 2)
    assert "is damaged" in cli("promote", SEGMENTS, 1, exits=2)
    assert "no earlier champion" in cli("rollback", SEGMENTS, exits=2)
    assert status()["champion"] == 2 and not status()["damaged"]


@pytest.mark.parametrize("damage", ["emptied", "zeroed"])
def test_a_damaged_registry_says_how_to_recover(champion, home, products, damage):
    for log in home.glob("mlflow/mlflow.db-*"):
        log.unlink()
    DAMAGE[damage](home / "mlflow" / "mlflow.db")
    assert "tillwise restore" in cli("status", exits=1)
    (home / "mlflow" / "mlflow.db").unlink()
    assert "Version 1 is the champion" in train_segments(products)


def test_a_full_disk_gets_one_line(champion, products):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    command = [*TILLWISE, *segments_command(products, seed=1)]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Free some space" in done.stderr.splitlines()[-1]


def test_a_version_gets_its_alias_even_if_out_cannot_be_written(products, tmp_path):
    (tmp_path / "out" / "metrics.json").mkdir(parents=True)
    printed = cli(*segments_command(products, "--out", tmp_path / "out"), exits=1)
    assert "Version 1 is the champion. Its results are in MLflow" in printed
    assert status()["champion"] == 1


def test_cleaning_spares_a_run_that_has_not_yet_opened_in_mlflow(products, monkeypatch):
    start, cleaned = runs.start, []
    monkeypatch.setattr(runs, "start", lambda *given: (cleaned.append(clean(0)), start(*given))[1])
    assert "Version 1 is the champion" in train_segments(products)
    assert cleaned == [(0, 0, True)]
    assert clean(0)[0] == 3


def test_cleans_at_once_remove_each_entry_once():
    store = ArtifactStore()
    for number in range(40):
        store.make(f"tables/{number}", lambda folder: (folder / "rows").write_text("rows"))
    with ThreadPoolExecutor(4) as pool:
        assert sum(count for count, *_ in pool.map(clean, [0] * 4)) == 40


def test_a_workspace_made_beforehand_keeps_everything_inside_and_private(products, tmp_path, monkeypatch):
    (home := tmp_path / "shop" / "which one? 100%20 #1").mkdir(parents=True, mode=0o755)
    monkeypatch.setenv("TILLWISE_HOME", str(home))
    train_segments(products, trials=2)
    cli("score", SEGMENTS, "--input", f"products={products}", "--out", tmp_path / "s.csv")
    assert list(home.parent.iterdir()) == [home]
    kept = [*home.iterdir(), home / "mlflow" / "mlflow.db"]
    assert home / "optuna.db" in kept and not [path for path in kept if path.stat().st_mode & 0o077]


def test_only_its_owner_can_read_a_bundle(products, tmp_path):
    cli(
        "fit",
        SEGMENTS,
        "--input",
        f"products={products}",
        *as_options(quick(SEGMENTS)),
        "--out",
        tmp_path / "b",
    )
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "b").rglob("*")} == {0}
