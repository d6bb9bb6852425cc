import numpy as np
import pandas as pd

from tillwise.data.read import read_frame
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context
from tillwise.models.scoring import score
from tillwise.models.store_forecast.fitting import Fitting
from tillwise.models.store_forecast.prepare import Prepared, prepare
from tillwise.models.store_forecast.recipe import RECIPE
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spec import FORECAST, SPEC


def typed(tables):
    return {t.name: read_frame(tables[t.name], "", t).frame for t in SPEC.tables if t.name in tables}


def shop_tables(scale=0.5):
    return typed(RECIPE.sample(Shop(scale=scale)))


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


def weeks(count):
    return pd.date_range("2023-01-02", periods=count, freq="7D")


def prepared(tables, **settings):
    return Prepared.of(prepare(tables, ForecastSettings(**settings)))


def fit(tables, **settings):
    fitting = Fitting(prepared(tables, **settings), ForecastSettings(**settings))
    return fitting, fitting.before_test(Context())


def forecast(model, sales, chunk_rows=10**6, **tables):
    return score(model, FORECAST, {"sales": sales, **tables}, chunk_rows)
