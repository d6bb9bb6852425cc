import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

from tillwise.startup import tune_process

tune_process()
pytest.register_assert_rewrite("tests.page")

# Tests run side by side, so threads would only fight over the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# A developer's own workspace or team must never be touched.
for variable in [name for name in os.environ if name.startswith("TILLWISE_")]:
    if variable != "TILLWISE_TEST_DATA":
        del os.environ[variable]


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of this repository."""
    if not (folder := os.environ.get("TILLWISE_TEST_DATA")):
        pytest.skip("TILLWISE_TEST_DATA does not point at the real data sets")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def migrate_once(tmp_path_factory):
    """New workspaces copy one empty registry, since MLflow's migrations take a second each time."""
    if "mlflow" not in sys.modules:  # a few tests that do without it need not wait for its import
        yield
        return
    from tillwise.files import replacing
    from tillwise.tracking import database

    create = database._create

    @cache
    def template():
        create(path := tmp_path_factory.mktemp("registry") / "mlflow.db")
        return path

    def copy(path):
        with replacing(path) as draft:
            shutil.copy(template(), draft)
            database._relocate(draft, template().parent.as_uri(), path.parent.as_uri())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "_create", copy)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a workspace of its own."""
    monkeypatch.setenv("TILLWISE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def products(tmp_path_factory):
    """A small file for product_segments, the quickest model, with three plain groups."""
    from tests.support import three_groups

    path = tmp_path_factory.mktemp("data") / "products.csv"
    three_groups().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def champion_workspace(tmp_path_factory, products):
    from tests.support import train_segments

    path = tmp_path_factory.mktemp("champion")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILLWISE_HOME", str(path))
        train_segments(products)
    return path


@pytest.fixture
def champion(champion_workspace, home):
    """The workspace starts with version 1 of product_segments as its champion."""
    shutil.copytree(champion_workspace, home)
