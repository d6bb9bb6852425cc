"""Parquet, which is measured before it is decoded: a small file can hold any amount."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tillwise.data import limits
from tillwise.data.parsing.cells import from_arrow
from tillwise.data.raw import Raw
from tillwise.errors import InputError

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # in bytes; others take 8, or as much for their offsets
_BATCH_ROWS = 2**20


def read_parquet(data: memoryview, place: str) -> Raw:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        limits.check_shape(place, file.metadata.num_rows, len(file.schema_arrow))
        if _decodes_past(limits.MAX_BYTES, data, file.metadata):
            raise InputError(
                f"{place} holds more than {limits.MAX_BYTES / 2**30:g} GiB once it is decoded, which is the "
                "limit. Export a shorter period, or only the columns that the model needs."
            )
        table = file.read()
        return Raw.of(place, table.column_names, [from_arrow(column) for column in table.columns])
    except MemoryError:
        raise InputError(
            f"{place} does not fit in memory once it is decoded. Export a shorter period, or only the "
            "columns that the model needs."
        ) from None
    except (pa.ArrowException, OSError):
        raise InputError(
            f"{place} is not a whole Parquet file. It may be empty or cut short: copy or export it again."
        ) from None


def _decodes_past(limit: int, data: memoryview, metadata: pq.FileMetaData) -> bool:
    """Tell whether the values take more than `limit` bytes.

    The footer gives the size of all but text that a dictionary repeats. That is bounded first by the size
    of its chunk, then by its longest entry, and is added up only if neither will do.
    """
    repeated: list[tuple[int, pq.ColumnChunkMetaData]] = []
    for group in range(metadata.num_row_groups):
        for position, chunk in enumerate(map(metadata.row_group(group).column, range(metadata.num_columns))):
            width = metadata.schema.column(position).length or _WIDTHS.get(chunk.physical_type, 8)
            limit -= max(chunk.num_values * width, chunk.total_uncompressed_size)
            if chunk.physical_type == "BYTE_ARRAY" and _is_dictionary_coded(chunk):
                repeated.append((group, chunk))
    if limit < 0 or sum(chunk.num_values * chunk.total_uncompressed_size for _, chunk in repeated) <= limit:
        return limit < 0
    paths = list({chunk.path_in_schema for _, chunk in repeated})
    file = pq.ParquetFile(pa.BufferReader(data), metadata=metadata, read_dictionary=paths)
    if sum(chunk.num_values * _longest(file, group, chunk) for group, chunk in repeated) <= limit:
        return False
    for group, chunk in repeated:
        for batch in file.iter_batches(_BATCH_ROWS, [group], [chunk.path_in_schema]):
            text = _leaf(batch.column(0))
            limit -= pc.sum(pc.binary_length(text.dictionary).take(text.indices), min_count=0).as_py()
            if limit < 0:
                return True
    return False


def _is_dictionary_coded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Arrow cannot read a dictionary that gives way to a delta encoding as one, so that goes by its size."""
    names = " ".join(chunk.encodings)
    return "DICTIONARY" in names and "DELTA" not in names


def _longest(file: pq.ParquetFile, group: int, chunk: pq.ColumnChunkMetaData) -> int:
    """Measure a chunk's longest entry. Reading one row loads its whole dictionary."""
    first = next(file.iter_batches(1, [group], [chunk.path_in_schema], use_threads=False), None)
    longest = first and pc.max(pc.binary_length(_leaf(first.column(0)).dictionary)).as_py()
    return longest or chunk.total_uncompressed_size


def _leaf(values: pa.Array) -> pa.DictionaryArray:
    """Descend through the lists and structs that hold one column of text."""
    while pa.types.is_nested(values.type):
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    return (
        values if pa.types.is_dictionary(values.type) else values.cast(pa.large_binary()).dictionary_encode()
    )
