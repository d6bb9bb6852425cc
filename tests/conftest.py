import os
import shutil
from pathlib import Path

import pytest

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
