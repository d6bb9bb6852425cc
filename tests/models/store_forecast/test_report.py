import numpy as np

from tests.models.store_forecast.helpers import evaluate, fit, small_tables, weeks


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
