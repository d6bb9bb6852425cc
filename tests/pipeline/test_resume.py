import pandas as pd
import pytest

import tillwise
from tests.support import as_options, cli, runs, status
from tillwise.data.sample.shop import Shop
from tillwise.models.kinds import dataset_class
from tillwise.pipeline import runner
from tillwise.pipeline.config.request import Overrides, train_request
from tillwise.pipeline.promotion import aliases, register
from tillwise.pipeline.promotion.lineage import PARENT, Lineage
from tillwise.pipeline.training.steps import evaluate
from tillwise.tracking.database import client
from tillwise.tracking.registry import Registry
from tillwise.tracking.runs import Run

KIND = "listing_sales"


def test_a_resumed_run_records_the_champions_settings_and_equals_an_unbroken_one(tmp_path):
    listings = dataset_class(KIND).sample(Shop(scale=0.2))["listings"]
    half = len(listings) // 2

    def run(rows, name, *settings):
        rows.to_parquet(tmp_path / f"{name}.parquet")
        options = [word for setting in settings for word in ("--set", setting)]
        source = f"listings={tmp_path}/{name}.parquet"
        return cli("run", KIND, "--input", source, "--trials", 0, *options, "--out", tmp_path / name)

    run(listings[:half], "first", "window=60", "warmup=80")
    assert "carries on" not in run(listings[half - 20 :], "resumed", "resume=champion")
    assert runs(KIND, role="model")[-1].data.params["window"] == "60"

    run(listings, "unbroken", "window=60", "warmup=80")
    resumed, unbroken = (
        pd.read_parquet(tmp_path / name / "predictions.parquet") for name in ("resumed", "unbroken")
    )
    assert len(resumed) == len(listings) - half
    assert resumed["prediction"].tolist() == pytest.approx(unbroken["prediction"][-len(resumed) :].tolist())


def test_a_resumed_run_never_replaces_a_champion_that_it_did_not_start_from(tmp_path, monkeypatch):
    listings = dataset_class(KIND).sample(Shop(scale=0.2))["listings"]
    for name, rows in {"first": listings[:-200], "b": listings[-200:-100], "c": listings[-100:]}.items():
        rows.to_parquet(tmp_path / f"{name}.parquet")

    def run(name, resume="champion"):
        settings = as_options({"resume": resume, "promotion": "auto", "gate_max_drop": 9})
        return cli("run", KIND, "--input", f"listings={tmp_path}/{name}.parquet", "--trials", 0, *settings)

    def evaluate_after_another_run(job, progress):
        monkeypatch.setattr(runner, "evaluate", evaluate)
        runner.run(
            train_request(KIND, Overrides({"listings": f"{tmp_path}/b.parquet"}, {}, job.given), 0),
            None,
            progress,
        )
        evaluate(job, progress)

    run("first", resume="none")
    monkeypatch.setattr(runner, "evaluate", evaluate_after_another_run)
    assert "version 2 has since become champion" in run("c")
    assert status(KIND)["champion"] == 2


@pytest.fixture
def weeks(tmp_path):
    """The rows, and a function that runs one week of them. Week 0 is the first 200 rows."""
    listings = dataset_class(KIND).sample(Shop(scale=0.2))["listings"]

    def run(week, exits=0, **settings):
        rows = listings[100 + 100 * week : 200 + 100 * week] if week else listings[:200]
        rows.to_parquet(path := tmp_path / f"{week}.parquet")
        settings |= {"resume": "champion"} if week else {}
        return cli(
            "run", KIND, "--input", f"listings={path}", "--trials", 0, *as_options(settings), exits=exits
        )

    return listings, run


@pytest.mark.parametrize("promotion", ["approve", "auto", "never"])
def test_weekly_resumes_equal_one_unbroken_run(weeks, promotion):
    listings, run = weeks
    for week in range(3):
        run(week, promotion=promotion)
    assert "already learned all 100 rows" in run(1, exits=2, promotion=promotion)
    assert status(KIND)["champion"] == (3 if promotion == "auto" else 1)
    new, unbroken = listings[400:], tillwise.ListingSales().fit(listings=listings[:400])
    pd.testing.assert_frame_equal(
        tillwise.load(f"{KIND}@3").predict(listings=new), unbroken.predict(listings=new), rtol=1e-8
    )


def test_a_rejected_week_is_left_out_and_said_to_be(weeks):
    _, run = weeks
    run(0), run(1)
    aliases.decide(KIND, 2, False, "someone")
    assert "version 2 was rejected" in run(2)
    assert len(tillwise.load(f"{KIND}@3")._fitted().model.seen.fingerprints) == 300


def test_a_run_that_is_overtaken_while_it_registers_fails_the_gate(weeks, monkeypatch):
    _, run = weeks
    log = register._log

    def log_after_another_run(*args):
        monkeypatch.setattr(register, "_log", log)
        run(1)
        log(*args)

    run(0)
    monkeypatch.setattr(register, "_log", log_after_another_run)
    assert "version 2 has since been registered" in run(2)
    assert status(KIND)["challenger"] == 2


def test_a_held_version_holds_those_that_carry_on_from_it(weeks, monkeypatch):
    _, run = weeks
    run(0)
    with monkeypatch.context() as patch:
        patch.setattr("tillwise.pipeline.promotion.champion.changes", lambda *_: ["Prices are in cents."])
        run(1, promotion="auto")
    assert "version 2, which is held. Prices are in cents." in run(2, promotion="auto")
    assert (status(KIND)["champion"], status(KIND)["challenger"]) == (1, 3)


def test_a_resumed_version_without_the_tag_carries_on_from_its_champion(weeks):
    _, run = weeks
    run(0), run(1), run(0, seed=1)
    for each in runs(KIND, role="model"):
        client().delete_tag(each.info.run_id, PARENT)
    assert tip() == 2


def tip():
    return Lineage(Registry(KIND), Registry(KIND).champion()).tip


def add(parent, passed=True, synthetic=False):
    """Register an empty version, judged against the champion."""
    registry = Registry(KIND)
    run = Run.create(KIND, {PARENT: parent})
    return registry.create_version(run, synthetic, passed, "", registry.champion_number(), {}).number


@pytest.fixture
def line(monkeypatch):
    """Version 1 is the champion, and 2, 3 and 4 each carry on from the one before."""
    monkeypatch.setattr(Registry, "damage", lambda *_, **__: "")  # these versions have no files
    aliases.promote(KIND, add(None))
    for parent in (1, 2, 3):
        add(parent)


def test_the_line_passes_over_failed_synthetic_and_fresh_versions(line):
    add(add(4, passed=False)), add(None), add(None, synthetic=True)
    assert tip() == 4


def test_a_rejection_ends_the_line_there(line):
    aliases.decide(KIND, 3, False, "someone")
    assert tip() == 2
    assert "version 3 was rejected" in aliases.decide(KIND, 4, True, "someone")[0]
    aliases.promote(KIND, 3)
    assert tip() == 4


def test_versions_of_one_line_are_approved_forwards_and_never_backwards(line):
    assert aliases.decide(KIND, 2, True, "someone")[1] and tip() == 4
    assert aliases.decide(KIND, 4, True, "someone")[1]
    assert not aliases.decide(KIND, 3, True, "someone")[1]
    assert Registry(KIND).champion_number() == tip() == 4


def test_a_rollback_undoes_all_that_was_learned_since(line):
    aliases.promote(KIND, 3)
    aliases.rollback(KIND)
    assert tip() == 1
    assert add(1) == tip()
