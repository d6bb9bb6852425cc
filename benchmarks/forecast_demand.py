"""What holidays and stock-out marks are worth: `python -m benchmarks.forecast_demand holidays stockouts`."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import store_sales
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.covariates import CORE, SERIES
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.evaluation import actuals, errors, origins_of
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.trainer import ForecastTrainer

# The folder, its country, how many stores are drawn, the planned columns, the horizon and the periods tested.
CALENDARS = [
    ("fev_retail/rossmann_1D", "DE", 40, ["Promo"], 14, 350),
    ("fev_retail/rossmann_1D", "DE", 40, ["Promo", "Open"], 14, 350),
    ("fev_retail/walmart", "US", 5, [], 4, 48),
    ("m5_sample", "US", 4, ["sell_price", "snap"], 14, 350),
    ("iowa_liquor", "US", 60, [], 4, 48),
    ("fev_retail/restaurant", "JP", 100, [], 14, 98),
]


def read(folder: str, stores: int, planned: list[str]) -> pd.DataFrame:
    path = Path(os.environ["TILLWISE_TEST_DATA"], folder, "sales.parquet")
    sales = pd.read_parquet(path, columns=CORE + planned)
    sales = sales.astype(dict.fromkeys(SERIES, "str") | {"date": "M8[us]", "units": float})
    drawn = sales["store_id"].drop_duplicates().sample(stores, random_state=0)
    return sales[sales["store_id"].isin(drawn)].sort_values("date", ignore_index=True)


def tested(sales: pd.DataFrame, demand: pd.DataFrame, stride: int, **given: Any) -> dict[str, float]:
    """Train the default blend on `sales`, and judge it on `demand` from every `stride`th origin."""
    settings = ForecastSettings(quantiles=[0.95], **given)
    dataset, truth = (ForecastDataset.from_tables({"sales": rows}, settings) for rows in (sales, demand))
    model, targets = ForecastTrainer(dataset).fit(settings, Callbacks()), dataset.split.tested
    found = [model.forecast(dataset.panel, dataset.encoding, at) for at in origins_of(targets)[::stride]]
    mean, high = (np.stack([each.columns[name] for each in found], 1) for name in ("forecast", "q95"))
    actual = actuals(truth.panel, targets, settings.horizon)[:, ::stride]
    return errors(actual, mean) | {"within q95": (actual <= high)[~np.isnan(actual)].mean()}


def show(title: str, results: dict[str, dict[str, float]]) -> None:
    print(
        title, pd.DataFrame(results).T[["mae", "rmse", "bias", "within q95"]].round(3), sep="\n", flush=True
    )


def holidays() -> None:
    for folder, country, stores, planned, horizon, periods in CALENDARS:
        sales, given = read(folder, stores, planned), {"horizon": horizon, "test_periods": periods}
        results = {x: tested(sales, sales, horizon, country=x, **given) for x in ("none", country)}
        show(f"{folder} with {planned}", results)


def stockouts() -> None:
    """In m5_sample, each shelf holds the 80% quantile of its last 91 days' demand."""
    m5 = read("m5_sample", 10, ["sell_price", "snap"]).query("date > '2014-01-01'").reset_index(drop=True)
    shelf = m5.groupby(SERIES)["units"].transform(lambda x: x.shift().rolling(91, 10).quantile(0.8))
    shelf = shelf.round().clip(lower=1).fillna(np.inf)
    short = m5.assign(units=np.minimum(m5["units"], shelf), stockout=(m5["units"] >= shelf) * 1.0)
    cases = {
        "sample shop": (store_sales(Shop(), cover=1.2), store_sales(Shop()), 4),
        "m5_sample": (short, m5, 7),
    }
    for name, (sales, demand, horizon) in cases.items():
        results = {
            "never out": tested(demand, demand, 1, horizon=horizon),
            "marks not used": tested(sales, demand, 1, horizon=horizon, stockout_column="none"),
            "marks used": tested(sales, demand, 1, horizon=horizon),
        }
        show(f"{name}, out of stock in {sales['stockout'].mean():.0%} of rows", results)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        {"holidays": holidays, "stockouts": stockouts}[part]()
