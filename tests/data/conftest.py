import pytest

from tests import services
from tillwise.data.options import ReadOptions
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table


@pytest.fixture
def orders():
    columns = (
        Column("customer_id", "id"),
        Column("ordered_at", "date"),
        Column("price", "number", low=0),
        Column("returned", "flag"),
    )
    return Table("orders", "", columns, attributes=True)


@pytest.fixture
def read_text(tmp_path):
    """Save text or bytes as a file, and read it."""

    def read(content, table, columns=None, name="file.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(tmp_path / name), table, columns, ReadOptions(**options))

    return read


@pytest.fixture(scope="session")
def postgres():
    with services.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with services.s3() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server
