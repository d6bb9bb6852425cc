"""Reads a query without changing anything, and writes a table whole. No error shows a password."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from tillwise.data import limits
from tillwise.data.outages import is_database_outage
from tillwise.data.parsing.cells import Cells, from_python, stack
from tillwise.data.passwords import passwords
from tillwise.data.raw import Raw
from tillwise.data.sources import connection_id, redact, split_password, split_query
from tillwise.errors import InputError, OutageError

_NAME = r'(\w[\w$]*|"[^"]+")'
_TABLE = re.compile(rf"(?:{_NAME}\.)?{_NAME}")
# Free queries run only where the database itself can be told to refuse any change.
_READ_ONLY = {"postgresql": "SET TRANSACTION READ ONLY", "sqlite": "PRAGMA query_only = ON"}
_BATCH_ROWS = 50_000
# A constraint that always holds marks our tables, because SQLite has no comments.
_MARK = "written_by_tillwise"
_TYPES = {"b": sa.Boolean, "i": sa.BigInteger, "u": sa.BigInteger, "f": sa.Double, "M": sa.DateTime}
_LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one short
# The keys of a connection's Extra that Airflow's own hooks take, and keep from the driver.
_AIRFLOW_KEYS = [
    *("cursor", "dialect", "placeholder", "sqlalchemy_scheme", "sqlalchemy_query", "escape_column_names"),
    *("insert_statement_format", "replace_statement_format", "escape_word_format", "iam", "redshift"),
    *("redshift-serverless", "cluster-identifier", "workgroup-name", "aws_conn_id", "azure_conn_id"),
]


def table_name(text: str) -> tuple[str | None, str] | None:
    """Return the schema and table that `text` names, if it is no more than a name."""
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
    url = url if name is None else url.set(query=_driver_options(url, source))
    return url.set(password=unquote(password)) if password else url


def _driver_options(url: sa.URL, source: str) -> dict[str, str]:
    """Unpack an Airflow connection's Extra, which is one JSON option unless all its values are text."""
    options: dict[str, Any] = dict(url.query)
    try:
        options |= json.loads(options.pop("__extra__", "{}"))
        options |= options.get("sqlalchemy_query") or {}
    except (ValueError, TypeError):
        raise InputError(
            f"{redact(source)}: the connection's Extra is not a JSON object. Correct it in Airflow."
        ) from None
    return {
        key: str(int(value) if isinstance(value, bool) else value)
        for key, value in options.items()
        if key not in _AIRFLOW_KEYS and value is not None
    }


@contextmanager
def connect(source: str, may_create: bool = False) -> Iterator[sa.Connection]:
    """Open a connection that is rolled back unless it is committed."""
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
        for secret in filter(None, [url.password, *passwords(source), *passwords(str(url))]):
            reason = reason.replace(secret, "***")
        if is_database_outage(error):
            raise OutageError(
                f"{redact(source)} is not available: {reason}. Try again, or if this lasts, check the server "
                "and the address."
            ) from None
        raise InputError(
            f"{redact(source)} failed: {reason}. Check the address, the login and what follows #."
        ) from None


def run_query(source: str) -> Raw:
    place, query = redact(source), split_query(source)[1]
    with connect(source) as connection:
        if not query:
            raise InputError(f"{place} names no rows. Add #table or #SELECT ... to it.")
        dialect = connection.dialect
        if name := table_name(query):
            query = "SELECT * FROM " + dialect.identifier_preparer.format_table(
                sa.table(name[1], schema=name[0])
            )
        elif dialect.name not in _READ_ONLY:
            raise InputError(
                f"{place}: a query cannot be held to reading on {dialect.name}. Save it as a view, and "
                "give the view's name after #."
            )
        if dialect.name in _READ_ONLY:
            connection.exec_driver_sql(_READ_ONLY[dialect.name])
        # Streaming also puts the query in a cursor, which takes one statement: no COMMIT can end the guard.
        result = connection.exec_driver_sql(
            query, execution_options={"stream_results": True, "no_parameters": True}
        )
        headers = list(result.keys())
        pieces: list[list[Cells]] = [[] for _ in headers]
        count = 0
        for rows in result.partitions(_BATCH_ROWS):
            count += len(rows)
            limits.check_shape(place, count, len(headers))
            for column, cells in zip(pieces, zip(*rows, strict=True), strict=True):
                column.append(from_python(cells))
    return Raw.of(place, headers, [stack(column) for column in pieces])


