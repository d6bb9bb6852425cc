"""Against a real PostgreSQL, and SQLite."""

import json
import subprocess
import sys
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.data.sql import connect
from tillwise.data.write import check_destination, write_table
from tillwise.errors import InputError

IDS = Table("ids", "", (Column("id", "id"),), attributes=True)
SCORES = pd.DataFrame(
    {"id": ["007", "'); DROP TABLE kept; --"], 'odd "%s :name': [0.5, None], "at": pd.Timestamp(2024, 1, 31)}
)


@pytest.fixture(params=["postgresql", "sqlite"])
def database(request, tmp_path):
    """The URL of a new database, which holds the user's table `kept`."""
    url = f"sqlite:///{tmp_path}/shop.db"
    if request.param == "postgresql":
        server, name = request.getfixturevalue("postgres"), f"db{uuid.uuid4().hex}"
        server.execute(f"CREATE DATABASE {name}")
        url = server.url(name)
    execute(url, "CREATE TABLE kept (id text)", "INSERT INTO kept VALUES ('mine')")
    return url


def execute(url, *statements):
    with connect(url, may_create=True) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
        connection.commit()


def ids(source):
    return read_table(source, IDS).frame.id.tolist()


def test_warehouse_types(postgres):
    query = """
        SELECT 123456789012345678901::numeric AS id, 1.250::numeric(9, 3) AS price, true AS ok,
               DATE '2024-01-31' AS day, TIMESTAMPTZ '2024-01-31 18:00' AS at, '100%:a@b' AS note
        UNION ALL SELECT 7, NULL, NULL, NULL, NULL, NULL;
    """
    reading = read_table(f"{postgres.url()}#{query}", IDS)
    day = pd.Timestamp("2024-01-31")
    assert reading.frame.iloc[0].tolist() == [
        "123456789012345678901",
        1.25,
        1,
        day,
        day.replace(hour=18),
        "100%:a@b",
    ]
    assert reading.frame.iloc[1, 1:].isna().all()
    assert postgres.password not in repr(reading)


def test_many_rows_come_in_order(postgres):
    query = "SELECT n AS id, CASE WHEN n > 55000 THEN n END AS late FROM generate_series(1, 60000) AS n"
    frame = read_table(f"{postgres.url()}#{query}", IDS).frame
    assert (frame.id.tolist(), frame.late.count()) == (list(map(str, range(1, 60_001))), 5_000)


def test_an_airflow_connection(postgres, monkeypatch):
    with pytest.raises(InputError, match="AIRFLOW_CONN_SHOP_DB"):
        ids("airflow://shop_db#SELECT 1 AS id")
    monkeypatch.setenv(
        "AIRFLOW_CONN_SHOP_DB", postgres.url().replace("postgresql", "postgres") + "?sslmode=disable"
    )
    assert ids("airflow://shop_db#SELECT 1 AS id") == ["1"]


@pytest.mark.parametrize(
    "others", [{}, {"connect_timeout": 5, "keepalives": True, "iam": False, "sslcert": None}]
)
def test_a_connections_extra_reaches_the_driver(postgres, monkeypatch, others):
    from airflow.sdk import Connection

    def connect_with(**extra):
        login = {"login": postgres.user, "password": postgres.password, "schema": "postgres"}
        extra = json.dumps(extra | others | {"cursor": "dictcursor"})
        connection = Connection(
            conn_id="shop", conn_type="postgres", host="127.0.0.1", port=postgres.port, extra=extra, **login
        )
        assert ("__extra__" in connection.get_uri()) == bool(others)
        monkeypatch.setenv("AIRFLOW_CONN_SHOP", connection.get_uri())
        return ids("airflow://shop#SELECT current_setting('search_path') AS id")

    assert connect_with(options="-c search_path=sales") == ["sales"]
    with pytest.raises(InputError, match="SSL was required"):
        connect_with(sslmode="verify-full")
    with pytest.raises(InputError, match='option "sslmod"'):
        connect_with(sslmod="verify-full")


def test_a_password_may_be_pasted_unescaped(postgres):
    postgres.execute("CREATE USER odd PASSWORD 'p@s#s/w'")
    assert ids(f"postgresql://odd:p@s#s/w@127.0.0.1:{postgres.port}/postgres#SELECT 'a@b' AS id") == ["a@b"]


