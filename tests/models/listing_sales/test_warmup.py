import numpy as np
import pytest
from scipy.optimize import approx_fprime

from tillwise.models.listing_sales.rbf import BASES, Kernel
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.warmup import (
    Hyperparameters,
    maximise_likelihood,
    negative_log_marginal_likelihood,
)


def rows(count):
    """The first number and the first category matter. The second of each does not."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(count, 2)), rng.integers(3, size=(count, 2))])
    x[1] = x[0]
    return x, np.sin(2 * x[:, 0]) + (x[:, 2] == 1) + rng.normal(0, 0.1, count)


@pytest.mark.parametrize("name", BASES)
def test_gradient_matches_finite_differences(name):
    x, y = rows(40)

    def at(logs):
        return negative_log_marginal_likelihood(Kernel(name, np.exp(logs[:-1]), 2), np.exp(logs[-1]), x, y)

    logs = np.log([0.8, 0.3, 0.5, 0.2, 0.1])
    np.testing.assert_allclose(at(logs)[1], approx_fprime(logs, lambda logs: at(logs)[0], 1e-6), atol=1e-3)


def test_features_that_matter_get_the_larger_scales():
    scales = maximise_likelihood("matern12", *rows(300), 2).scales
    assert min(scales[[0, 2]]) > 5 * max(scales[[1, 3]])


def test_factors_multiply_what_was_learned(listings):
    found = Hyperparameters.fit(listings[:60], listings["sales"][:60].to_numpy(), ListingSettings())
    rbf = found.new_learner(ListingSettings(width_factor=2, ridge_factor=3)).rbf
    np.testing.assert_allclose([*rbf.kernel.scales, rbf.ridge], [*found.scales / 2, 3 * found.ridge])
