import numpy as np
import pandas as pd
import pytest

from tillwise.data.sample.returns import planted_orders, return_tables
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.leaks import find_leaks
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.trainer import ReturnRiskTrainer

pytestmark = pytest.mark.xdist_group("return_leaks")
KEYS = ["customer_id", "product_id"]
# The shares of the lines at which the training orders, and the column's own period, start and stop.
PERIODS = {
    "the same": ((0, 1), (0, 1)),
    "made earlier": ((0, 1), (0, 0.9)),
    "the latest part": ((0, 1), (0.6, 1)),
    "a longer one": ((0.25, 1), (0, 1)),
    "shifted": ((0, 0.85), (0.2, 1)),
}


def part(lines, start, stop):
    return lines.iloc[int(start * len(lines)) : int(stop * len(lines))]


def from_returns(lines, key):
    """What a back office computes from the returns."""
    back = lines["returned_at"].notna()
    count = back.groupby(lines[key]).sum().astype(float)
    columns = {
        "count": count,
        "count_or_blank": count.where(count > 0),
        "rate": (100 * back.groupby(lines[key]).mean()).round(1),
        "refunds": (back * lines["price"] * lines["quantity"]).groupby(lines[key]).sum(),
        "days_since": (lines["ordered_at"].max() - lines.groupby(key)["returned_at"].max()).dt.days * 1.0,
    }
    if (count == 0).mean() > 0.1:  # a flag that nearly all have gives nothing away
        columns["has_returned"] = (count > 0).map({True: "yes", False: "no"}).astype("str")
    return pd.DataFrame(columns)


def from_purchases(lines, key):
    groups = lines.assign(value=lines["price"] * lines["quantity"]).groupby(key)
    columns = {
        "orders": groups["basket"].nunique(),
        "lines": groups.size(),
        "ordered_again": groups["basket"].nunique() > 1,
        "spend": groups["value"].sum(),
        "mean_price": groups["price"].mean(),
        "days_since_order": (lines["ordered_at"].max() - groups["ordered_at"].max()).dt.days,
        "days_since_first": (lines["ordered_at"].max() - groups["ordered_at"].min()).dt.days,
    }
    return pd.DataFrame(columns).astype(float)


def leaks(columns, key, lines):
    table = columns.reindex(lines[key].dropna().unique()).reset_index(names=key)
    return set(find_leaks(table, key, lines, lines["ordered_at"].max() + pd.Timedelta(seconds=1)))


@pytest.fixture(scope="module", params=[0, 1, 2, "online_retail", "fashion_returns"])
def lines(request, typed):
    if isinstance(request.param, int):
        orders = return_tables(Shop(seed=request.param, scale=0.5))["orders"]
    else:
        orders = pd.read_parquet(request.getfixturevalue("real_data") / request.param / "orders.parquet")
    return ReturnRiskDataset.from_tables(typed(orders=orders), ReturnSettings()).lines


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("period", PERIODS)
def test_columns_computed_from_the_returns_are_found(lines, key, period):
    trained_on, covered = PERIODS[period]
    columns = from_returns(part(lines, *covered), key)
    if covered[1] != trained_on[1] and "has_returned" not in columns:
        del columns["days_since"]  # among many returns each, it dates at most one
    assert leaks(columns, key, part(lines, *trained_on)) == set(columns)


@pytest.mark.parametrize("key", KEYS)
def test_purchases_and_an_earlier_periods_returns_stay(lines, key):
    later = part(lines, 0.5, 1)
    earlier = part(lines, 0, 0.5)
    earlier = earlier.assign(
        returned_at=earlier["returned_at"].where(lambda at: at < later["ordered_at"].min())
    )
    assert not leaks(from_returns(earlier, key), key, later)
    assert not leaks(from_purchases(lines, key), key, lines)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    ("seed", "scale", "rate"), [(0, 0.1, 0.5), (1, 0.3, 0.02), (2, 1, 0.12), (3, 1, 0.5)]
)
def test_even_the_true_chance_of_a_return_stays(typed, key, seed, scale, rate):
    orders = planted_orders(Shop(seed=seed, scale=scale), rate)
    lines = ReturnRiskDataset.from_tables(typed(orders=orders), ReturnSettings()).lines
    chance = orders.groupby(key)["chance"].agg(["mean", "sum"])
    assert not leaks(chance.assign(band=pd.qcut(chance["mean"], 4).astype("str")), key, lines)


@pytest.mark.parametrize("key", KEYS)
def test_a_group_that_cannot_return_stays(lines, key):
    ids = lines[key].dropna().unique()
    final_sale = pd.Series(np.random.default_rng(0).random(len(ids)) < 0.4, ids)
    lines = lines.assign(returned_at=lines["returned_at"].mask(lines[key].isin(ids[final_sale.to_numpy()])))
    assert not leaks(pd.DataFrame({"final_sale": final_sale * 1.0}), key, lines)


def test_a_leak_is_left_out_and_named_unless_it_is_trusted(shop_tables, shop_dataset):
    tables = dict(shop_tables)
    for name, key in zip(("customers", "products"), KEYS, strict=True):
        tables[name] = tables[name].join(from_returns(shop_dataset.lines, key)["count"].rename("x7"), on=key)
    data = ReturnRiskDataset.from_tables(tables, ReturnSettings())
    pd.testing.assert_frame_equal(data.customers, shop_dataset.customers)
    pd.testing.assert_frame_equal(data.products, shop_dataset.products)
    assert sum("'x7'" in note and "leaks the answer" in note for note in data.remarks.notes) == 2

    settings = ReturnSettings(trust=["x7"], trees=1)
    data = ReturnRiskDataset.from_tables(tables, settings)
    model = ReturnRiskTrainer(data).fit(settings, Callbacks())
    assert model.learned_columns("customers") == ["credit_score", "x7"]
    assert model.learned_columns("products") == list(data.products.columns[1:])
    assert sum("'x7'" in note and "because trust" in note for note in data.remarks.notes) == 2
    with pytest.raises(InputError, match=r"trust names 'x77'.*Did you mean 'x7'"):
        ReturnRiskDataset.from_tables(tables, ReturnSettings(trust=["x77"]))
