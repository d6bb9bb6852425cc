import shutil

import pytest

from tillwise.tracking import database


@pytest.fixture(scope="session")
def empty_registry(tmp_path_factory):
    database._create(path := tmp_path_factory.mktemp("registry") / "mlflow.db")
    return path


@pytest.fixture(autouse=True)
def migrate_once(empty_registry, home, monkeypatch):
    """MLflow's migrations take a second, so a test's own workspace gets a copy of their result."""
    migrate = database._create

    def create(path):
        return shutil.copyfile(empty_registry, path) if path.is_relative_to(home) else migrate(path)

    monkeypatch.setattr(database, "_create", create)
