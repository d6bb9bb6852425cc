import numpy as np
import pandas as pd
import pytest

from tillwise.models.listing_sales.dataset import ListingDataset
from tillwise.models.listing_sales.resuming import new_rows
from tillwise.models.listing_sales.settings import ListingSettings

NAMINGS = [[], ["observed_at"], ["listing_id"], ["listing_id", "observed_at"]]


def dataset(rows):
    return ListingDataset.from_tables({"listings": rows}, ListingSettings())


def coarse(count, mean_sales, seed=0):
    """Listings with so few attributes that many match in every cell."""
    rng = np.random.default_rng(seed)
    kind, price = rng.choice(list("abcdefgh"), count), rng.integers(1, 25, count) * 5.0
    return pd.DataFrame({"kind": kind, "price": price, "sales": 1.0 * rng.poisson(mean_sales, count)})


@pytest.mark.parametrize("dropped", NAMINGS, ids=str)
def test_rows_that_are_in_the_file_twice_give_the_dataset_of_a_clean_file(listings, dropped):
    rows = listings[:200].drop(columns=dropped)
    found = dataset(pd.concat([rows, rows[50:][::-1]]))
    pd.testing.assert_frame_equal(found.rows, dataset(rows).rows)
    assert list(found.remarks.left_out["listings"].values()) == [150] and found.warmup == 60


@pytest.mark.parametrize("dropped", NAMINGS, ids=str)
def test_a_resumed_run_takes_each_new_row_once_in_any_order(listings, train, dropped):
    rows = listings[:200].drop(columns=dropped)
    champion = train(rows[:100])[1].final
    given = pd.concat([rows[150:], rows[60:], rows[80:90]], ignore_index=True)
    read = ListingDataset.from_tables({"listings": given}, ListingSettings(resume="champion")).rows
    assert sorted(new_rows(champion, read)["sales"]) == sorted(rows["sales"][100:])


@pytest.mark.parametrize("mean_sales", [0, 0.02, 5])
def test_listings_that_match_by_chance_are_all_kept(mean_sales):
    rows = coarse(600, mean_sales)
    assert rows.duplicated().sum() > 50 and len(dataset(rows).rows) == 600


def test_a_column_made_from_sales_does_not_turn_chance_matches_into_copies():
    assert len(dataset(coarse(600, 5).eval("revenue = price * sales")).rows) == 600


def test_a_few_new_rows_that_match_learned_ones_by_chance_are_all_new(train):
    rows = coarse(620, 1)
    assert rows.duplicated()[600:].sum() > 5
    assert len(new_rows(train(rows[:600])[1].final, rows[600:])) == 20


def test_alike_listings_are_kept_in_a_file_that_has_copies_too(listings):
    rows = listings[:300].drop(columns=["listing_id", "observed_at"])
    just_listed = rows.iloc[[0] * 30].assign(favourites=0.0, sales=np.repeat([0.0, 1], [27, 3]))
    assert len(dataset(pd.concat([rows, just_listed, rows[:40]])).rows) == 330
