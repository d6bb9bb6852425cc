"""Writes a frame as a table, in one transaction."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from tillwise.data.sources import redact, split_query
from tillwise.data.sql.connect import connect, database_url, table_name
from tillwise.errors import InputError

# A constraint that always holds marks our tables, because SQLite has no comments.
_MARK = "written_by_tillwise"
_TYPES = {"b": sa.Boolean, "i": sa.BigInteger, "u": sa.BigInteger, "f": sa.Double, "M": sa.DateTime}
_LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one short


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


def store_table(frame: pd.DataFrame, destination: str) -> None:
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
        elif odd := set(existing) ^ set(frame.columns):
            raise InputError(
                f"{redact(destination)} holds results with other columns, such as '{min(odd)}'. "
                "Choose another table, or drop that one first."
            )
        else:
            connection.execute(table.delete())
        _insert(connection, table, frame)
        connection.commit()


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
    """None where there is no such table yet."""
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
