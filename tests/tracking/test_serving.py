"""A request is read as a file would be, or refused. These go through MLflow's own scoring app."""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import pytest
from fastapi.testclient import TestClient
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import scoring_server
from mlflow.types.schema import AnyType, ColSpec, Schema

from tillwise.tracking.packaging import save_pyfunc

BUNDLE = Path(__file__).parents[1] / "release" / "bundles" / "return_risk-bundle1-model1-parts2.tar.xz"
LINE = {"order_id": "001", "customer_id": "NA", "product_id": "007", "price": 179.0, "quantity": 1}
CAPITALISED = {name.replace("_", " ").title(): value for name, value in LINE.items()}
PAST = {"order_id": "0", "product_id": "P00003", "ordered_at": "2025-12-01", "price": 9.0, "returned": 1}


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.unpack_archive(BUNDLE, folder, filter="data")
    save_pyfunc(next(folder.rglob("tillwise.json")).parent, folder / "pyfunc")
    return folder / "pyfunc"


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "true")  # the app sets it, and leaves it set

    def start(folder):
        client = TestClient(scoring_server.init(mlflow.pyfunc.load_model(str(folder))))

        def post(body, form="dataframe_records"):
            kind = "text/csv" if isinstance(body, str) else "application/json"
            content = body if isinstance(body, str) else json.dumps({form: body, "params": {"task": "lines"}})
            response = client.post("/invocations", content=content, headers={"Content-Type": kind})
            assert response.status_code in (200, 400)
            return response.json()["predictions" if response.is_success else "message"]

        return post

    return start


@pytest.fixture
def post(packaged, serve):
    return serve(packaged)


def risks(answer):
    return [row["return_probability"] for row in answer]


def test_keys_are_matched_as_a_files_headers_are(post):
    assert risks(post([CAPITALISED])) == risks(post([LINE])) != []
    assert risks(post([CAPITALISED | {"Quantity": -1}])) == [None]  # a return has no risk
    assert "has no column" in post([{"colour": "red"}])
    assert "Some rows of orders have 'order_id', and others 'Order Id'" in post([LINE, CAPITALISED])
    assert post([]) == []


def test_nested_tables_are_matched_too(post):
    expected = risks(post([LINE | {"history": [PAST]}]))
    assert expected != risks(post([LINE]))
    assert (
        risks(post([CAPITALISED | {"History": [{name.upper(): x for name, x in PAST.items()}]}])) == expected
    )
    assert "Did you mean 'history'?" in post([LINE | {"histroy": [PAST]}])
    assert "must be an array of objects" in post([LINE | {"history": [1]}])


def test_every_form_of_json_gives_one_answer(post):
    lines = [LINE, LINE | {"customer_id": 17850, "price": 3, "quantity": None}]
    columns = {name: [line[name] for line in lines] for name in LINE}
    split = {"columns": list(LINE), "data": [list(line.values()) for line in lines]}
    assert (expected := post(lines))[1]["customer_id"] == "17850"
    for form, body in [
        ("dataframe_split", split),
        ("instances", lines),
        ("inputs", lines),
        ("inputs", columns),
    ]:
        assert post(body, form) == expected
    assert post(LINE, "inputs") == post([LINE])
    assert "is not a table" in post([1, 2], "inputs")


def test_csv_cells_stay_text(post):
    """CSV carries no params, so it gets the first task: a list for each customer."""
    text = "Customer ID,note\n007,1\nNA,2\n7,3\n"
    assert {row["customer_id"] for row in post(text)} == {"007", "NA", "7"}
    assert post("\ufeff" + text.replace("\n", "\r\n\r\n")) == post(text)
    assert "has 3 cells where the header has 2" in post(text + "8,1,234\n")
    assert "stop early" in post(text + "8\n")
    assert "both called 'Customer ID'" in post(text.replace("note", "Customer ID"))


def test_a_version_whose_signature_names_its_inputs_reads_the_same_keys(packaged, serve, tmp_path):
    model = Model.load(folder := shutil.copytree(packaged, tmp_path / "older"))
    inputs = Schema([ColSpec(AnyType(), name, required=False) for name in LINE])
    model.signature = ModelSignature(inputs, params=model.signature.params)
    model.save(folder / "MLmodel")
    post = serve(folder)
    assert risks(post([CAPITALISED])) == risks(post([LINE])) != [None]
    assert risks(post([CAPITALISED | {"Quantity": -1}])) == [None]
    assert post("customer_id\n007\n")[0]["customer_id"] == "007"
