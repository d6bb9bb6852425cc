import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import fit, forecast, small_tables, weeks
from tillwise.errors import InputError
from tillwise.models.store_forecast.forecast import ERROR
from tillwise.models.store_forecast.totals import _variance_terms


def totals(model, sales, group_by, **tables):
    return forecast(model.with_settings({"group_by": group_by, "quantiles": [0.5, 0.95]}), sales, **tables)


@pytest.mark.parametrize("group_by", [[], ["town"], ["product_id"], ["town", "range"], ["store_id"]])
def test_means_add_up_however_the_rows_are_cut(model, shop, group_by):
    products = pd.DataFrame({"product_id": shop["sales"]["product_id"].unique()[:4], "range": list("aabb")})
    rows = forecast(model, shop["sales"]).merge(shop["stores"]).merge(products, "left")
    expected = rows.groupby([*group_by, "date"], dropna=False, as_index=False)["forecast"].sum()
    whole, cut = (
        totals(model, shop["sales"], group_by, products=products, chunk_rows=n) for n in (10**6, 2000)
    )
    assert list(whole) == [*group_by, "date", "horizon", "forecast", "lower", "upper", "q50", "q95"]
    pd.testing.assert_frame_equal(whole[list(expected)], expected, rtol=1e-3)
    pd.testing.assert_frame_equal(whole, cut, rtol=1e-4)
    assert (whole[["lower", "q50", "upper", "q95"]].diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)


@pytest.mark.parametrize("shared", [0, 0.15])
def test_intervals_hold_whether_or_not_the_chain_shares_its_luck(shared):
    inside = {"chain": [], "product": []}
    for seed in range(3):
        rng, tables = np.random.default_rng(seed), small_tables(weeks(150), stores=25, products=6)
        shocks = rng.normal(0, shared, 150) + rng.normal(0, shared, (6, 150))
        sales = tables["sales"].assign(
            units=rng.poisson(20 * np.exp(shocks), (25, 6, 150)).ravel().astype(float)
        )
        _, model = fit({"sales": sales}, method="seasonal", test_periods=45)
        for date in weeks(150)[102::4]:
            for name, by in (("chain", []), ("product", ["product_id"])):
                found = totals(model, sales[sales["date"] < date], by)
                sold = found.join(sales.groupby([*by, "date"])["units"].sum(), on=[*by, "date"])["units"]
                inside[name] += sold.between(found["lower"], found["upper"]).tolist()
    assert [np.mean(hits) for hits in inside.values()] == pytest.approx([0.8, 0.8], abs=0.1)


def test_the_variance_terms_are_sums_over_pairs():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "store_id": rng.choice(list("abc"), 30),
            "product_id": rng.choice(list("xy"), 30),
            ERROR: rng.random(30),
        }
    )
    group, slow = rng.integers(3, size=30), np.zeros((3, 4))
    for i, a in rows.iterrows():
        for j, b in rows[group == group[i]].iterrows():
            shares = [
                i == j,
                *(i != j and same for same in (a.store_id == b.store_id, a.product_id == b.product_id, True)),
            ]
            slow[group[i]] += a[ERROR] * b[ERROR] * np.array(shares)
    assert _variance_terms(rows, group) == pytest.approx(slow)


def test_any_column_groups_even_one_that_no_forecaster_reads():
    tables = small_tables(weeks(20))
    tables["stores"]["name"] = ["High Street", "Quay", "Mill"]
    tables["products"] = pd.DataFrame({"product_id": ["p0", "p1"], "name": ["Tea", "Jam"]})
    _, model = fit(tables, method="seasonal")
    assert set(totals(model, tables["sales"], ["store_name"])["store_name"]) == {
        "High Street",
        "Quay",
        "Mill",
    }
    orders = forecast(model, tables["sales"], stock=tables["sales"][:1].iloc[:, :2].assign(on_hand=1.0))
    assert orders.iloc[0, :4].tolist() == ["s0", "High Street", "p0", "Tea"]
    with pytest.raises(InputError, match=r"group_by names 'store name'.*Did you mean 'store_name'"):
        totals(model, tables["sales"], ["store name"])


def test_totals_and_orders_are_not_judged_as_forecasts_of_series(model, shop):
    sales = shop["sales"]
    earlier = sales[sales["date"] < sales["date"].unique()[-10]]
    stock = sales[["store_id", "product_id"]][:1].assign(on_hand=0.0)
    assert model.live_accuracy("forecast", forecast(model, earlier), shop)
    for answer in (totals(model, earlier, []), forecast(model, earlier, stock=stock)):
        assert model.live_accuracy("forecast", answer, shop) == {}
