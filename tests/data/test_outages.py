"""A server that is down, or going down, is no bad input: Airflow must try again."""

import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import psycopg
import pytest

from tests import services
from tests.support import SEGMENTS, cli
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.data.write import check_destination, write_table
from tillwise.errors import InputError, OutageError

IDS = Table("ids", "", (Column("id", "id"),))
ROWS = pd.DataFrame({"id": ["007"]})


def assert_out(place):
    for use in (
        lambda: read_table(place, IDS),
        lambda: check_destination(place),
        lambda: write_table(ROWS, place),
    ):
        with pytest.raises(OutageError, match="is not available") as caught:
            use()
        assert not isinstance(caught.value, InputError)
    output = cli("check", SEGMENTS, "--input", f"products={place}", exits=1)
    (line,) = [line for line in output.splitlines() if not line.startswith("Reading")]
    assert line.startswith("Error: ") and "is not available" in line
    return line


def test_a_database_that_has_stopped():
    with services.postgres() as server:
        write_table(ROWS, table := f"{server.url()}#ids")
    assert server.password not in assert_out(table)


def test_a_session_that_the_server_ends(postgres):
    with pytest.raises(OutageError, match="is not available"):
        read_table(f"{postgres.url()}#SELECT pg_terminate_backend(pg_backend_pid()) AS id", IDS)


def test_a_database_with_no_room_for_a_connection(postgres):
    postgres.execute("CREATE USER busy PASSWORD 'pw-1' CONNECTION LIMIT 1")
    url = f"postgresql://busy:pw-1@{services.HOST}:{postgres.port}/postgres"
    with psycopg.connect(url):
        assert_out(f"{url}#ids")


def test_an_absent_database_and_a_bad_query_are_bad_input(postgres):
    for source in (f"{postgres.url('absent')}#t", f"{postgres.url()}#SELECT 'connection refused'::int"):
        with pytest.raises(InputError):
            read_table(source, IDS)


def test_a_locked_sqlite_file(tmp_path):
    write_table(ROWS, f"sqlite:///{tmp_path}/a.db#ids")
    with closing(sqlite3.connect(tmp_path / "a.db")) as other, pytest.raises(OutageError, match="locked"):
        other.execute("BEGIN EXCLUSIVE")
        read_table(f"sqlite:///{tmp_path}/a.db?timeout=0#ids", IDS)


@pytest.fixture
def aim_at(monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)  # it sleeps between them

    def aim(server):
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        for name, value in (server.environment | {"AWS_MAX_ATTEMPTS": "1"}).items():
            monkeypatch.setenv(name, value)
        return f"s3://{server.bucket}/ids.csv"

    return aim


def test_an_s3_server_that_has_stopped(aim_at):
    with services.s3() as server:
        check_destination(file := aim_at(server))
    assert_out(file)


def test_a_gateway_whose_s3_server_is_down(aim_at):
    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

        def log_message(self, *_):
            pass

        do_HEAD = do_GET  # noqa: N815

    with HTTPServer((services.HOST, 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        try:
            assert_out(aim_at(services.S3(f"http://{services.HOST}:{gateway.server_port}")))
        finally:
            gateway.shutdown()
