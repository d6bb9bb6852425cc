"""Reads a query's or a table's rows."""

import sqlalchemy as sa

from tillwise.data import limits
from tillwise.data.cells.stored import Cells, from_python, stack
from tillwise.data.raw import Raw
from tillwise.data.sources import redact, split_query
from tillwise.data.sql.connect import connect, table_name
from tillwise.errors import InputError

# Free queries run only where the database itself can be told to refuse any change.
_READ_ONLY = {"postgresql": "SET TRANSACTION READ ONLY", "sqlite": "PRAGMA query_only = ON"}
_BATCH_ROWS = 50_000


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
