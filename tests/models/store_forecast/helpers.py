import numpy as np
import pandas as pd

from tillwise.data.read import read_frame
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.scoring import Scorer
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spec import FORECAST, SPEC
from tillwise.models.store_forecast.trainer import ForecastTrainer


def typed(tables):
    return {t.name: read_frame(tables[t.name], "", t).frame for t in SPEC.tables if t.name in tables}


def shop_tables(scale=0.5):
    return typed(ForecastDataset.sample(Shop(scale=scale)))


def small_tables(dates, stores=3, products=2, seed=0):
    """Stores about a kilometre apart, each with a row for every product and date."""
    ids = [f"s{number}" for number in range(stores)]
    index = pd.MultiIndex.from_product(
        [ids, [f"p{number}" for number in range(products)], pd.DatetimeIndex(dates).as_unit("us")],
        names=["store_id", "product_id", "date"],
    )
    units = np.random.default_rng(seed).poisson(20, len(index)).astype(float)
    return {
        "sales": pd.DataFrame({"units": units}, index).reset_index(),
        "stores": pd.DataFrame({"store_id": ids, "latitude": 50 + np.arange(stores) / 100, "longitude": 8.0}),
    }


def till_lines(rate, stores, products, days=200, seed=0):
    """A row for each item sold, as a web shop exports it. Demand and every further column are pure noise."""
    tables, rng = (
        small_tables(pd.date_range("2024-01-01", periods=days), stores, products),
        np.random.default_rng(seed),
    )
    grid = tables["sales"]
    sales = grid.loc[grid.index.repeat(rng.poisson(rate, len(grid)))].sort_values("date", kind="stable")
    count = len(sales)
    columns = {
        "units": 1.0,
        "Order ID": 50_001.0 + np.arange(count),
        "Price": rng.uniform(5, 9, count).round(2),
        "Discount": np.where(rng.random(count) < 0.3, 0.2, np.nan),
        "Ship Mode": rng.choice(["Standard", "Express", None], count),
        "Customer": [f"c{number}" for number in rng.integers(0, 30, count)],
        "Profit": rng.normal(1, 2, count),
    }
    return tables | {"sales": sales.assign(**columns).reset_index(drop=True)}


def weeks(count):
    return pd.date_range("2023-01-02", periods=count, freq="7D")


def dataset_of(tables, **settings):
    return ForecastDataset.from_tables(tables, ForecastSettings(**settings))


def fit(tables, **settings):
    trainer = ForecastTrainer(dataset_of(tables, **settings))
    return trainer, trainer.fit(ForecastSettings(**settings), Callbacks())


def at_column(trainer, model, origin):
    """The test's mean forecasts from one origin, in the order that scoring gives them."""
    return model.forecast(trainer.dataset.panel, trainer.dataset.encoding, origin).columns["forecast"].ravel()


def evaluate(trainer, model):
    return trainer.evaluate(Trained(model.settings, model, model), Callbacks())


def forecast(model, sales, chunk_rows=10**6, notes=None, **tables):
    return Scorer(model, FORECAST, chunk_rows).score({"sales": sales, **tables}, notes=notes)


def questions(sales):
    """The tables and settings of an order sheet and of a total, each with a scenario and a supply."""
    plan = sales[sales["units"].isna()]
    stock = plan[["store_id", "product_id"]].drop_duplicates()[1:].assign(on_hand=10, cover=3, pack_size=6)
    tables = {
        "sales": sales,
        "supply": plan[["product_id", "date"]][:1].assign(units=300),
        "scenario": plan[["store_id", "product_id", "date"]][::3].assign(promotion=1),
    }
    return [
        (tables | {"stock": stock}, {"service_level": 0.8}),
        (tables, {"group_by": [], "quantiles": [0.5]}),
    ]
