"""Catalogues too large for one panel."""

import numpy as np
import pandas as pd
import pytest

from tests.memory import capped
from tests.models.store_forecast.helpers import evaluate, fit, forecast, questions, typed
from tillwise.data.state import State
from tillwise.models.store_forecast import dataset, sampling
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.packed import PackedRows
from tillwise.models.store_forecast.sampling import sample_products
from tillwise.models.store_forecast.settings import DataSettings


def catalogue(products, stores, days, density):
    """Rows of sales with a price. The first product sells in every store on every day."""
    rng, each = np.random.default_rng(0), stores * days
    cells = np.union1d(np.arange(each), rng.integers(products * each, size=int(products * each * density)))
    product, store, day = np.unravel_index(cells, (products, stores, days))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    columns = {"store_id": store, "product_id": product, "date": dates, "units": 1, "price": 2 + product % 40}
    return typed({"sales": pd.DataFrame(columns)})["sales"]


def train_and_score():
    sampling.WHOLE_CELLS = sampling.SAMPLE_CELLS = 300_000, 300_000
    sampling.BLOCK_CELLS = 300_000
    sales = catalogue(500, 20, 730, 0.01)
    rows = forecast(fit({"sales": sales}, method="seasonal")[1], sales)
    series = sales[["store_id", "product_id"]].drop_duplicates()
    return len(rows) / len(series), rows["forecast"][rows["product_id"] != "0"].mean()


def test_memory_follows_the_rows_and_not_the_catalogue():
    periods, rate = capped(900, train_and_score)
    assert periods == 4 and rate == pytest.approx(0.01, rel=0.15)


def test_the_sample_has_the_best_sellers_and_is_blind_to_the_test(monkeypatch):
    def sample(sales):
        return sample_products(PackedRows.of(sales), (sales["date"] < "2024-06-01").to_numpy(), 200)

    sales = catalogue(2000, 5, 200, 0.02)
    training = sales["date"] < "2024-06-01"
    assert sample(sales) is None
    monkeypatch.setattr(sampling, "WHOLE_CELLS", (0, 10**6))
    monkeypatch.setattr(sampling, "SAMPLE_CELLS", (200_000, 200_000))
    chosen = sample(sales)
    assert "0" in chosen and len(chosen) == pytest.approx(200, rel=0.05)
    rows = sales["product_id"][training].value_counts().drop("0")
    assert rows[chosen.drop("0")].mean() == pytest.approx(rows.mean(), rel=0.05)  # not the lucky ones
    rush = sales[~training & (sales["product_id"] == "7")]
    assert sample(pd.concat([sales, *[rush] * 50], ignore_index=True)).equals(chosen)
    assert sample(catalogue(50, 5, 200, 0.2)) is None
    assert len(sample(catalogue(1100, 5, 200, 0.2))) == pytest.approx(200, rel=0.05)  # dense, but too large


@pytest.mark.parametrize("seed", range(5))
def test_packed_rows_come_back_as_they_were(seed):
    rng = np.random.default_rng(seed)
    rows = catalogue(30, 3, 300, 0.1).assign(deal="none")
    rows["price"] = rng.integers(254 + seed, size=len(rows)).astype(float)  # about as many as a byte holds
    rows[["units", "price", "deal"]] = rows[["units", "price", "deal"]].mask(rng.random((len(rows), 3)) < 0.1)
    packed, some = State.of(PackedRows.of(rows)).build(PackedRows), rng.random(len(rows)) < 0.3
    pd.testing.assert_frame_equal(packed.only(some).unpack(), rows[some].reset_index(drop=True))
    shares = [packed.unpack(share) for share in packed.shares("product_id", 1000)]
    assert len(shares) > 1 and sum(map(len, shares)) == len(rows)
    assert sum(share["product_id"].nunique() for share in shares) == 30


def test_reading_a_share_at_a_time_changes_no_panel_and_no_products_source(monkeypatch):
    sales = catalogue(12, 4, 200, 0.3)
    sales["price"] = np.random.default_rng(0).choice([2.0, 3.0], len(sales))
    twin = sales[sales["product_id"] == "0"].assign(product_id="00")  # which the first share lacks
    sales = pd.concat([sales, twin], ignore_index=True)
    whole = ForecastDataset.from_tables({"sales": sales}, DataSettings())
    monkeypatch.setattr(dataset, "SHARE_ROWS", 1000)
    shared = ForecastDataset.from_tables({"sales": sales}, DataSettings())
    assert whole.encoding.covariates.coverage["price"].exceptions == {"0": "own", "00": "own"}
    assert shared.encoding.covariates.coverage == whole.encoding.covariates.coverage
    assert shared.remarks == whole.remarks
    for name in ("units", "store_units", "closed"):
        np.testing.assert_array_equal(getattr(shared.panel, name), getattr(whole.panel, name))


def test_a_column_that_changes_only_outside_the_first_share_is_still_planned(monkeypatch):
    sales = catalogue(2, 4, 200, 20)
    sales["promotion"] = 1.0 * ((sales["product_id"] == "1") & (sales["date"].dt.day < 8))
    monkeypatch.setattr(dataset, "SHARE_ROWS", 1000)
    found = ForecastDataset.from_tables({"sales": sales}, DataSettings())
    assert found.encoding.covariates.names == ["promotion"]
    assert not any("'promotion' of sales is not used" in note for note in found.remarks.notes)


def test_a_sampled_run_says_so(monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_CELLS", (0, 0))
    monkeypatch.setattr(sampling, "SAMPLE_CELLS", (10_000, 10_000))
    trainer, model = fit({"sales": catalogue(200, 3, 100, 0.03)}, method="seasonal", test_periods=4)
    assert any("of its 200 products" in note for note in trainer.dataset.remarks.notes)
    found = evaluate(trainer, model)
    assert "a sample of the products" in found.headline
    assert "Score the sales for the forecasts of all products" in found.sections[0].blocks[0]


def test_blocks_change_no_answer(shop, monkeypatch):
    model = fit(shop, method="regression")[1]
    asked = [{"sales": shop["sales"]}, *(tables for tables, _ in questions(shop["sales"]))]
    whole = [forecast(model, **tables) for tables in asked]
    monkeypatch.setattr(sampling, "BLOCK_CELLS", 8000)
    assert len(list(sampling.product_blocks(shop["sales"], model.archive, 100))) > 1
    for tables, expected in zip(asked, whole, strict=True):
        pd.testing.assert_frame_equal(forecast(model, **tables), expected, rtol=1e-4)
