"""No message shows a password, however the URL around it was mistyped."""

import random
import traceback
from pathlib import Path

import pytest

from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.data.sources import absolute, redact, scheme, unquoted
from tillwise.data.write import check_destination
from tillwise.errors import InputError

IDS = Table("ids", "", (Column("id", "id"),))
SCHEMES = [
    "postgresql",
    "POSTGRES",
    "postgresql+psycopg",
    "jdbc:postgresql",
    "my-sql",
    "s3",
    "URL=postgresql",
    "",
]
JOINS = ["://", ":/", ":", "//", ":///", ":\\\\", "::/", ": //", ";//"]
BODIES = [
    "me:{}@host:5432/db",
    "me@corp:{}@host/db",
    ":{}@host",
    "key:{}@bucket/a.csv",
    "host:5432/db?password={}",
    "host/db?user=me&PASSWORD={}&sslmode=require",
    "host/db&sslpassword={}",
    "host;user=me;Pwd={};encrypt=true",
    "host/db user=me password = {} port=5",
    "me:{0}@host/db?password={0}",
]
WRAPPINGS = ["{}", '"{}"', "'{}'", "“{}”", '"{}', "{}'", "<{}>", "`{}`", " {}\n", "psql {}", "''{}''"]
TAILS = ["", "#orders", "#SELECT * FROM t WHERE mail = 'a@b'"]
MARKS = ["", "@", "#", "/", ":", "?", "%40", "!", "$", "\\", "'", "&", ";", "=", "é", " "]


def mistyped(count):
    """Each password is `Xq7`, any mark, and `Zk9`."""
    pick = random.Random(0).choice
    for _ in range(count):
        url = pick(SCHEMES) + pick(JOINS) + pick(BODIES).format(f"Xq7{pick(MARKS)}Zk9")
        yield pick(WRAPPINGS).format(url + pick(TAILS))


def shows_password(text):
    return "Xq7" in text or "Zk9" in text


def test_no_part_of_a_password_is_left():
    for source in mistyped(10_000):
        for form in (source, absolute(source, Path("/base"))):
            assert not shows_password(redact(form)), form


@pytest.mark.parametrize("use", [lambda source: read_table(source, IDS), check_destination])
def test_errors_hide_it_too(use, tmp_path):
    # A URL that parses would be dialled. Those are tested against a real server.
    for source in (source for source in mistyped(600) if not scheme(unquoted(source))):
        for form in (source, absolute(source, tmp_path)):
            with pytest.raises(InputError) as caught:
                use(form)
            assert not shows_password("".join(traceback.format_exception(caught.value))), form


@pytest.mark.parametrize(
    "shape",
    ["jdbc:postgresql://{}?password=Xq7", '"postgresql://me:Xq7@{}#t"', "postgresql://{}?password=Xq7#t"],
)
def test_a_real_servers_errors_hide_it(postgres, shape):
    with pytest.raises(InputError, match=r"\*\*\*") as caught:
        read_table(shape.format(f"127.0.0.1:{postgres.port}/postgres"), IDS)
    assert not shows_password(str(caught.value))


@pytest.mark.parametrize("folder", ["run:1@night", "token=5", "10:30 for a@b"])
def test_a_real_path_is_no_url(tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "a.csv").write_text("id\n7\n")
    for source in (f"{tmp_path}/{folder}{rest}" for rest in ("", "/*", "/a.csv")):
        assert read_table(source, IDS).source == source
    check_destination(f"{tmp_path}/{folder}/new/scores.csv")


@pytest.mark.parametrize(
    "source",
    [
        "postgresql://host/db#SELECT * FROM t WHERE token = 'a' AND secret=1",
        "s3://bucket/token=5/a.csv",
        "sqlite:////data/10:30/a@b.db#t",
        "C:\\exports\\a@b",
    ],
)
def test_what_only_looks_like_one_is_left_alone(source):
    assert redact(source) == source
