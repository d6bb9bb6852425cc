"""Formats that name their own columns: Parquet and JSON."""

import json
from collections.abc import Iterator
from itertools import chain, islice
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


def read_json(data: bytes, place: str) -> Raw:
    """Not by Arrow's reader, which rounds long ids and refuses a column of both numbers and text."""
    limits.check_shape(place, data.count(b"\n"), 1)
    records = iter(_listed(data, place)) if data[:99].lstrip().startswith(b"[") else _lines(data, place)
    pieces: dict[str, list[Cells]] = {}
    count = 0
    while batch := list(islice(records, _BATCH_ROWS)):
        for name in dict.fromkeys(chain.from_iterable(batch)):
            pieces.setdefault(name, [pa.nulls(count)])
        count += len(batch)
        limits.check_shape(place, count, len(pieces))
        for name, column in pieces.items():
            column.append(from_python([record.get(name) for record in batch]))
    return Raw.of(place, list(pieces), [stack(column) for column in pieces.values()])


def _lines(data: bytes, place: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(data.splitlines(), 1):
        record = _parse(line) if line.strip() else {}
        if not isinstance(record, dict):
            raise InputError(
                f"{place}, row {number}: is not one whole JSON object. Write one row to a line, such as "
                '{"price": 9.5}, and check that the file was not cut short.'
            )
        yield record


def _listed(data: bytes, place: str) -> list[dict[str, Any]]:
    records = _parse(data)
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise InputError(
            f'{place} is not a whole JSON list of rows, such as [{{"price": 9.5}}]. Check that the file was '
            "not cut short."
        )
    return records


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text.decode())
    except (ValueError, RecursionError):
        return None