@pytest.mark.parametrize(
    ("password", "query", "message"),
    [
        ("wrong-pw", "t", "authentication failed"),
        (None, "absent", "does not exist"),
        (None, "", "names no rows"),
        (None, "SELECT 1 AS id WHERE false", "no rows"),
        (None, "SELECT 1 AS other", "no column 'id'"),
    ],
)
def test_errors_never_show_the_password(postgres, password, query, message):
    password = password or postgres.password
    with pytest.raises(InputError, match=message) as caught:
        ids(f"{postgres.url().replace(postgres.password, password)}#{query}")
    assert password not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM kept RETURNING id",
        "DROP TABLE kept",
        "SELECT id FROM kept; COMMIT; DELETE FROM kept; COMMIT",
        "WITH gone AS (DELETE FROM kept RETURNING id) SELECT id FROM gone",
    ],
)
def test_a_query_cannot_change_the_database(database, query):
    with pytest.raises(InputError):
        ids(f"{database.replace('postgresql:', 'postgresql+psycopg2:')}#{query}")
    assert ids(f"{database}#kept") == ["mine"]


def test_a_function_cannot_change_the_database(postgres):
    postgres.execute("CREATE SEQUENCE counter")
    with pytest.raises(InputError, match="read-only"):
        ids(f"{postgres.url()}#SELECT nextval('counter') AS id")


def test_reading_makes_no_database_file(tmp_path):
    with pytest.raises(InputError, match="no database file"):
        ids(f"sqlite:///{tmp_path}/typo.db#t")
    assert not list(tmp_path.iterdir())


def test_our_own_table_is_replaced_and_keeps_its_views(database):
    check_destination(f"{database}#Scores")
    with pytest.raises(InputError, match=r"does not exist|no such table"):
        ids(f"{database}#Scores")
    write_table(SCORES[:1], f"{database}#Scores")
    execute(database, 'CREATE VIEW latest AS SELECT * FROM "Scores"')
    write_table(SCORES, f"{database}#Scores")
    pd.testing.assert_frame_equal(read_table(f"{database}#latest", IDS).frame, SCORES)


def test_other_tables_are_left_alone(database):
    for attempt in (check_destination, lambda place: write_table(SCORES[["id"]], place)):
        with pytest.raises(InputError, match="not written by Tillwise"):
            attempt(f"{database}#kept")
    write_table(SCORES, f"{database}#scores")
    with pytest.raises(InputError, match="results with other columns"):
        write_table(SCORES[["id"]], f"{database}#scores")
    assert (ids(f"{database}#kept"), len(ids(f"{database}#scores"))) == (["mine"], 2)


def test_our_table_gains_a_new_output(database):
    write_table(SCORES, f"{database}#widened")
    write_table(SCORES.assign(**{"share %": 0.5}), f"{database}#widened")
    assert read_table(f"{database}#widened", IDS).frame["share %"].tolist() == [0.5, 0.5]


def test_the_refusal_of_other_columns_gives_statements_that_mend_the_table(database):
    write_table(SCORES.assign(gone=1), f"{database}#mended")
    wider = SCORES.assign(**{"previous segment": 2})
    with pytest.raises(InputError) as refusal:
        write_table(wider, f"{database}#mended")
    with connect(database) as connection:
        for statement in str(refusal.value).partition("run: ")[2].split(";")[:-1]:
            connection.exec_driver_sql(statement)
        connection.commit()
    write_table(wider, f"{database}#mended")
    assert len(ids(f"{database}#mended")) == 2


def test_a_missing_schema_is_found_before_any_work(postgres):
    with pytest.raises(InputError, match='schema "absent" does not exist'):
        check_destination(f"{postgres.url()}#absent.scores")


def test_writers_at_once_leave_one_result(database):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_table, [SCORES] * 4, [f"{database}#scores"] * 4))
    assert len(ids(f"{database}#scores")) == 2


def test_a_killed_write_leaves_the_old_rows(database):
    write_table(SCORES[["id"]], f"{database}#scores")
    script = """
import os, sys, pandas, sqlalchemy
from tillwise.data.write import write_table
sqlalchemy.Connection.commit = lambda _: os.kill(os.getpid(), 9)
write_table(pandas.DataFrame({"id": ["new"]}), sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, f"{database}#scores"], check=False).returncode == -9
    assert ids(f"{database}#scores") == SCORES.id.tolist()
