"""Small panels with known structure, for the members, the blend and the quantiles."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tests.models.store_forecast.helpers import dataset_of, small_tables
from tillwise.models.store_forecast.members.member import Fitting
from tillwise.models.store_forecast.members.regression import Regression
from tillwise.models.store_forecast.members.seasonal import SeasonalAverage
from tillwise.models.store_forecast.members.trees import BoostedTrees
from tillwise.models.store_forecast.observations import Observations, store_totals
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.settings import ForecastSettings

KINDS = {"seasonal": SeasonalAverage, "regression": Regression, "trees": BoostedTrees}


FITTING = Fitting(ForecastSettings())


def panel_of(units, frequency="7D", horizon=4, **plan):
    """Give a panel and its encoding. Arrays are [store, product, period]; the last `horizon` are the plan."""
    stores, products, periods = units.shape
    tables = small_tables(pd.date_range("2021-01-04", periods=periods, freq=frequency), stores, products)
    past = np.where(np.arange(periods) < periods - horizon, units, np.nan)
    columns = {name: np.broadcast_to(x, units.shape).ravel() for name, x in {"units": past, **plan}.items()}
    sales = tables["sales"].assign(**columns)
    dataset = dataset_of(tables | {"sales": sales}, horizon=1, test_periods=1, known_ahead=list(plan))
    encoding = replace(dataset.encoding, horizon=horizon)
    observed, start = Observations.from_rows(sales, encoding), dataset.panel.start
    panel = Panel.build(
        observed, store_totals(sales, encoding), encoding, start, start + periods - horizon - 1
    )
    return panel, encoding


def by_series(values):
    """Lay [store, product, period] out in a panel's order, for up to ten of each."""
    return values.transpose(1, 0, 2).reshape(-1, values.shape[2])


def forecast_of(kind, panel, encoding):
    return kind.fit(panel, encoding, panel.length, FITTING).forecast(panel, encoding, panel.length - 1)


def promoted(seed=0, periods=160, stores=6, products=3):
    """Give weekly mean demand with a season and promotions that double it, its sales, and the promotions."""
    rng = np.random.default_rng(seed)
    promotion = (rng.random((stores, products, periods)) < 0.25).astype(float)
    season = 1 + 0.4 * np.sin(2 * np.pi * np.arange(periods) / 52.18)
    mean = rng.uniform(20, 100, (stores, products, 1)) * season * (1 + promotion)
    return mean, rng.poisson(mean).astype(float), promotion
