"""Kills a real run with SIGKILL inside each step, and starts it again."""

import pandas as pd

from tests.pipeline.killer import killed
from tests.support import SEGMENTS, cli, runs, segments_command, status, three_groups

TRAINER = "tillwise.models.product_segments.trainer:TRAINER"
KILLS = {
    "extract": ("pandas:DataFrame", "to_parquet", 1),
    "features": ("tillwise.data.state:State", "save", 1),
    "sweep, inside a trial": (TRAINER, "validate", 2),
    "sweep, while logging a trial": ("tillwise.tracking.runs:Run", "log", 1),
    "train": (TRAINER, "refit", 1),
    "evaluate": ("tillwise.pipeline.training.bundle:Record", "save", 1),
    "register, while logging a baseline": ("tillwise.tracking.runs:Run", "log", 2),
    "register, once the version exists": ("tillwise.tracking.registry:Registry", "create_version", 1),
}


def test_a_kill_in_every_step_still_gives_one_version(champion, tmp_path):
    three_groups(seed=1).to_csv(tmp_path / "new.csv", index=False)
    command = segments_command(
        tmp_path / "new.csv", "--out", tmp_path / "out", trials=4, gate_tolerance=1, gate_max_drop=1
    )
    for step, point in KILLS.items():
        killed(point, command)
        assert not (tmp_path / "out").exists(), step
        assert status()["champion"] == 1, step
        assert [run for run in runs() if run.info.status == "RUNNING"] == [], step

    cli(*command)
    state = status()
    assert (state["versions"], state["champion"], state["challenger"]) == ([1, 2], 1, 2)
    assert {run.info.status for run in runs()} == {"FINISHED"}
    assert len(runs(role="model")) == 2
    tried = [trial.data.params["k"] for trial in runs(role="trial")]
    assert len(tried) == len(set(tried)) == 4
    baselines = [
        run.info.run_name
        for run in runs(role="baseline", **{"mlflow.parentRunId": state["details"]["2"]["run_id"]})
    ]
    assert len(baselines) == len(set(baselines))
    assert len(pd.read_parquet(tmp_path / "out" / "predictions.parquet")) == 240


def test_a_resumed_sweep_runs_only_the_remaining_trials(champion, products):
    command = segments_command(products, trials=5)
    killed((TRAINER, "validate", 4), command)
    before = [trial.info.run_id for trial in runs(role="trial")]
    assert len(before) == 3
    assert "3 of 5" in cli(*command)
    after = [trial.info.run_id for trial in runs(role="trial")]
    assert len(after) == 5 and after[:3] == before


def test_a_killed_score_keeps_the_earlier_output(champion, products, tmp_path):
    out = tmp_path / "scores.parquet"
    out.write_text("earlier")
    killed(
        ("pyarrow.parquet", "write_table", 1),
        ["score", SEGMENTS, "--input", f"products={products}", "--out", out],
    )
    assert out.read_text() == "earlier"
    status()
    assert [run.info.status for run in runs(f"{SEGMENTS}_score")] == ["KILLED"]
