import io

import numpy as np
import pandas as pd
import pytest

from tests.models.store_forecast.helpers import evaluate, fit, forecast, small_tables, weeks
from tillwise.data.formats.output import to_workbook
from tillwise.models.contract import Callbacks, Trained


def test_awkward_stores_work_and_are_counted():
    tables = small_tables(weeks(50), stores=7)
    sales, stores = tables["sales"], tables["stores"]
    stores.loc[1, "latitude"], stores.loc[2, "latitude"] = stores["latitude"][0], np.nan
    stores.loc[3, "store_id"] = "never sold"
    late = (sales["store_id"] == "s4") & (sales["date"] < weeks(50)[45])
    shut = (sales["store_id"] == "s5") & (sales["date"] > weeks(50)[30])
    sales.loc[::17, "units"] = -3
    trainer, model = fit({"sales": sales[~late & ~shut], "stores": stores}, epochs=1)
    evaluation = evaluate(trainer, model)
    assert np.isfinite(evaluation.predictions[["forecast", "lower", "upper"]]).all(axis=None)
    assert {name: int(count) for name, count, _ in evaluation.sections[-1].blocks[-1].rows} == {
        "With sales": 7,
        "New in the test": 1,
        "Closed": 1,
        "With no neighbours": 2,
        "Without coordinates": 1,
        "Missing from stores": 1,
        "At the same spot as another": 2,
        "Listed, with no sales": 1,
    }


def test_the_workbook_is_the_forecast_that_scoring_gives_with_names_and_the_plan():
    tables = small_tables(pd.date_range("2024-01-01", periods=120))
    sales, rng = tables["sales"], np.random.default_rng(0)
    sales["open"] = (sales["date"].dt.day_of_week < 6).astype(float)
    sales["price"] = rng.choice([1234.56, 999.99], len(sales), p=[0.9, 0.1])
    sales["units"] *= sales["open"]
    tables["products"] = pd.DataFrame({"product_id": ["p0", "p1"], "Description": ["=Tea", "Jam"]})
    trainer, held_out = fit(tables, method="regression", horizon=14)
    final = trainer.fit_all(held_out.settings, Callbacks())
    evaluation = trainer.evaluate(Trained(final.settings, held_out, final), Callbacks())
    sheet = pd.read_excel(io.BytesIO(to_workbook(evaluation.sheets, "")), "Forecast", engine="openpyxl")
    assert sheet["forecast"].tolist() == pytest.approx(forecast(final, sales)["forecast"].tolist(), rel=1e-4)
    assert set(sheet["product_name"]) == {"=Tea", "Jam"} and set(sheet["price"]) == {1234.56}
    assert sheet["open"].tolist() == (sheet["date"].dt.day_of_week < 6).tolist()
    by_product = evaluation.sections[0].blocks[1]
    assert by_product.header == [
        "Product",
        "Product name",
        "From 2024-04-30",
        "From 2024-05-07",
        "Total",
        "Last 14 days",
    ]
    assert by_product.rows[-1][-2] == f"{sheet['forecast'].sum():,.0f}"
