"""Formats that name their own columns: Parquet and JSON Lines."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tillwise.data import limits
from tillwise.data.cells.stored import Cells, from_arrow, from_python, stack
from tillwise.data.raw import Raw
from tillwise.errors import InputError

_BATCH_ROWS = 50_000


def read_parquet(data: memoryview, place: str) -> Raw:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        limits.check_shape(place, file.metadata.num_rows, len(file.schema_arrow))
        table = file.read()
    except (pa.ArrowException, OSError):
        raise InputError(
            f"{place} is not a whole Parquet file. It may be empty or cut short: copy or export it again."
        ) from None
    return Raw.of(place, table.column_names, [from_arrow(column) for column in table.columns])


def read_json_lines(data: bytes, place: str) -> Raw:
    """Not by Arrow's reader, which rounds long ids and refuses a column of both numbers and text."""
    lines = data.splitlines()
    limits.check_shape(place, len(lines), 1)
    pieces: dict[str, list[Cells]] = {}
    for start in range(0, len(lines), _BATCH_ROWS):
        batch = enumerate(lines[start : start + _BATCH_ROWS], start + 1)
        records = [_record(line, f"{place}, row {number}") for number, line in batch]
        for name in dict.fromkeys(name for record in records for name in record):
            pieces.setdefault(name, [pa.nulls(start)])
        limits.check_shape(place, len(lines), len(pieces))
        for name, column in pieces.items():
            column.append(from_python([record.get(name) for record in records]))
    return Raw.of(place, list(pieces), [stack(column) for column in pieces.values()])


def _record(line: bytes, where: str) -> dict[str, Any]:
    try:
        record = json.loads(line.decode()) if line.strip() else {}
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f'{where}: is not one whole JSON object. Write one row to a line, such as {{"price": 9.5}}, '
            "and check that the file was not cut short."
        )
    return record
