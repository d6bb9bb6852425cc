"""The sliding-window RBF against refitting SciPy's interpolator, and against river's Hoeffding tree."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.interpolate import RBFInterpolator

from benchmarks.harness import Measure, Race, one_core, run_peer, timed
from tillwise.data.read import read_table
from tillwise.models.listing_sales.estimator import OnlineRBF
from tillwise.models.listing_sales.evaluation import accuracy
from tillwise.models.listing_sales.learner import to_units
from tillwise.models.listing_sales.memory import Memory
from tillwise.models.listing_sales.model import ListingModel
from tillwise.models.listing_sales.rbf import RBF, Kernel
from tillwise.models.listing_sales.seen import SeenRows
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import SPEC
from tillwise.models.listing_sales.warmup import Hyperparameters

WINDOW, WARMUP, REFITS, UPDATES = 500, 1049, 100, 100_000
# The peers take numbers only, so nobody gets the categories.
TEXT_COLUMNS = ["listing_id", "category", "shop_location"]


def run() -> Iterator[Race | Measure]:
    source = Path(os.environ["TILLWISE_TEST_DATA"]) / "shopee_listings" / "listings.csv"
    rows = read_table(str(source), SPEC.tables[0]).frame.drop(columns=TEXT_COLUMNS)
    yield from against_refit(rows)
    with one_core():
        race = against_river(rows)
    yield race
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        gap, growth = fresh.submit(long_stream).result()
    workload = f"{UPDATES:,} single updates at window {WINDOW}, with many repeated rows"
    yield Measure("listing_gap_to_fresh_solve", gap, "log units", workload)
    yield Measure("listing_memory_growth", growth, "MB", f"{workload}; from the 10,000th to the last")


def timed_replay(rows: pd.DataFrame, kernel: str) -> tuple[float, pd.DataFrame, ListingModel]:
    """From raw rows to predictions in units, with their ranges."""
    sales, settings = rows["sales"].to_numpy(), ListingSettings(kernel=kernel, window=WINDOW)
    learner = Hyperparameters.fit(rows[:WARMUP], sales[:WARMUP], settings).new_learner(settings)
    learner.learn(learner.encoder.encode(rows[:WARMUP]), sales[:WARMUP])
    warm = ListingModel.of(learner, Memory(), SeenRows.empty(learner.encoder.attributes, rows))
    seconds, answer = timed(
        lambda: warm.new_learner().replay(warm.encoder.encode(rows[WARMUP:]), sales[WARMUP:]), 7
    )
    return seconds, answer.assign(sales=sales[WARMUP:]), warm


def against_refit(rows: pd.DataFrame) -> Iterator[Race]:
    """With the Gaussian kernel, since SciPy has no Matérn."""
    first_call, _ = timed(two_windows, 1)
    seconds, answer, warm = timed_replay(rows, "gaussian")
    x, y = warm.encoder.encode(rows) * warm.scales, np.log1p(rows["sales"].to_numpy())

    def refits() -> list[float]:
        windows = [(row, slice(row - WINDOW, row)) for row in range(WARMUP, WARMUP + REFITS)]
        return [fresh_solve(x[held], y[held], warm.ridge, x[[row]])[0] for row, held in windows]

    refit_seconds, theirs = timed(refits)
    np.testing.assert_allclose(answer["prediction"][:REFITS], to_units(theirs), rtol=1e-8, atol=1e-8)
    refit, workload = refit_seconds / REFITS, f"a row of shopee_listings at window {WINDOW}"
    peer = "SciPy RBFInterpolator refit"
    yield Race("listing_replay_refit", peer, seconds / len(answer), refit, workload, first_call)

    model = OnlineRBF(warmup=WARMUP, kernel="gaussian", window=WINDOW)
    model.learn_many(rows[:WARMUP], rows["sales"][:WARMUP])
    stream, predicted = iter(rows[WARMUP:].to_dict("records")), []

    def one_by_one() -> None:
        for _ in range(REFITS):
            row = next(stream)
            predicted.append(model.predict_one(row))
            model.learn_one(row, row["sales"])

    seconds, _ = timed(one_by_one, 7)
    np.testing.assert_allclose(predicted[:REFITS], to_units(theirs), rtol=1e-6, atol=1e-6)
    yield Race(
        "listing_one_row_refit", peer, seconds / REFITS, refit, f"predict_one and learn_one on {workload}"
    )


def against_river(rows: pd.DataFrame) -> Race:
    seconds, answer, warm = timed_replay(rows, ListingSettings().kernel)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "stream.npz"
        np.savez(path, x=warm.encoder.encode(rows), y=np.log1p(rows["sales"]))
        river = run_peer("river_tree.py", path, WARMUP)
    workload = (
        f"the last {len(answer):,} rows of shopee_listings, numbers only, at window {WINDOW}, "
        f"on one core each; RMSLE {accuracy(answer)['rmsle']:.3f} against {river['rmsle']:.3f}"
    )
    return Race("listing_replay_river", "river Hoeffding tree", seconds, river["seconds"], workload)


def two_windows() -> None:
    """Touches every compiled function of a replay."""
    x = np.random.default_rng(0).normal(size=(2 * WINDOW, 2))
    RBF(Kernel("gaussian", np.ones(2), 2), 0.1, WINDOW).learn(x, x[:, 0])


def fresh_solve(x: np.ndarray, y: np.ndarray, ridge: float, at: np.ndarray) -> np.ndarray:
    interpolator = RBFInterpolator(x, y - y.mean(), kernel="gaussian", epsilon=1, smoothing=ridge, degree=-1)
    return y.mean() + interpolator(at)


def long_stream() -> tuple[float, float]:
    """The largest gap to a fresh solve, and how much resident memory grew."""
    rng, process = np.random.default_rng(0), psutil.Process()
    listings = rng.normal(size=(2000, 10))
    x = listings[rng.integers(len(listings), size=UPDATES)]
    y = np.sin(x[:, 0]) + x[:, 1] + rng.normal(0, 0.3, UPDATES)
    rbf = RBF(Kernel("gaussian", np.full(10, 0.2), 10), 0.01, WINDOW)
    resident = []
    for row in range(UPDATES):
        rbf.learn_one(x[row], y[row])
        if row % 10_000 == 9_999:
            resident.append(process.memory_info().rss / 1e6)
    fresh = fresh_solve(0.2 * x[-WINDOW:], y[-WINDOW:], 0.01, 0.2 * listings)
    return float(np.abs(rbf.predict_mean(listings) - fresh).max()), max(resident) - resident[0]
