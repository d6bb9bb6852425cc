"""Orders, totals and scenarios are the same from Python, the command line and a served model."""

import json

import mlflow
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations

import tillwise
from tests.models.store_forecast.helpers import questions
from tests.support import as_options, cli, runs
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.spec import FORECAST
from tillwise.tracking.database import client
from tillwise.tracking.request_rows import nest

KIND = "store_forecast"


def test_each_interface_takes_the_tables_and_the_settings(tmp_path):
    sales = ForecastDataset.sample(Shop(scale=0.2))["sales"]
    sales.rename(columns={"product_id": "SKU"}).to_csv(export := tmp_path / "export.csv", index=False)
    training = [
        "--input",
        f"sales={export}",
        "--column",
        "sales.product_id=SKU",
        "--set",
        "method=regression",
    ]
    cli("run", KIND, "--trials", 0, *training, "--out", tmp_path / "run")
    model = tillwise.load(f"{KIND}@champion")
    (run,) = [run for run in runs(KIND) if "version" in run.data.tags]
    assert "results.xlsx" in [file.path for file in client().list_artifacts(run.info.run_id)]
    sheet = pd.read_excel(tmp_path / "run" / "results.xlsx", engine="calamine")
    assert sheet["forecast"].tolist() == pytest.approx(
        model.predict(sales=sales)["forecast"].tolist(), rel=1e-4
    )

    served = mlflow.pyfunc.load_model(f"models:/{KIND}@champion")
    for tables, settings in questions(sales):
        expected = model.predict(**tables, **settings)
        assert not expected.equals(model.predict(**tables))
        assert expected.equals(tillwise.load(f"{KIND}@champion").set_params(**settings).predict(**tables))

        inputs = []
        for name, frame in tables.items():
            frame.rename(columns={"product_id": "SKU"}).to_csv(tmp_path / f"{name}.csv", index=False)
            inputs += ["--input", f"{name}={tmp_path / name}.csv"]
        cli("score", KIND, *inputs, *as_options(settings), "--out", tmp_path / "out.parquet")
        written = pd.read_parquet(tmp_path / "out.parquet").drop(
            columns=["model_version", "SKU"], errors="ignore"
        )
        pd.testing.assert_frame_equal(written, expected)

        body = json.dumps({"dataframe_records": nest(FORECAST, tables), "params": settings})
        response = invocations(body, "application/json", served, served.metadata.get_input_schema())
        answer = pd.DataFrame(json.loads(response.response)["predictions"]).astype(expected.dtypes)
        pd.testing.assert_frame_equal(answer, expected, rtol=1e-5)

    with pytest.raises(InputError, match="service_level"):
        model.predict(sales=sales, service_level=95)
    with pytest.raises(InputError, match="Give a setting to the estimator"):
        model.predict(sales=sales, horizon=2)
