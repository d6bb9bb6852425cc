"""The rows of a request to a served model, and the tables that they stand for."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tillwise.data.formats.decoding import decode
from tillwise.data.formats.delimited import read_delimited
from tillwise.data.headers import header_key
from tillwise.data.layout import without_empty_rows
from tillwise.data.matching import match_columns
from tillwise.data.schema import Table
from tillwise.errors import InputError, suggest
from tillwise.models.contract import Tables
from tillwise.models.spec import Task

PLACE = "The request"


def from_csv(body: bytes) -> pd.DataFrame:
    """Split a CSV request into cells of text, as a file is."""
    raw = without_empty_rows(read_delimited(decode(memoryview(body), PLACE, "auto")[0], PLACE, "comma", ()))
    if raw.cut_short or raw.notes:  # its sender would never see a note
        raise InputError(raw.cut_short or f"{raw.notes[0]} Send one row of headers, and then whole rows.")
    return pd.DataFrame({at: cells.to_pandas() for at, cells in enumerate(raw.columns)}).set_axis(
        raw.headers, axis=1
    )


def as_frame(rows: Any) -> pd.DataFrame:
    """Take rows in any form that MLflow hands over: a frame, records, columns, or one record."""
    if isinstance(rows, pd.DataFrame):
        return rows
    rows = _plain(rows)
    if isinstance(rows, dict) and not all(isinstance(values, list) for values in rows.values()):
        rows = [rows]
    if isinstance(rows, dict) and len(set(map(len, rows.values()))) < 2:
        return pd.DataFrame(rows, dtype=object)
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        return pd.DataFrame(rows, dtype=object)
    raise InputError(f"{PLACE} is not a table. Send its rows as dataframe_records.")


def _plain(value: Any) -> Any:
    """Undo the arrays that MLflow makes of `inputs` and `instances`."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    return list(map(_plain, value)) if isinstance(value, list) else value


def unnest(task: Task, rows: pd.DataFrame, remembered: Mapping[str, str]) -> Tables:
    """Split a request into the task's tables. `remembered` has training's headers for the first.

    A request is one frame, so each further table is an array of records in a column of its name.

    Its records belong to the row that holds them: they take that row's key, where the table has one.
    """
    first, *others = task.tables
    rows = _checked(rows.rename(columns=str), first.name)
    names = {header_key(table.name): table.name for table in others}
    rows = rows.rename(columns=lambda header: names.get(header_key(header), header))
    nested = [table for table in others if table.name in rows]
    own = rows.drop(columns=[table.name for table in nested])
    for header, values in own.items():
        if values.dtype == object and any(isinstance(cell, list | np.ndarray) for cell in values):
            raise InputError(
                f"'{header}' holds arrays, and the task {task.name} has no such table. "
                f"{suggest(str(header), names.values())}"
            )
    tables = {first.name: own}
    found = match_columns(list(own), PLACE, first, {}, remembered).positions if nested else {}
    keys = own.iloc[:, list(found.values())].set_axis(list(found), axis=1)
    for table in nested:
        if records := _nested_records(table.name, rows[table.name], keys[_inherited(task, table, keys)]):
            tables[table.name] = _checked(pd.DataFrame(records), table.name)
    return tables


def _nested_records(table: str, cells: pd.Series, keys: pd.DataFrame) -> list[dict[str, Any]]:
    records, inherited = {}, {header_key(name): name for name in keys}
    for position, cell in enumerate(cells):
        if not isinstance(cell, list | np.ndarray) and pd.isna(cell):
            continue
        if not isinstance(cell, list | np.ndarray) or not all(isinstance(record, dict) for record in cell):
            raise InputError(f"Row {position + 1}: {table} must be an array of objects.")
        key = {name: keys[name].iloc[position] for name in keys}
        # Rows may each repeat a record that they share. Within one row, a repeat is meant.
        repeats: dict[str, int] = {}
        for given in cell:
            record = key | {inherited.get(header_key(name), name): value for name, value in given.items()}
            text = json.dumps(record, sort_keys=True, default=str)
            repeats[text] = repeats.get(text, 0) + 1
            records[text, repeats[text]] = record
    return list(records.values())


def _checked(rows: pd.DataFrame, table: str) -> pd.DataFrame:
    """Refuse rows that spell one key in two ways. The reader would take one of two half-empty columns."""
    seen: dict[str, int] = {}
    for position, header in enumerate(rows.columns):
        earlier = seen.setdefault(header_key(header), position)
        if earlier == position or not header:
            continue
        filled = rows.iloc[:, [earlier, position]].notna()
        if filled.to_numpy().any() and not filled.all(axis=1).any():
            raise InputError(
                f"Some rows of {table} have '{rows.columns[earlier]}', and others '{header}'. Use one."
            )
    return rows


def nest(task: Task, tables: Tables) -> list[dict[str, Any]]:
    """Return the records of a request for `tables`, as `unnest` reads them."""
    first, *others = (table for table in task.tables if table.name in tables)
    rows = _records(tables[first.name])
    for table in others:
        inherited = _inherited(task, table, tables[first.name])
        holders = {tuple(row[name] for name in inherited): row for row in reversed(rows)}
        for record in _records(tables[table.name]):
            owners = [
                row
                for key, row in holders.items()
                if all(record.get(name) in (None, value) for name, value in zip(inherited, key, strict=True))
            ]
            for row in owners or rows[: table.ledger]:  # any customer's lines add to a product's record
                row.setdefault(table.name, []).append(record)
    return rows


def _inherited(task: Task, table: Table, rows: pd.DataFrame) -> list[str]:
    # A ledger's records are of other orders than the one that holds them.
    columns = [column for column in table.columns if not (table.ledger and column.optional)]
    return [column.name for column in columns if column.name in task.key and column.name in rows]


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))
