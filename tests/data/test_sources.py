from pathlib import Path

import pytest

from tillwise.data.sources import absolute, connection_id, content_key, has_password, redact, split_query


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


def test_the_content_key_follows_names_and_bytes(tmp_path):
    keys = []
    for name, text in [("a.csv", "1"), ("a.csv", "1"), ("a.csv", "2"), ("b.csv", "2")]:
        (tmp_path / name).write_text(text)
        keys.append(content_key(str(tmp_path)))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
    assert content_key("airflow://shop#orders") is None
