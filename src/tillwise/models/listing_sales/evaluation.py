"""Metrics, baselines and diagnostics: what a model leans on, and what an update saves."""

from functools import partial
from timeit import repeat

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics, Scores
from tillwise.models.listing_sales._kernels import recursive_least_squares
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.rbf import RBF, Kernel, means_before
from tillwise.models.noise import block_means

_NEIGHBOURS = 10
_BLOCK = 256
_LEVELS = 40  # one-hot columns, shared among the categories
_DRIFTS = (0.0, 1e-5, 1e-4, 1e-3)
_REPLICATES = 20  # long runs, since neighbouring rows share a season or a category
_PROBES = 500
_TIMED_SIZES = (20, 50, 100, 250, 500, 1000, 2000)


def log_errors(rows: pd.DataFrame) -> pd.Series:
    """Give each row's error in log1p(sales), which is positive where a listing sold more than predicted."""
    return np.log1p(rows["sales"]) - np.log1p(rows["prediction"])


def accuracy(rows: pd.DataFrame) -> Metrics:
    """Compute the metrics from the columns of predictions.parquet.

    `error_rate` is the paper's mean of |y − ŷ|/y (§2.3), which is undefined on the `zero_sales_rows`.
    `total_bias` is how far the sum of `expected_sales` lies above that of sales, as a share.
    """
    sales, missed = rows["sales"], (rows["sales"] - rows["prediction"]).abs()
    metrics = {"rmsle": np.sqrt((log_errors(rows) ** 2).mean()), "mae": missed.mean()}
    if (sales > 0).any():
        metrics["error_rate"] = (missed / sales)[sales > 0].mean()
    metrics["zero_sales_rows"] = (sales == 0).sum()
    if "lower" in rows:
        metrics["interval_coverage"] = sales.between(rows["lower"], rows["upper"]).mean()
    if "expected_sales" in rows and sales.any():
        metrics["total_bias"] = rows["expected_sales"].sum() / sales.sum() - 1
    return {name: float(value) for name, value in metrics.items()}


def score(rows: pd.DataFrame) -> Scores:
    """Give the metrics, and replicates of RMSLE on runs of the stream.

    The root is linearised about the whole test's mean square, so that the replicates average to the metric.
    """
    metrics = accuracy(rows)
    rmsle = metrics["rmsle"]
    shares = (rmsle + log_errors(rows) ** 2 / (rmsle or 1)) / 2
    return Scores(metrics, {"rmsle": block_means(shares, _REPLICATES)})


def baselines(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, start: int, window: int, drifts: bool = True
) -> dict[str, np.ndarray]:
    """Predict y in simpler ways for the rows from `start` on, each from the rows before it."""
    return {
        "running_mean": means_before(y, len(y))[start:],
        "online_linear": online_linear(x, y, start, kernel.numbers, _DRIFTS if drifts else (0.0,)),
        "nearest_neighbours": nearest_neighbours(kernel, x, y, start, window),
    }


def design_matrix(x: np.ndarray, start: int, numbers: int) -> np.ndarray:
    """Give a column of ones, the numbers, and a flag for each level that is common before `start`."""
    columns = [np.ones((len(x), 1)), x[:, :numbers]]
    for codes in x[:, numbers:].T:
        levels, counts = np.unique(codes[:start], return_counts=True)
        commonest = np.argsort(-counts)[: max(2, _LEVELS // (x.shape[1] - numbers))]
        columns.append(codes[:, None] == levels[commonest])
    return np.ascontiguousarray(np.hstack(columns))


def online_linear(
    x: np.ndarray, y: np.ndarray, start: int, numbers: int, drifts: tuple[float, ...]
) -> np.ndarray:
    """Predict by recursive least squares, whose weights drift as fast as suited the rows before `start`."""
    design, centred = design_matrix(x, start, numbers), y - y[:start].mean()

    def squared_error(drift: float) -> float:
        predicted = recursive_least_squares(design[:start], centred[:start], drift)
        return np.square(predicted - centred[:start]).sum()

    return y[:start].mean() + recursive_least_squares(design, centred, min(drifts, key=squared_error))[start:]


def nearest_neighbours(kernel: Kernel, x: np.ndarray, y: np.ndarray, start: int, window: int) -> np.ndarray:
    """Predict the mean of the nearest rows in the window, by the kernel's distance."""
    predicted = []
    for first in range(start, len(y), _BLOCK):
        rows, earlier = slice(first, first + _BLOCK), slice(max(0, first - window), first + _BLOCK)
        distances = kernel.distances(x[rows], x[earlier])
        age = first + np.arange(len(distances))[:, None] - earlier.start - np.arange(distances.shape[1])
        distances[(age < 1) | (age > window)] = np.inf
        predicted.append(mean_of_nearest(distances, y[earlier]))
    return np.concatenate(predicted)


def mean_of_nearest(distances: np.ndarray, y: np.ndarray) -> np.ndarray:
    count = min(_NEIGHBOURS, len(y))
    return y[distances.argpartition(count - 1)[:, :count]].mean(axis=1)


def importance(learner: Learner, x: np.ndarray, seed: int) -> pd.Series:
    """Give each column's share of how far predictions move when one column at a time is shuffled."""
    rng, sources = np.random.default_rng(seed), np.array(learner.encoder.sources)
    x, shuffled = (rng.permutation(x)[:_PROBES] for _ in range(2))
    usual = learner.predict_logs(x)
    moved = pd.Series(
        {
            name: np.square(learner.predict_logs(np.where(sources == name, shuffled, x)) - usual).mean()
            for name in dict.fromkeys(learner.encoder.sources)
        },
        dtype=float,
    ).pow(0.5)
    return (moved / (moved.sum() or 1)).sort_values(ascending=False, kind="stable")


def update_times(rbf: RBF, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Time one more row in milliseconds, by an update and by a fresh solve, as the rows held grow."""
    times = {}
    for size in (size for size in _TIMED_SIZES if size <= len(y)):
        model = RBF(rbf.kernel, rbf.ridge, capacity=size + 10)

        def refit(model: RBF = model, size: int = size) -> None:
            model.hold(x[:size], y[:size])
            model.predict_one(x[-1])

        refit_seconds = min(repeat(refit, number=1, repeat=3))
        update_seconds = min(repeat(partial(model.learn_one, x[-1], y[-1]), number=1, repeat=5))
        times[size] = {"Refit": 1000 * refit_seconds, "Update": 1000 * update_seconds}
    return pd.DataFrame.from_dict(times, orient="index")
