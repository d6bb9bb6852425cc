"""Catalogues in which most series sell on few days."""

import numpy as np
import pandas as pd
import pytest

from tests.memory import capped
from tests.models.store_forecast.helpers import evaluate, fit, forecast, questions, typed
from tillwise.models.store_forecast import long_tail
from tillwise.models.store_forecast.long_tail import sample_products


def catalogue(products, stores, days, density):
    """Rows of sales with a price. The first product sells in every store on every day."""
    rng, each = np.random.default_rng(0), stores * days
    cells = np.union1d(np.arange(each), rng.integers(products * each, size=int(products * each * density)))
    product, store, day = np.unravel_index(cells, (products, stores, days))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    columns = {"store_id": store, "product_id": product, "date": dates, "units": 1, "price": 2 + product % 40}
    return typed({"sales": pd.DataFrame(columns)})["sales"]


def train_and_score():
    long_tail.WHOLE_CELLS = long_tail.SAMPLE_CELLS = long_tail.BLOCK_CELLS = 300_000
    sales = catalogue(500, 20, 730, 0.01)
    rows = forecast(fit({"sales": sales}, method="seasonal")[1], sales)
    series = sales[["store_id", "product_id"]].drop_duplicates()
    return len(rows) / len(series), rows["forecast"][rows["product_id"] != "0"].mean()


def test_memory_follows_the_rows_and_not_the_catalogue():
    periods, rate = capped(900, train_and_score)
    assert periods == 4 and rate == pytest.approx(0.01, rel=0.15)


def test_the_sample_has_the_best_sellers_and_is_blind_to_the_test(monkeypatch):
    sales = catalogue(2000, 5, 200, 0.02)
    training = (sales["date"] < "2024-06-01").to_numpy()
    assert sample_products(sales, training, 200) is None
    monkeypatch.setattr(long_tail, "WHOLE_CELLS", 0)
    monkeypatch.setattr(long_tail, "SAMPLE_CELLS", 200_000)
    chosen = sample_products(sales, training, 200)
    assert "0" in chosen and len(chosen) == pytest.approx(200, rel=0.05)
    rows = sales["product_id"][training].value_counts().drop("0")
    assert rows[chosen.drop("0")].mean() == pytest.approx(rows.mean(), rel=0.05)  # not the lucky ones
    rush = sales[~training & (sales["product_id"] == "7")]
    busier = pd.concat([sales, *[rush] * 50], ignore_index=True)
    assert sample_products(busier, (busier["date"] < "2024-06-01").to_numpy(), 200).equals(chosen)
    dense = catalogue(50, 5, 200, 0.2)
    assert sample_products(dense, np.ones(len(dense), bool), 200) is None


def test_a_sampled_run_says_so(monkeypatch):
    monkeypatch.setattr(long_tail, "WHOLE_CELLS", 0)
    monkeypatch.setattr(long_tail, "SAMPLE_CELLS", 10_000)
    trainer, model = fit({"sales": catalogue(200, 3, 100, 0.03)}, method="seasonal", test_periods=4)
    assert any("of its 200 products" in note for note in trainer.dataset.remarks.notes)
    found = evaluate(trainer, model)
    assert "a sample of the products" in found.headline
    assert "Score the sales for the forecasts of all products" in found.sections[0].blocks[0]


def test_blocks_change_no_answer(shop, monkeypatch):
    model = fit(shop, method="regression")[1]
    asked = [{"sales": shop["sales"]}, *(tables for tables, _ in questions(shop["sales"]))]
    whole = [forecast(model, **tables) for tables in asked]
    monkeypatch.setattr(long_tail, "BLOCK_CELLS", 8000)
    assert len(list(long_tail.product_blocks(shop["sales"], model.archive, 100))) > 1
    for tables, expected in zip(asked, whole, strict=True):
        pd.testing.assert_frame_equal(forecast(model, **tables), expected, rtol=1e-4)
