"""The forecaster against a per-step GCN-LSTM and against boosting, and the memory that 2,432 stores take."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Measure, Race, peak_gigabytes, run_peer, timed
from benchmarks.peers.forecast_per_step import PerStepGcnLstm
from tillwise.data.read import read_table
from tillwise.models.contract import Callbacks, Tables
from tillwise.models.networks import CPU, seeded, weights_of
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.evaluation import actuals, errors, origins_of
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.members.history import Closures, History
from tillwise.models.store_forecast.network.gcn_lstm import Network
from tillwise.models.store_forecast.network.inputs import Inputs
from tillwise.models.store_forecast.network.lessons import Lessons
from tillwise.models.store_forecast.network.training import TrainingLoop, new_network
from tillwise.models.store_forecast.network.windows import Windows
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spec import SALES, STORES
from tillwise.models.store_forecast.trainer import ForecastTrainer

SETTINGS = ForecastSettings(device="cpu")
RACED_WINDOWS = 80_000
CHECK_EVERY = 100_000  # windows


def run() -> Iterator[Race | Measure]:
    tables = iowa("iowa_liquor")
    first_call, _ = timed(lambda: ForecastDataset.from_tables(tables, SETTINGS), repeats=1)
    race, lessons, network = reach_boosting(tables, first_call)
    yield race
    yield from training_speed(lessons, network)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        gigabytes = fresh.submit(train_on_all_of_iowa).result()
    yield Measure(
        "forecast_memory", gigabytes, "GB", "iowa_liquor_all: read, features and a fit of one epoch"
    )


def folder(name: str) -> Path:
    return Path(os.environ["TILLWISE_TEST_DATA"], name)


def iowa(name: str) -> Tables:
    files = {SALES: "sales.parquet", STORES: "stores.csv"}
    return {table.name: read_table(str(folder(name) / file), table).frame for table, file in files.items()}


def reach_boosting(tables: Tables, first_call: float) -> tuple[Race, Lessons, Network]:
    """Train the network until test MAE and RMSE are both the peer's or better. Checks are not timed."""
    peer = run_peer("forecast_boosting.py", folder("iowa_liquor") / "sales.parquet", 26)
    with seeded(SETTINGS.seed) as rng:
        start = time.perf_counter()
        dataset = ForecastDataset.from_tables(tables, SETTINGS)
        panel, tested = dataset.panel, range(dataset.split.scored, dataset.split.end)
        closures = Closures.fit(panel, dataset.encoding, tested.start)
        past = History.at(panel, dataset.encoding, closures, tested.start - 1)
        inputs = Inputs.learn(past, closures, linked=True)
        lessons = Lessons.of(Windows(inputs.source(past, closures), SETTINGS.window, CPU), SETTINGS)
        lessons = replace(lessons, epoch_windows=CHECK_EVERY)
        loop = TrainingLoop(new_network(lessons.windows, SETTINGS), lessons, SETTINGS)
        seconds, actual = time.perf_counter() - start, actuals(panel, tested, 1)[..., 0]
        for _ in range(20):
            seconds += timed(lambda: loop.epoch(rng, range(tested.start)), repeats=1)[0]
            member = GraphLstm(
                closures, SETTINGS, inputs, loop.average.widths, weights_of(loop.average), "cpu", 1
            )
            forecasts = [
                member.forecast(panel, dataset.encoding, origin)[:, 0] for origin in origins_of(tested)
            ]
            ours = errors(actual, np.transpose(forecasts))
            if ours["mae"] <= peer["mae"] and ours["rmse"] <= peer["rmse"]:
                break
        else:
            raise AssertionError(f"Never reached boosting: {ours} against {peer}")
    workload = f"iowa_liquor, to MAE {peer['mae']:.2f} and RMSE {peer['rmse']:.1f} a week ahead over 26 weeks"
    race = Race("forecast_fit", "mlforecast with LightGBM", seconds, peer["seconds"], workload, first_call)
    return race, lessons, loop.average


def training_speed(lessons: Lessons, network: Network) -> Iterator[Race]:
    """Whole training steps, slicing and the optimiser included, with equally many windows in each."""
    windows, stop = lessons.windows, lessons.windows.panel.length - 1
    peer = PerStepGcnLstm(network, SETTINGS).eval()
    batch = windows.batch(next(windows.sampler.at_origin(stop, 1000)))
    torch.testing.assert_close(peer(batch), network(batch), rtol=1e-4, atol=1e-4)

    def seconds(model: Network, origins: int) -> float:
        loop, nodes = TrainingLoop(model, lessons, SETTINGS), lessons.batch_windows // origins
        draws = list(
            windows.sampler.sample(
                range(stop), lessons.worth[:, stop], RACED_WINDOWS, origins, nodes, np.random.default_rng(0)
            )
        )
        taken, _ = timed(lambda: [loop.step(spans, range(stop)) for spans in draws])
        # Spans overhang the ends of the history, and the windows there teach nothing.
        useful = sum(int(windows.outcomes(spans, range(stop))[1].any(0).sum()) for spans in draws)
        return taken * RACED_WINDOWS / useful

    ours, name = seconds(network, windows.origins), "GCNConv and LSTMCell per step"
    workload = f"iowa_liquor, {RACED_WINDOWS:,} windows of {SETTINGS.window} weeks"
    yield Race("forecast_training", f"{name} of each window", ours, seconds(peer, 1), workload)
    # Much of that lead is from sharing steps between overlapping windows. Here the peer shares them too.
    yield Race(
        "forecast_training_shared_steps",
        f"{name} of our spans",
        ours,
        seconds(peer, windows.origins),
        workload,
    )


def train_on_all_of_iowa() -> float:
    settings = SETTINGS.model_copy(update={"epochs": 1})
    ForecastTrainer(ForecastDataset.from_tables(iowa("iowa_liquor_all"), settings)).fit(settings, Callbacks())
    return peak_gigabytes()
