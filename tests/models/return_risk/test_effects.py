import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from tillwise.models.return_risk._kernels import step_effects


def test_steps_close_on_the_penalised_logistic_regression():
    rng, count, penalties = np.random.default_rng(0), 2000, (1.5, 8.0)
    groups = [rng.integers(-1, 50, count), rng.integers(0, 10, count)]
    returned = rng.random(count) < 0.2 + 0.01 * groups[0]
    effects, odds = [np.zeros(50), np.zeros(10)], np.ones(count)
    for _ in range(300):
        for group, penalty, each in zip(groups, penalties, effects, strict=True):
            step_effects(group, returned, np.ones(count), penalty, each, odds)
    scale = np.repeat(penalties, [50, 10]) ** -0.5
    design = np.hstack([group[:, None] == np.arange(group.max() + 1) for group in groups]) * scale
    slow = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(
        sparse.csr_array(design), returned
    )
    np.testing.assert_allclose(np.concatenate(effects), slow.coef_[0] * scale, atol=1e-4)
