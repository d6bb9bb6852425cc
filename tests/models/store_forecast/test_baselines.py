import numpy as np
import pandas as pd

from tests.models.store_forecast.helpers import dataset_of, small_tables, weeks
from tillwise.models.store_forecast.baselines import (
    last_value,
    moving_average,
    planned_average,
    pooled_mean,
    seasonal_average,
    seasonal_naive,
)


def test_simple_baselines_read_the_right_periods():
    tables = small_tables(weeks(30), stores=1, products=1)
    panel = dataset_of(tables | {"sales": tables["sales"].assign(units=np.arange(30.0))}).panel
    assert last_value(panel, [20], 2).tolist() == [[[20, 20]]]
    assert moving_average(panel, [20], 2, 4).tolist() == [[[18.5, 18.5]]]
    assert seasonal_naive(panel, [1, 20], 4, 3).tolist() == [[[1, 0, 1, 1], [18, 19, 20, 18]]]
    assert seasonal_average(panel, [1, 7], 2, 3, np.full((1, 2, 2), 99.0)).tolist() == [[[99, 0], [3.5, 3]]]


def test_the_pooled_mean_is_one_number_for_every_series():
    panel = dataset_of(small_tables(weeks(30))).panel
    np.testing.assert_allclose(pooled_mean(panel, [20], 2, 4), panel.units[:, 17:21].mean(), rtol=1e-6)


def test_the_planned_average_is_of_the_same_weekday_and_promotion():
    tables, rng = small_tables(pd.date_range("2024-01-01", periods=120), 1, 1), np.random.default_rng(0)
    sales = tables["sales"].assign(promotion=(rng.random(120) < 0.4) * 1.0)
    dataset = dataset_of(tables | {"sales": sales})
    found = planned_average(
        dataset.panel, [99], 4, dataset.encoding.calendar.seasonality, np.zeros((1, 1, 4))
    )
    alike = sales.assign(day=sales["date"].dt.day_of_week)
    means = alike[9:100].groupby(["day", "promotion"])["units"].mean()
    np.testing.assert_allclose(
        found[0, 0], means[pd.MultiIndex.from_frame(alike[100:104][["day", "promotion"]])], 1e-6
    )
