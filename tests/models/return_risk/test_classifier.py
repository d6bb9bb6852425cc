import lightgbm
import numpy as np
import pandas as pd
import pytest

from tillwise.models.return_risk._kernels import add_tree_effects
from tillwise.models.return_risk.classifier import ReasonCode, top_reasons
from tillwise.models.return_risk.fitting import forest_of


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_exported_trees_score_as_lightgbm_does(depth):
    rng = np.random.default_rng(depth)
    x = rng.normal(size=(1000, 4))
    y = x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(size=1000) > 0
    x[(rng.random(1000) < 0.3) & y, 2] = np.nan
    x[:, 3] = 0
    x[:, 1], weights = x[:, 1].round(), rng.random(1000)
    parameters = {"objective": "binary", "max_depth": depth, "max_bin": 20, "verbosity": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(x, y, weight=weights), 15)
    forest, effects = forest_of(booster, depth), np.zeros((1000, 4))
    x[::7, 0] = np.nan  # never blank in training
    add_tree_effects(forest, x.T.copy(), np.arange(4, dtype=np.uint32), effects)
    ours = forest["value"][:, 1].sum() + effects.sum(axis=1)
    np.testing.assert_allclose(ours, booster.predict(x, raw_score=True), atol=1e-12)
    assert not effects[:, 3].any()


def test_reasons_state_the_facts_behind_the_largest_effects():
    reason_codes = [
        ReasonCode({"a": np.array([5.0, np.nan])}, "a is low", "a is high", "a is unknown"),
        ReasonCode({"b": np.array([1.0, np.nan])}, "b is low", "b is high"),
        ReasonCode({"c": np.array([0.0, 1.0])}, "c is low", "c is high", threshold=0.5, monotonic=True),
    ]
    chosen = top_reasons(reason_codes, np.array([[0.1, -0.3, 0.5], [-0.1, 0.9, -0.5]]), {"a": 2, "b": 2}, 2)
    assert [line.dropna().tolist() for _, line in pd.DataFrame(chosen).items()] == [
        ["b is low (lowers the risk)", "a is high (raises the risk)"],
        ["a is unknown (lowers the risk)"],
    ]
