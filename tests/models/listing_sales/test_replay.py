import numba
import numpy as np
import pytest

from tillwise.errors import NonFiniteError
from tillwise.models.listing_sales.kernels import Kernel
from tillwise.models.listing_sales.replay import replay

KERNEL = Kernel("matern32", np.full(3, 0.6), 3)


def rows(count):
    rng = np.random.default_rng(count)
    return rng.normal(size=(count, 3)), rng.normal(size=(count, 2))


@pytest.mark.parametrize("window", [10, 29, 31, 32, 33, 34, 64, 67])
@pytest.mark.parametrize("more", [1, 2, 31, 100])
def test_every_row_equals_a_fresh_solve_wherever_the_strips_end(window, more):
    x, targets = rows(window + more)
    matrix, expected = KERNEL(x, x) + 0.1 * np.eye(len(x)), []
    for row in range(window, len(x)):
        held = slice(row - window, row)
        weights = np.linalg.solve(matrix[held, held], matrix[held, row])
        expected.append([*(targets[row] - weights @ targets[held]), 1.1 - weights @ matrix[held, row]])
    np.testing.assert_allclose(replay(KERNEL, 0.1, x, targets, window), expected, atol=1e-12)


def test_threads_change_no_answer(monkeypatch):
    answers = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        answers.append(replay(KERNEL, 0.1, *rows(2503), 301))
    np.testing.assert_allclose(*answers, rtol=0, atol=1e-13)


def test_a_singular_window_is_a_named_error():
    with pytest.raises(NonFiniteError, match="singular"):
        replay(KERNEL, 0.0, np.zeros((30, 3)), np.ones((30, 2)), 10)
