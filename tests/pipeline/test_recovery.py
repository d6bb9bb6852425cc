"""Damaged files, full disks, odd workspaces and cleaning at the wrong moment."""

import resource
import shlex
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from tests.support import SEGMENTS, TILLWISE, as_options, cli, quick, segments_command, status, train_segments
from tillwise.pipeline import graph, runs
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.request import Overrides, score_request
from tillwise.pipeline.maintenance import clean
from tillwise.pipeline.promotion import register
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


def clean_before(monkeypatch, module, name):
    step = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: (clean(0), step(*given))[1])


def test_cleaning_spares_results_on_their_way_out(products, tmp_path, monkeypatch):
    clean_before(monkeypatch, register, "publish_results")
    train_segments(products, "--out", tmp_path / "out")
    assert (tmp_path / "out" / "report.html").exists()


def test_cleaning_spares_a_graph_that_is_being_built(tmp_path, monkeypatch):
    (stores := tmp_path / "stores.csv").write_text("store_id,name\n1,Corner shop\n2,Kiosk\n")
    clean_before(monkeypatch, graph, "load_tables")
    assert "Triples" in cli("graph", "build", "--input", f"stores={stores}")

    entry = graph.queue_graph(Overrides({"stores": str(stores)}), None, lambda *_: None)
    assert clean(0)[0] == 0  # between a DAG's two tasks
    assert graph.publish_graph(graph.GraphJob.load(entry), lambda *_: None)
    monkeypatch.setattr(graph, "LONGEST_WAIT", 0)
    assert clean(0)[0] == 2


def test_the_documented_salvage_of_a_registry_works(champion, home, products):
    if not shutil.which("sqlite3"):
        pytest.skip("sqlite3 is not installed")
    with closing(sqlite3.connect(database := home / "mlflow" / "mlflow.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'params'").fetchone()
    with database.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    page = (Path(__file__).parents[2] / "docs" / "lifecycle.md").read_text().partition("## Recovery")[2]
    subprocess.run(page.split("```")[1].removeprefix("sh"), shell=True, check=True)
    assert status()["champion"] == 1 and "Version 2" in train_segments(products)
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_disk_with_no_byte_free_can_be_cleaned(champion, home, products, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["unshare", "-rm", "sh", "-ec", f"mount -t tmpfs -o size=8m none {disk}"]
    if not shutil.which("unshare") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    with closing(sqlite3.connect(home / "mlflow" / "mlflow.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so that opening it needs room
    mount[-1] += f"""
        cp -a {home} {disk}/home; cat /dev/zero > {disk}/filler || true
        TILLWISE_HOME={disk}/home {shlex.join(TILLWISE)} clean --days 0"""
    assert "Removed 3 intermediates" in subprocess.run(mount, capture_output=True, text=True).stdout


def test_a_full_database_gets_no_traceback_from_mlflow(champion, products, tmp_path):
    def limit():  # room for SQLite's index of its log, but not for the log
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**15, 2**15))

    assert status()["champion"] == 1  # which leaves no change of address to be written
    command = [*TILLWISE, "score", SEGMENTS, "--input", f"products={products}", "--out", tmp_path / "s.csv"]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert "database cannot be written" in done.stderr and "Traceback" not in done.stderr
