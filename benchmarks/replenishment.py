"""Orders and totals on public data: `python -m benchmarks.replenishment [NAME...]`.

A model is fitted once, without the last half year. From every week of that it orders for three weeks, and
forecasts the totals of the chain and of each category.
"""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tillwise.data.read import read_table
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.baselines import average_lengths
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.evaluation import actuals, origins_of
from tillwise.models.store_forecast.forecast import ERROR
from tillwise.models.store_forecast.model import ForecastModel
from tillwise.models.store_forecast.replay import Replay, outcomes
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spec import SPEC
from tillwise.models.store_forecast.trainer import ForecastTrainer

LEVEL, WEEKS, TESTED_WEEKS = 0.95, 3, 26
AGES = 1, 2, 4  # of young series, in weeks
# The periods in a week, and the column that holds the category.
DATA = {
    "iowa_liquor": (1, "product_id"),
    "fev_retail/rossmann_1D": (7, "StoreType"),
    "m5_sample": (7, "cat_id"),
}


def fit(name: str, week: int) -> tuple[ForecastDataset, ForecastModel]:
    folder = Path(os.environ["TILLWISE_TEST_DATA"], name)
    tables = {t.name: read_table(str(f), t).frame for t in SPEC.tables for f in folder.glob(f"{t.name}.*")}
    settings = ForecastSettings(horizon=WEEKS * week, test_periods=TESTED_WEEKS * week)
    dataset = ForecastDataset.from_tables(tables, settings)
    return dataset, ForecastTrainer(dataset).fit(settings, Callbacks())


def measure(dataset: ForecastDataset, model: ForecastModel, week: int, category: str) -> dict[str, float]:
    panel, encoding, cover = dataset.panel, dataset.encoding, WEEKS * week
    origins = origins_of(dataset.split.tested)[::week]
    sold = actuals(panel, dataset.split.tested, cover)[:, ::week]
    stock, inside = [], {"chain": [], "category": []}
    for index, origin in enumerate(origins):
        demand = model.forecast(panel, encoding, origin).demand
        stock.append(demand.summed(cover, Replay.levels(LEVEL)))
        columns = {"forecast": demand.periods.mean, ERROR: demand.error, "units": sold[:, index].clip(0)}
        kept = ~np.isnan(sold[:, [index]])
        rows = panel.as_rows(encoding, [origin], kept, {n: x[:, None] for n, x in columns.items()})
        for name, by in (("chain", []), ("category", [category])):
            labels = partial(model.directory.labels, columns=by)
            totals = model.ensemble.totals.summed(rows, labels, [])
            units = rows["units"].groupby([*(labels(rows)[n] for n in by), rows["date"]]).sum().to_numpy()
            inside[name] += ((totals["lower"] <= units) & (units <= totals["upper"]))[units > 0].tolist()

    lengths = average_lengths(encoding.calendar.seasonality)
    replay = Replay.of(panel, origins, sold, np.stack(stock, 1), LEVEL, lengths)
    own = _own_quantiles(panel.units, origins, cover, 52 * week)[~np.isnan(sold.sum(axis=2))]
    return {
        "service": replay.ours()["service"],
        **{speed.lower(): replay.ours(cases)["service"] for speed, cases in replay.by_speed().items()},
        "rule's service": replay.theirs()["service"],
        "less left": replay.saving(),
        "less loss": 1 - replay.ours()["order_loss"] / outcomes(own, replay.demand, LEVEL)["order_loss"],
        **{name: np.mean(hits) for name, hits in inside.items()},
        **{
            f"aged {age}": _young_service(dataset, model, origins[::4], sold[:, ::4], age * week)
            for age in AGES
        },
    }


def _young_service(
    dataset: ForecastDataset, model: ForecastModel, origins: range, sold: np.ndarray, periods: int
) -> float:
    """Hide all but the last `periods` of a third of the series, and give the service of their orders."""
    panel, rng, met = dataset.panel, np.random.default_rng(0), []
    for index, origin in enumerate(origins):
        young, units, demand = (
            rng.random(len(panel.keys)) < 1 / 3,
            panel.units.copy(),
            sold[:, index].sum(axis=1),
        )
        units[young, : origin + 1 - periods] = np.nan
        found = model.forecast(replace(panel, units=units), dataset.encoding, origin)
        counted = young & (units[:, : origin + 1] > 0).any(axis=1) & ~np.isnan(demand)
        met += (found.demand.summed(sold.shape[2], [LEVEL])[:, 0] >= demand)[counted].tolist()
    return float(np.mean(met))


def _own_quantiles(units: np.ndarray, origins: range, cover: int, year: int) -> np.ndarray:
    """Give each series' own quantile of its sums over the last year: [series, origin]."""
    sums = pd.DataFrame(units.T).rolling(cover).sum()
    return np.column_stack([sums[max(0, o + 1 - year) : o + 1].quantile(LEVEL).fillna(0) for o in origins])


if __name__ == "__main__":
    for name in sys.argv[1:] or DATA:
        found = measure(*fit(name, DATA[name][0]), *DATA[name])
        print(f"{name}:", ", ".join(f"{key} {value:.1%}" for key, value in found.items()), flush=True)
