"""The command for a GPU host, with the CPU standing in."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.gpu import Comparison
from benchmarks.gpu_trials import TRIALS, Trial, untrained_encoder
from tests.models.fake_cuda import fake_gpu
from tests.support import cli, status

MAE, F1 = Trial("cuda", 1, "MAE", 10, False, 0), Trial("cuda", 1, "F1", 0.9, True, 0)


def test_it_leaves_figures_and_bundles_that_register(tmp_path, pytestconfig):
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]  # tests run side by side
    command = [
        sys.executable,
        "-m",
        "benchmarks.gpu",
        "--device",
        "cpu",
        "--small",
        "--out",
        tmp_path / "out",
    ]
    subprocess.run([*one_core, *command], cwd=pytestconfig.rootpath, check=True)
    figures = json.loads((tmp_path / "out" / "gpu.json").read_text())
    for kind in TRIALS:
        ours, theirs = figures[kind]["on_device"], figures[kind]["on_two_cores"]
        assert ours["value"] == pytest.approx(theirs["value"]) and ours["value"] > 0
        cli("register", tmp_path / "out" / kind)
        assert status(kind)["versions"] == [1]


@pytest.mark.parametrize("kind", TRIALS)
def test_a_trial_runs_on_a_fake_gpu(kind, tmp_path):
    settings = {"sample_scale": 0.1, "epochs": 2, "encoder": untrained_encoder(tmp_path, small=True)}
    with fake_gpu():
        trial = TRIALS[kind](settings)
    assert trial.device == "cuda" and trial.answer_gap < 1e-6


@pytest.mark.parametrize(
    ("usual", "change", "faults"),
    [
        (MAE, {"value": 9}, 0),
        (MAE, {"value": 10.5}, 1),
        (MAE, {"value": float("nan")}, 1),
        (F1, {"value": 0.95, "epoch_seconds": 9}, 0),
        (F1, {"value": 0.85, "answer_gap": 0.02}, 2),
    ],
)
def test_worse_accuracy_and_other_answers_are_faults(usual, change, faults):
    assert len(Comparison(replace(usual, **change), usual).faults) == faults
