import numba
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from sklearn.gaussian_process.kernels import Matern

from tillwise.errors import NonFiniteError
from tillwise.models.listing_sales.rbf import BASES, RBF, Kernel, sliding_innovations

SCALES = np.array([0.7, 0.2, 0.4])
KERNEL = Kernel("matern32", np.full(3, 0.6), 3)


def stream(count, seed=0):
    """Two numbers and a category, drawn from few enough listings that rows repeat."""
    rng = np.random.default_rng(seed)
    listings = np.column_stack([rng.normal(size=(150, 2)), rng.integers(4, size=150)])
    x = listings[rng.integers(150, size=count)]
    return x, 3 + np.sin(2 * x[:, 0]) + 0.3 * x[:, 2] + rng.normal(0, 0.2, count)


def fresh_solve(rbf, x, y, at):
    x, y = x[-rbf.capacity :], y[-rbf.capacity :]
    k_star = rbf.kernel(at, x)
    weights = np.linalg.solve(rbf.kernel(x, x) + rbf.ridge * np.eye(len(y)), k_star.T).T
    return y.mean() + weights @ (y - y.mean()), 1 + rbf.ridge - (weights * k_star).sum(axis=1)


@pytest.mark.parametrize("name", ["gaussian", "inverse_multiquadric"])
def test_matches_scipy_on_one_hot_categories(name):
    x, y = stream(100)
    rbf = RBF(Kernel(name, SCALES, 2), 0.05, 80)
    rbf.learn(x, y)
    points = np.column_stack([x[:, :2] * SCALES[:2], np.eye(4)[x[:, 2].astype(int)] * SCALES[2] / 2**0.5])
    mean = y[20:].mean()
    scipy = RBFInterpolator(points[20:], y[20:] - mean, kernel=name, epsilon=1, smoothing=0.05, degree=-1)
    np.testing.assert_allclose(rbf.predict_mean(x), mean + scipy(points), atol=1e-9)


@pytest.mark.parametrize(("name", "nu"), [("matern12", 0.5), ("matern32", 1.5), ("matern52", 2.5)])
def test_matern_kernels_match_scikit_learn(name, nu):
    x, _ = stream(30)
    np.testing.assert_allclose(Kernel(name, SCALES, 3)(x, x), Matern((2 * nu) ** 0.5 / SCALES, nu=nu)(x))


@pytest.mark.parametrize("seed", range(15))
def test_any_mix_of_blocks_and_single_rows_equals_fresh_solves(seed):
    rng = np.random.default_rng(seed)
    capacity = [10, 63, 131, 275, 5000][seed % 5]
    rbf = RBF(Kernel(rng.choice(list(BASES)), SCALES, 2), 10 ** rng.uniform(-3, 0), capacity)
    sizes = rng.permutation([0, 1, 1, 7, 49, 50, rng.integers(51, 300), 530])
    x, y = stream(sizes.sum(), seed)
    for stop, size in zip(sizes.cumsum(), sizes, strict=True):
        start = stop - size
        if size == 1:
            predicted = np.array([rbf.learn_one(x[start], y[start])]).T
        else:
            predicted = np.array(rbf.learn(x[start:stop], y[start:stop]))
        for row in {start, stop - 1, *rng.integers(start, stop + 1, 4)} & set(range(max(start, 1), stop)):
            expected = np.ravel(fresh_solve(rbf, x[:row], y[:row], x[[row]]))
            np.testing.assert_allclose(predicted[:, row - start], expected, atol=1e-8)
    mean, variance = fresh_solve(rbf, x, y, x[:600])
    np.testing.assert_allclose(rbf.predict(x[:600]), (mean, variance), atol=1e-8)
    assert rbf.predict_one(x[0]) == pytest.approx(mean[0], abs=1e-8)


def test_leave_one_out_equals_solving_without_each_row():
    rng = np.random.default_rng(0)
    x, y, kernel = rng.normal(size=(30, 2)), rng.normal(size=30), Kernel("matern12", np.ones(2), 2)
    rbf, gram, expected = RBF(kernel, 0.1, 50), kernel(x, x) + 0.1 * np.eye(30), []
    rbf.hold(x, y)
    for row in range(30):
        rest = np.arange(30) != row
        weights = np.linalg.solve(gram[rest][:, rest], gram[rest, row])
        expected.append((y.mean() + weights @ (y[rest] - y.mean()), 1.1 - weights @ gram[rest, row]))
    np.testing.assert_allclose(np.column_stack(rbf.leave_one_out()), expected)


def test_100_000_updates_neither_drift_nor_grow():
    x, y = stream(100_000)
    rbf = RBF(Kernel("gaussian", SCALES, 2), 1e-4, 100)
    held = []
    for row in range(len(y)):
        rbf.learn_one(x[row], y[row])
        if row in (1000, len(y) - 1):
            held.append(sum(part.nbytes for part in vars(rbf).values() if isinstance(part, np.ndarray)))
    np.testing.assert_allclose(rbf.predict(x[:200]), fresh_solve(rbf, x, y, x[:200]), atol=1e-6, rtol=0)
    assert held[0] == held[1]


def test_a_singular_matrix_is_a_named_error():
    with pytest.raises(NonFiniteError, match="singular"):
        RBF(Kernel("gaussian", SCALES, 2), 0.0, 50).learn(np.zeros((5, 3)), np.ones(5))


def rows(count):
    rng = np.random.default_rng(count)
    return rng.normal(size=(count, 3)), rng.normal(size=(count, 2))


@pytest.mark.parametrize("window", [10, 29, 31, 32, 33, 34, 64, 67])
@pytest.mark.parametrize("more", [1, 2, 31, 100])
def test_every_innovation_equals_a_fresh_solve_wherever_the_blocks_end(window, more):
    x, targets = rows(window + more)
    matrix, expected = KERNEL(x, x) + 0.1 * np.eye(len(x)), []
    for row in range(window, len(x)):
        held = slice(row - window, row)
        weights = np.linalg.solve(matrix[held, held], matrix[held, row])
        expected.append([*(targets[row] - weights @ targets[held]), 1.1 - weights @ matrix[held, row]])
    np.testing.assert_allclose(sliding_innovations(KERNEL, 0.1, x, targets, window), expected, atol=1e-12)


def test_threads_change_no_answer(monkeypatch):
    answers = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        answers.append(sliding_innovations(KERNEL, 0.1, *rows(2503), 301))
    np.testing.assert_allclose(*answers, rtol=0, atol=1e-13)


def test_a_singular_window_is_a_named_error():
    with pytest.raises(NonFiniteError, match="singular"):
        sliding_innovations(KERNEL, 0.0, np.zeros((30, 3)), np.ones((30, 2)), 10)


@pytest.mark.parametrize("block", [1, 700])
def test_drift_is_the_place_in_the_stream_as_one_more_feature(block):
    rng = np.random.default_rng(0)
    x, y = np.column_stack([rng.normal(size=700), rng.integers(3, size=700)]), rng.normal(size=700)
    drifting = RBF(Kernel("matern32", np.ones(2), 1, drift=0.02), 0.1, 90)
    plain = RBF(Kernel("matern32", np.array([0.02, 1, 1]), 2), 0.1, 90)
    found = [drifting.learn(x[at : at + block], y[at : at + block]) for at in range(0, 700, block)]
    np.testing.assert_allclose(np.hstack(found), plain.learn(np.column_stack([range(700), x]), y), atol=1e-9)
    np.testing.assert_allclose(
        drifting.predict(x), plain.predict(np.column_stack([[700] * 700, x])), atol=1e-9
    )
