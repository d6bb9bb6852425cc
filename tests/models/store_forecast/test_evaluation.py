import numpy as np

from tests.models.store_forecast.helpers import dataset_of, small_tables, weeks
from tillwise.models.store_forecast.evaluation import (
    last_value,
    moving_average,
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