def check_table(destination: str) -> None:
    schema, name = _target(destination)
    url = database_url(destination)
    if url.get_backend_name() == "sqlite" and not (file := Path(url.database or "")).is_file():
        if file.is_dir() or not file.parent.is_dir():
            raise InputError(f"{redact(destination)}: no database file can be made there. Check the path.")
        return
    with connect(destination) as connection:
        _begin(connection)
        if _our_columns(connection, schema, name, destination) is None:
            # Rolled back: it only proves that the schema exists and that we may create in it.
            sa.Table(name, sa.MetaData(schema), sa.Column("probe", sa.Text)).create(connection)


def write_table(frame: pd.DataFrame, destination: str) -> None:
    """Create the table, or replace the rows of one that we made before, which keeps its views and grants."""
    schema, name = _target(destination)
    for label in (name, *frame.columns):
        if len(label.encode()) > _LONGEST_NAME:
            raise InputError(
                f"{redact(destination)}: the name '{label}' is too long for a database. Shorten it."
            )
    columns = [sa.Column(label, _TYPES.get(dtype.kind, sa.Text)) for label, dtype in frame.dtypes.items()]
    table = sa.Table(name, sa.MetaData(schema), *columns, sa.CheckConstraint("1 = 1", name=_MARK))
    with connect(destination, may_create=True) as connection:
        _begin(connection, lock=name)
        existing = _our_columns(connection, schema, name, destination)
        if existing is None:
            table.create(connection)
        else:
            statements = _alterations(table, existing, connection.dialect)
            if set(existing) - set(frame.columns):
                raise InputError(
                    f"{redact(destination)} holds results with other columns. Choose another table or, to "
                    f"keep this one with its views and grants, run: {'; '.join(statements)};"
                )
            for statement in statements:  # which only add, as when a model has gained an output
                connection.exec_driver_sql(statement)
            connection.execute(table.delete())
        _insert(connection, table, frame)
        connection.commit()


def _alterations(table: sa.Table, existing: list[str], dialect: sa.Dialect) -> list[str]:
    """Write the statements that would turn the `existing` columns into those of `table`."""
    names = dialect.identifier_preparer
    added = [column for column in table.columns if column.name not in existing]
    changes = [f"ADD COLUMN {names.quote(c.name)} {c.type.compile(dialect)}" for c in added]
    changes += [f"DROP COLUMN {names.quote(name)}" for name in existing if name not in table.columns]
    return [f"ALTER TABLE {names.format_table(table)} {change}" for change in changes]


def _target(destination: str) -> tuple[str | None, str]:
    backend = database_url(destination).get_backend_name()
    if backend not in ("postgresql", "sqlite"):
        raise InputError(
            f"{redact(destination)}: tables are written only to PostgreSQL and SQLite, where a failure "
            "leaves nothing behind. Write a .parquet or .csv file, and load that."
        )
    if not (name := table_name(split_query(destination)[1])):
        raise InputError(f"{redact(destination)} names no table. End it with #table or #schema.table.")
    return name


def _begin(connection: sa.Connection, lock: str = "") -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit CREATE TABLE at once
    elif lock:  # two writers take turns, or both sets of rows would stay
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(lock))))


def _our_columns(
    connection: sa.Connection, schema: str | None, name: str, destination: str
) -> list[str] | None:
    """List the columns of a table that we wrote, or give None if there is no such table yet."""
    inspector = sa.inspect(connection)
    if not inspector.has_table(name, schema):
        return None
    if not any(check["name"] == _MARK for check in inspector.get_check_constraints(name, schema)):
        raise InputError(
            f"{redact(destination)} already exists and was not written by Tillwise, so it is left alone. "
            "Choose another table, or drop that one first."
        )
    return [column["name"] for column in inspector.get_columns(name, schema)]


def _insert(connection: sa.Connection, table: sa.Table, frame: pd.DataFrame) -> None:
    if connection.dialect.name == "sqlite":
        for records in _batches(frame):
            connection.execute(table.insert(), records)
        return
    quote = connection.dialect.identifier_preparer
    target = f"{quote.format_table(table)} ({', '.join(map(quote.format_column, table.columns))})"
    # COPY has no parameters, so the doubling of % that protects a name from them is undone.
    with connection.connection.cursor().copy(f"COPY {target.replace('%%', '%')} FROM STDIN") as copy:
        for records in _batches(frame):
            for record in records:
                copy.write_row(tuple(record.values()))


def _batches(frame: pd.DataFrame) -> Iterator[list[dict[str, Any]]]:
    for batch in pa.Table.from_pandas(frame, preserve_index=False).to_batches(20_000):
        if len(batch):
            yield batch.to_pylist()
