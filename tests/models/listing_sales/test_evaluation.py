import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from tillwise.models.listing_sales.evaluation import accuracy, baselines
from tillwise.models.listing_sales.rbf import Kernel


def test_each_baseline_equals_its_obvious_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 3))
    y = x @ [1, -2, 0.5] + rng.normal(size=700)
    predicted = baselines(Kernel("gaussian", np.ones(3), 3), x, y, 100, 120, drifts=False)
    design, mean = np.column_stack([np.ones(700), x]), y[:100].mean()
    for row in (100, 119, 355, 356, 699):
        window = slice(max(0, row - 120), row)
        nearest = np.linalg.norm(x[window] - x[row], axis=1).argsort()[:10]
        ridge = Ridge(fit_intercept=False).fit(design[:row], y[:row] - mean)
        expected = {
            "running_mean": y[:row].mean(),
            "online_linear": mean + ridge.predict(design[[row]])[0],
            "nearest_neighbours": y[window][nearest].mean(),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(predicted[name][row - 100], value, atol=1e-9, err_msg=name)


def test_the_linear_baseline_follows_a_drift():
    x = np.random.default_rng(0).normal(size=(1500, 1))
    y = x[:, 0] * np.cos(np.arange(1500) / 200)
    predicted = baselines(Kernel("gaussian", np.ones(1), 1), x, y, 500, 50)["online_linear"]
    assert np.std(predicted - y[500:]) < y.std() / 3


def test_metrics_by_hand():
    rows = pd.DataFrame({"sales": [0, 1, 3], "prediction": [1, 3, 1], "lower": [0, 2, 0], "upper": [2, 4, 3]})
    expected = {"rmsle": np.log(2), "mae": 5 / 3, "error_rate": 4 / 3, "zero_sales_rows": 1}
    assert accuracy(rows) == pytest.approx(expected | {"interval_coverage": 2 / 3})
    assert accuracy(rows.assign(expected_sales=[1, 2, 2]))["total_bias"] == pytest.approx(1 / 4)
