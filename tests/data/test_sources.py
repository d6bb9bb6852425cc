from pathlib import Path

import pytest

from tillwise.data.sources import absolute, connection_id, has_password, redact, split_query


@pytest.mark.parametrize(
    "password", ["plain", "p@ss", "p#ss", "p/s:s?", "p@s#s", "12345", "two words", "p%40ss"]
)
@pytest.mark.parametrize("query", ["orders", "SELECT * FROM t WHERE mail = 'a@b' AND tag = '#1'"])
def test_passwords_are_hidden_however_they_were_typed(password, query):
    source = f"postgresql://me:{password}@host:5432/db#{query}"
    assert redact(source) == f"postgresql://me:***@host:5432/db#{query}"
    assert split_query(source)[1] == query
    assert has_password(source)


def test_secrets_among_options_are_hidden():
    assert (
        redact("postgresql://h/db?password=x&sslmode=require#t")
        == "postgresql://h/db?password=***&sslmode=require#t"
    )


@pytest.mark.parametrize(
    "source",
    [
        "exports/a:b@c.csv",
        "s3://bucket/at=10:00/a@b.csv",
        "postgresql://me@host:5432/db#SELECT * FROM t WHERE mail = 'a@b'",
        "postgresql://me@host:5432#SELECT * FROM t WHERE mail = 'a@b'",
        "postgresql://host:5432/db#SELECT * FROM t WHERE mail = 'a@b'",
        "postgresql://host/db?sslmode=verify-full&sslkey=client.key#t",
        "airflow://warehouse#SELECT a::text FROM t WHERE mail = 'a@b'",
    ],
)
def test_sources_with_no_password_are_left_alone(source):
    assert not has_password(source)


def test_connection_id():
    assert connection_id("airflow://shop_db#SELECT 1") == "shop_db"
    assert connection_id("postgresql://host/db#t") is None


def test_absolute():
    assert absolute("data/a.xlsx#Q1", Path("/base")) == "/base/data/a.xlsx#Q1"
    assert absolute("~/a.csv", Path("/base")) == f"{Path.home()}/a.csv"
    assert absolute("s3://bucket/a.csv", Path("/base")) == "s3://bucket/a.csv"
