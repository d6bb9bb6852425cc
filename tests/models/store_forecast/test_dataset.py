import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import dataset_of, small_tables, weeks
from tillwise.data.state import State
from tillwise.errors import InputError
from tillwise.models.stored import load_dataset, save_dataset


def test_days_are_summed_into_weeks_and_the_incomplete_one_is_reported():
    tables = small_tables(pd.date_range("2024-01-01", periods=7 * 20 + 3), stores=1, products=1)
    dataset = dataset_of(tables, frequency="weekly")
    whole = tables["sales"]["units"].to_numpy()[:140].reshape(20, 7).sum(axis=1)
    assert dataset.panel.units.tolist() == [whole.tolist()]
    assert dataset.remarks.left_out == {"sales": {"in the incomplete last week": 3}}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda rows: rows[rows["date"] < "2023-02-15"], {}, "covers 7 whole weeks"),
        (lambda rows: rows[:1], {}, "covers 1 whole"),
        (lambda rows: rows.assign(units=0.0), {}, "no value above zero"),
        (lambda rows: rows.assign(store_id="0" + rows["store_id"]), {}, "Write them the same way"),
        (lambda rows: rows.assign(price=1.0), {"known_ahead": ["prise"]}, "Did you mean 'price'"),
        (lambda rows: rows, {"test_periods": 2}, "at least horizon"),
        (lambda rows: rows, {"test_periods": 22}, "leaves too few"),
        (lambda rows: rows.rename(columns={"store_id": "Shop No"}), {}, "sales.store_id=Shop No"),
        (lambda rows: rows.rename(columns={"product_id": "Title"}), {}, "sales.product_id=Title"),
    ],
)
def test_bad_input_names_its_cause(change, settings, message):
    tables = small_tables(weeks(30))
    with pytest.raises(InputError, match=message):
        dataset_of(tables | {"sales": change(tables["sales"])}, **settings)


def test_a_dataset_is_the_same_from_memory_as_from_disk(tmp_path):
    tables = small_tables(weeks(40), stores=5)
    sales = tables["sales"].assign(price=lambda rows: 2 + rows.index % 3 / 10, offer="leaflet")
    sales["offer"] = sales["offer"].where(sales.index % 5 == 0)
    stores = tables["stores"][:0:-1].assign(area=[90, np.nan, 400, 120], town=["Ely", "Ely", None, "Rye"])
    made = dataset_of({"sales": sales.sample(frac=0.9, random_state=0), "stores": stores})
    save_dataset("store_forecast", made, tmp_path)
    loaded = load_dataset("store_forecast", tmp_path)
    ours, theirs = State.of(made), State.of(loaded)
    assert ours.facts == theirs.facts
    for name, array in ours.arrays.items():
        np.testing.assert_array_equal(theirs.arrays[name], array, strict=True)
    for name, frame in ours.frames.items():
        pd.testing.assert_frame_equal(theirs.frames[name], frame)
