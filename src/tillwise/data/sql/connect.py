"""Connections from a database URL or an Airflow connection, with errors that never show the password."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import sqlalchemy as sa

from tillwise.data.sources import connection_id, redact, split_password, split_query
from tillwise.errors import InputError

_NAME = r'(\w[\w$]*|"[^"]+")'
_TABLE = re.compile(rf"(?:{_NAME}\.)?{_NAME}")


def table_name(text: str) -> tuple[str | None, str] | None:
    """The schema and table that `text` names, if it is no more than a name."""
    if match := _TABLE.fullmatch(text):
        return match[1] and match[1].strip('"'), match[2].strip('"')
    return None


def database_url(source: str) -> sa.URL:
    text = split_query(source)[0]
    if (name := connection_id(source)) is not None:
        variable = f"AIRFLOW_CONN_{name.upper()}"
        if not (text := os.environ.get(variable, "")):
            raise InputError(
                f"{source}: there is no connection '{name}'. Add it in Airflow or, outside a DAG, set "
                f"{variable} to the database's URL."
            )
    text, password = split_password(text)
    try:
        url = sa.make_url(text)
        if url.get_backend_name() in ("postgres", "postgresql"):
            # Whichever driver is named: psycopg2 would let a query hold several statements.
            url = url.set(drivername="postgresql+psycopg")
        url.get_dialect()
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(
            f"{redact(source)} is not a path, an s3:// address or the URL of a database whose driver is "
            "installed. Write it as postgresql://user@host:5432/database#table, or download the file first."
        ) from None
    if url.get_backend_name() == "sqlite" and url.host:  # Airflow keeps the path in the host
        url = sa.URL.create("sqlite", database=unquote(url.host))
    url = url.difference_update_query(["__extra__"])
    return url.set(password=unquote(password)) if password else url


@contextmanager
def connect(source: str, may_create: bool = False) -> Iterator[sa.Connection]:
    """A connection that is rolled back unless it is committed."""
    url = database_url(source)
    if url.get_backend_name() == "sqlite" and not (may_create or Path(url.database or "").is_file()):
        raise InputError(f"{redact(source)}: there is no database file there. Check the path.")
    if url.get_backend_name() == "postgresql" and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": "20"})
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    except ImportError as error:
        raise InputError(
            f"{redact(source)} needs a driver. Install the package for '{error.name}'."
        ) from None
    try:
        with engine.connect() as connection:
            yield connection
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        if url.password:
            reason = reason.replace(url.password, "***")
        raise InputError(
            f"{redact(source)} failed: {reason}. Check the address, the login and what follows #."
        ) from None
