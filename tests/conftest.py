import os
from pathlib import Path

import pytest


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
    monkeypatch.delenv("TILLWISE_MODELS", raising=False)
    return tmp_path / "home"
