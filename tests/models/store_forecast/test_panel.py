import numpy as np
import pytest

from tests.models.store_forecast.helpers import dataset_of, small_tables, weeks
from tillwise.errors import InputError
from tillwise.models.store_forecast import panel as panel_module


@pytest.mark.parametrize("absent", ["zero", "unknown"])
@pytest.mark.parametrize("seed", range(3))
def test_the_panel_matches_a_pivot_of_shuffled_gappy_repeated_rows(absent, seed):
    tables = small_tables(weeks(30), stores=5, seed=seed)
    sales = tables["sales"].sample(frac=1.2, replace=True, random_state=seed)
    panel = dataset_of(tables | {"sales": sales}, absent=absent).panel
    wide = sales.pivot_table("units", ["product_id", "store_id"], "date", "sum").reindex(columns=weeks(30))
    if absent == "zero":
        wide = wide.fillna(0).where(wide.notna().cummax(axis=1))
    np.testing.assert_array_equal(panel.units, wide)


def test_a_store_is_closed_only_after_its_silence_and_until_it_sells_again():
    tables = small_tables(weeks(30))
    sales = tables["sales"]
    silent = (sales["store_id"] == "s1") & sales["date"].isin(weeks(30)[10:20])
    closed = dataset_of(tables | {"sales": sales[~silent]}, closed_after=4).panel.closed
    assert np.argwhere(closed).tolist() == [[1, week] for week in range(13, 20)]


def test_a_chain_wide_promotion_reaches_a_store_that_sold_nothing():
    tables = small_tables(weeks(40), stores=4, products=1)
    sales = tables["sales"].assign(promotion=lambda rows: rows["date"].isin(weeks(40)[5::9]) * 1.0)
    changes = dataset_of(tables | {"sales": sales.drop(14)}).panel.changes
    assert np.flatnonzero(changes[0]).tolist() == [5, 14, 23, 32]


def test_a_panel_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(panel_module, "MAX_VALUES", 100)
    with pytest.raises(InputError, match="6 store-product series over 34 periods"):
        dataset_of(small_tables(weeks(30)))
