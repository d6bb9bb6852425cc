"""Accuracy against boosting on simulated tills: `python -m benchmarks.forecast_tills SEED...`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import run_peer
from tillwise.models.contract import Callbacks, Tables
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.trainer import ForecastTrainer

STORES, PRODUCTS, WEEKS, TESTED = 60, 12, 130, 26


def tills(seed: int) -> Tables:
    """Chain-wide deals of varying depth, which steal from other products and leave a dip behind them."""
    rng, shape = np.random.default_rng(seed), (STORES, PRODUCTS, WEEKS)
    deal = rng.random(shape[1:]) < rng.uniform(0.15, 0.4, (PRODUCTS, 1))
    depth = deal * rng.uniform(0.05, 0.4, deal.shape)
    advertised = deal & (rng.random(deal.shape) < 0.2 + 1.2 * depth)
    repricing = (rng.random(deal.shape) < 0.05) * rng.normal(0, 0.06, deal.shape)
    shelf = rng.uniform(1.5, 4, (PRODUCTS, 1)) * np.exp(repricing.cumsum(axis=1))
    zone = rng.choice([0.95, 1, 1.08], (STORES, 1, 1))
    log_cut = np.log1p(-depth * (rng.random(shape) < 0.92))  # a few stores ignore each deal
    displayed = (log_cut < 0) & (rng.random(shape) < 0.35)
    price = (shelf * zone * np.exp(log_cut)).round(2)
    elasticity = -rng.uniform(1.5, 3.5, (PRODUCTS, 1)) * rng.lognormal(0, 0.2, (STORES, 1, 1))

    def drift(rows: tuple[int, int], memory: float, step: float) -> np.ndarray:
        path = rng.normal(0, step, (*rows, WEEKS))
        for week in range(1, WEEKS):
            path[..., week] += memory * path[..., week - 1]
        return path

    size = rng.normal(3, 0.4, (STORES, 1, 1)) + rng.normal(0, 0.7, (PRODUCTS, 1))
    log_mean = size + rng.normal(0, 0.35, (STORES, PRODUCTS, 1))
    log_mean = log_mean + elasticity * np.log(price / price.mean(axis=2, keepdims=True))
    log_mean += advertised * rng.uniform(0.2, 0.7, (PRODUCTS, 1)) * (1 + depth) + 0.3 * displayed
    log_mean += 2.5 * (log_cut.sum(axis=1, keepdims=True) - log_cut) / (PRODUCTS - 1)
    log_mean[..., 1:] += 0.4 * log_cut[..., :-1]
    log_mean += 0.12 * np.sin(2 * np.pi * np.arange(WEEKS) / 52 + rng.uniform(0, 1.5, (PRODUCTS, 1)))
    log_mean += drift((STORES, 1), 0.9, 0.03) + drift((1, PRODUCTS), 0.85, 0.05) + drift(shape[:2], 0.9, 0.04)
    log_mean += rng.normal(0, 0.05 + 0.15 * deal) + rng.normal(0, 0.18, shape)

    stores = pd.DataFrame(rng.normal((41.9, -87.7), 0.1, (STORES, 2)), columns=["latitude", "longitude"])
    stores["store_id"] = stores.index.astype(str)
    dates = pd.date_range("2022-01-05", periods=WEEKS, freq="7D")
    index = pd.MultiIndex.from_product(
        [stores["store_id"], map(str, range(PRODUCTS)), dates], names=["store_id", "product_id", "date"]
    )
    columns = {
        "units": rng.poisson(np.exp(log_mean)),
        "price": price,
        "advertised": advertised,
        "displayed": displayed,
    }
    sales = pd.DataFrame(
        {name: np.broadcast_to(x, shape).ravel() for name, x in columns.items()}, index, dtype=float
    )
    return {"sales": sales.reset_index(), "stores": stores}


def compare(seed: int) -> pd.DataFrame:
    tables, settings = tills(seed), ForecastSettings(test_periods=TESTED)
    trainer = ForecastTrainer(ForecastDataset.from_tables(tables, settings))
    ours = trainer.test(settings, trainer.fit(settings, Callbacks()), Callbacks()).metrics
    with tempfile.TemporaryDirectory() as folder:
        tables["sales"].to_parquet(path := Path(folder, "sales.parquet"))
        peer = run_peer("forecast_boosting.py", path, TESTED)
    names = ("mae", "rmse", "bias", "coverage")
    return pd.DataFrame({name: [ours[f"{name}_h1"], peer.get(name)] for name in names}, ["ours", "boosting"])


if __name__ == "__main__":
    for seed in sys.argv[1:]:
        print(f"Seed {seed}\n{compare(int(seed)).round(3)}", flush=True)
